// A stand-in for TensorRT's builder. Whatever the ONNX file says, its engines give y = 2x, for the profiles asked.
#pragma once

#include <unistd.h>

#include <cstdio>

#include "NvInferRuntime.h"

extern "C" __attribute__((visibility("default"))) void* createInferBuilder_INTERNAL(void*, int32_t) noexcept;

namespace nvinfer1 {

enum class MemoryPoolType { kWORKSPACE };
enum class BuilderFlag { kFP16, kBF16 };
enum class NetworkDefinitionCreationFlag { kSTRONGLY_TYPED = 1 };

struct IProgressMonitor {
  virtual void phaseStart(const char*, const char*, int32_t) noexcept = 0;
  virtual bool stepComplete(const char*, int32_t) noexcept = 0;
  virtual void phaseFinish(const char*) noexcept = 0;
};

struct ITensor {
  const char* getName() const { return "x"; }
  bool isShapeTensor() const { return false; }
};

struct INetworkDefinition {
  ITensor x;
  int getNbInputs() const { return 1; }
  const ITensor* getInput(int) const { return &x; }
};

struct IOptimizationProfile {
  Dims range[3];
  bool setDimensions(const char*, OptProfileSelector which, const Dims& dims) { return range[int(which)] = dims, true; }
  bool setShapeValuesV2(const char*, OptProfileSelector, const int64_t*, int) { return false; }
};

struct IBuilderConfig {
  std::vector<IOptimizationProfile*> profiles;
  bool fp16 = false;
  void setProgressMonitor(IProgressMonitor*) {}
  void setMemoryPoolLimit(MemoryPoolType, size_t) {}
  void setBuilderOptimizationLevel(int) {}
  void setFlag(BuilderFlag flag) { fp16 |= flag == BuilderFlag::kFP16; }
  int addOptimizationProfile(IOptimizationProfile* profile) { return profiles.push_back(profile), profiles.size() - 1; }
};

struct IHostMemory : std::string {
  ~IHostMemory() {
    if (getenv("STAND_IN_STALLS")) fputs("stalled with the plan written\n", stderr), sleep(600);
  }
};

struct IBuilder {
  ILogger& logger;

  INetworkDefinition* createNetworkV2(uint32_t) { return new INetworkDefinition; }
  IBuilderConfig* createBuilderConfig() { return new IBuilderConfig; }
  IOptimizationProfile* createOptimizationProfile() { return new IOptimizationProfile; }

  IHostMemory* buildSerializedNetwork(INetworkDefinition&, IBuilderConfig& config) {
    if (config.fp16) logger.log(ILogger::Severity::kWARNING, "building in FP16");
    auto show = [](const Dims& dims) {
      return std::accumulate(dims.d, dims.d + dims.nbDims, " " + std::to_string(dims.nbDims), [](auto text, auto size) { return text + " " + std::to_string(size); });
    };
    Dims dims = config.profiles.at(0)->range[0];
    std::string ranges;
    for (auto* profile : config.profiles) {
      ranges += " range" + show(profile->range[0]) + show(profile->range[1]) + show(profile->range[2]);
      for (int axis = 0; axis < dims.nbDims; ++axis) if (profile->range[2].d[axis] != dims.d[axis]) dims.d[axis] = -1;
    }
    std::string plan = std::string("ftrt", 4) + std::string(20, 0) + std::string("\x0a\x10\0\x48", 4) + std::string(40, 0);
    plan += "\nengine double gpu " + std::to_string(current_gpu()) + " input x" + show(dims) + ranges + " output y" + show(dims);
    *reinterpret_cast<uint64_t*>(&plan[16]) = plan.size();
    return new IHostMemory{plan};
  }
};

inline IBuilder* createInferBuilder(ILogger& logger) { return static_cast<IBuilder*>(createInferBuilder_INTERNAL(&logger, 0)); }

}  // namespace nvinfer1
