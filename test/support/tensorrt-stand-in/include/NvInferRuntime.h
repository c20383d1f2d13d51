// A stand-in for TensorRT's runtime, with just what the bridge calls. It lets tests reach Nereid's own logic and error
// paths with no GPU. It is no evidence that the backend works with the real one.
//
// After a real header, its plans hold lines of text, which test/support/plans.ts writes. An engine does one of a few
// things to its first input, in FP32.
#pragma once

#include <cuda_runtime_api.h>
#include <dlfcn.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <functional>
#include <map>
#include <numeric>
#include <sstream>
#include <stdexcept>
#include <string>
#include <vector>

#include "NvInferVersion.h"
#include "kernels.h"

extern "C" __attribute__((visibility("default"))) int32_t getInferLibVersion();

namespace nvinfer1 {

enum class DataType { kFLOAT = 0, kINT64 = 8 };
enum class TensorIOMode { kINPUT, kOUTPUT };
enum class TensorLocation { kDEVICE, kHOST };
enum class TensorFormat { kLINEAR, kCHW4 };
enum class OptProfileSelector { kMIN, kOPT, kMAX };
enum class ExecutionContextAllocationStrategy { kUSER_MANAGED };

struct Dims {
  int32_t nbDims;
  int64_t d[8];
  int64_t count() const { return std::accumulate(d, d + nbDims, int64_t{1}, std::multiplies{}); }
};

inline std::istream& operator>>(std::istream& text, Dims& dims) {
  text >> dims.nbDims;
  for (int axis = 0; axis < dims.nbDims; ++axis) text >> dims.d[axis];
  return text;
}

struct ILogger {
  enum class Severity { kINTERNAL_ERROR, kERROR, kWARNING, kINFO };
  virtual void log(Severity, const char*) noexcept = 0;
};

struct IOutputAllocator {
  virtual void* reallocateOutputAsync(const char*, void*, uint64_t, uint64_t, cudaStream_t) noexcept = 0;
  virtual void notifyShape(const char*, const Dims&) noexcept = 0;
};

template <typename Function>
Function* driver(const char* name) {
  return reinterpret_cast<Function*>(dlsym(dlopen("libcuda.so", RTLD_NOW), name));
}

#define DRIVER(name) driver<decltype(name)>(#name)

inline int current_gpu() {
  int gpu = -1;
  void* context = nullptr;
  driver<int(void**)>("cuCtxGetCurrent")(&context);
  if (context) driver<int(int*)>("cuCtxGetDevice")(&gpu);
  return gpu;
}

inline float* floats(void* address, const Dims& dims) { return static_cast<float*>(DRIVER(simulatedAccess)(address, dims.count() * 4)); }

inline bool launch(cudaStream_t stream, std::function<void()> work) {
  using Work = std::function<void()>;
  auto run = [](void* work) { (*static_cast<Work*>(work))(); };
  return DRIVER(simulatedLaunch)(stream, run, new Work(work), [](void* work) { delete static_cast<Work*>(work); }) == 0;
}

struct Tensor {
  std::string name;
  bool is_input, is_shape;
  Dims dims;
  std::vector<std::array<Dims, 3>> ranges;
};

struct Network {
  ILogger* logger;
  int gpu;
  std::string operation;
  size_t scratch = 256;
  // The device memory that each context allocates for itself.
  size_t persistent = 256;
  int vectorized_profile = -1;
  std::vector<Tensor> tensors;

  const Tensor& find(const char* name) const {
    return *std::find_if(tensors.begin(), tensors.end(), [&](auto& tensor) { return tensor.name == name; });
  }
  bool fail(const std::string& message) const { return logger->log(ILogger::Severity::kERROR, message.c_str()), false; }
};

struct IExecutionContext {
  const Network& network;
  int profile = 0;
  std::map<std::string, Dims> shapes;
  std::map<std::string, void*> addresses;
  IOutputAllocator* allocator = nullptr;
  bool has_scratch = false;
  void* own_memory = nullptr;

  IExecutionContext(const Network& network) : network(network) { driver<int(void**, size_t)>("cuMemAlloc_v2")(&own_memory, network.persistent); }
  ~IExecutionContext() {
    if (own_memory) driver<int(void*)>("cuMemFree_v2")(own_memory);
  }

  bool setOptimizationProfileAsync(int index, cudaStream_t) { return profile = index, true; }
  void setDeviceMemoryV2(void* memory, size_t bytes) { has_scratch = memory && bytes >= network.scratch; }
  bool setInputShape(const char* name, const Dims& dims) { return shapes[name] = dims, true; }
  bool setInputTensorAddress(const char* name, const void* address) { return setTensorAddress(name, const_cast<void*>(address)); }
  bool setTensorAddress(const char* name, void* address) { return addresses[name] = address, true; }
  bool setOutputAllocator(const char*, IOutputAllocator* given) { return allocator = given, true; }

  Dims getTensorShape(const char* name) {
    Dims shape = shapes[network.tensors[0].name];
    if (network.find(name).is_shape) return network.find(name).dims;
    if (network.operation == "positives") return {2, {-1, 1}};
    if (network.operation == "upsample") shape.d[2] *= 2, shape.d[3] *= 2;
    if (network.operation == "reshape") {
      shape.nbDims = network.tensors[1].dims.d[0];
      std::copy_n(static_cast<int64_t*>(addresses[network.tensors[1].name]), shape.nbDims, shape.d);
    }
    return shape;
  }

  bool enqueueV3(cudaStream_t stream) {
    if (!has_scratch || current_gpu() != network.gpu) return network.fail("wrong memory or GPU");
    const std::string &operation = network.operation, &output = network.tensors.back().name;
    Dims in = shapes[network.tensors[0].name], out = getTensorShape(output.c_str());
    network.logger->log(ILogger::Severity::kINFO, ("enqueued " + std::to_string(in.d[0]) + " rows on profile " + std::to_string(profile)).c_str());
    void *input = addresses[network.tensors[0].name], *result = addresses[output];
    int is_capturing = 0;
    driver<int(cudaStream_t, int*)>("cuStreamIsCapturing")(stream, &is_capturing);
    const bool waits = operation == "waits" || operation == "picky" || operation == "positives" || (operation == "bakes" && !is_capturing);
    if (waits && driver<int(cudaStream_t)>("cuStreamSynchronize")(stream)) return network.fail("operation not permitted when stream is capturing");
    if (operation == "picky" && std::count(floats(input, in), floats(input, in) + in.count(), 13.0f)) throw std::runtime_error("unlucky");
    auto is_positive = [](float value) { return value > 0; };
    if (operation == "positives") {
      result = allocator->reallocateOutputAsync(output.c_str(), nullptr, in.count() * 4, 256, stream);
      out = {2, {std::count_if(floats(input, in), floats(input, in) + in.count(), is_positive), 1}};
      allocator->notifyShape(output.c_str(), out);
    }
    for (auto& tensor : network.tensors) {
      if (tensor.is_shape && !tensor.is_input) std::copy_n(out.d, out.nbDims, static_cast<int64_t*>(addresses[tensor.name]));
    }
    // What a graph would get wrong: this is read now, and not when the work runs.
    float baked = operation == "bakes" ? *floats(input, in) : 0;
    return launch(stream, [=] {
      const float* x = floats(input, in);
      float* y = floats(result, out);
      if (!x || !y) return;
      if (in.count() > 0 && std::isnan(x[0])) return DRIVER(simulatedFault)();
      if (operation == "positives") return void(std::copy_if(x, x + in.count(), y, is_positive));
      for (int64_t at = 0; at < out.count(); ++at) {
        if (operation == "upsample") y[at] = x[at / out.d[3] / 2 * in.d[3] + at % out.d[3] / 2];
        else y[at] = operation == "reshape" ? x[at] : 2 * x[at] + baked;
      }
    }) || network.fail("Cuda Runtime");
  }
};

struct ICudaEngine : Network {
  int getNbIOTensors() const { return tensors.size(); }
  const char* getIOTensorName(int index) const { return tensors[index].name.c_str(); }
  DataType getTensorDataType(const char* name) const { return find(name).is_shape ? DataType::kINT64 : DataType::kFLOAT; }
  TensorIOMode getTensorIOMode(const char* name) const { return find(name).is_input ? TensorIOMode::kINPUT : TensorIOMode::kOUTPUT; }
  bool isShapeInferenceIO(const char* name) const { return find(name).is_shape; }
  TensorLocation getTensorLocation(const char* name) const { return find(name).is_shape ? TensorLocation::kHOST : TensorLocation::kDEVICE; }
  TensorFormat getTensorFormat(const char*, int profile = 0) const { return profile == vectorized_profile ? TensorFormat::kCHW4 : TensorFormat::kLINEAR; }
  Dims getTensorShape(const char* name) const { return find(name).dims; }
  int getNbOptimizationProfiles() const { return std::max<int>(tensors[0].ranges.size(), 1); }
  Dims getProfileShape(const char* name, int profile, OptProfileSelector which) const { return find(name).ranges[profile][int(which)]; }
  const int64_t* getProfileTensorValuesV2(const char* name, int profile, OptProfileSelector which) const { return find(name).ranges[profile][int(which)].d; }
  size_t getDeviceMemorySizeForProfileV2(int) const { return scratch; }
  IExecutionContext* createExecutionContext(ExecutionContextAllocationStrategy) { return new IExecutionContext{*this}; }
};

struct IRuntime {
  ILogger& logger;
  bool allows_host_code = false;

  void setEngineHostCodeAllowed(bool allowed) { allows_host_code = allowed; }

  ICudaEngine* deserializeCudaEngine(const void* blob, size_t size) {
    std::string plan(static_cast<const char*>(blob), size), word;
    ICudaEngine engine{{&logger, current_gpu()}};
    logger.log(ILogger::Severity::kINFO, ("deserializing on GPU " + std::to_string(engine.gpu)).c_str());
    if (!plan.starts_with("ftrt")) return engine.fail("Magic tag does not match"), nullptr;
    bool fits = plan.substr(24, 4) == std::string("\x0a\x10\0\x48", 4) && !getenv("STAND_IN_REFUSES_FIRST");
    unsetenv("STAND_IN_REFUSES_FIRST");
    for (std::istringstream text(plan.substr(plan.find("\nengine ") + 1)); text >> word;) {
      if (word == "engine") text >> engine.operation;
      else if (word == "scratch") text >> engine.scratch;
      else if (word == "persistent") text >> engine.persistent;
      else if (word == "vectorized") text >> engine.vectorized_profile;
      else if (word == "compatible") fits = true;
      else if (word == "hostcode" && !allows_host_code) return engine.fail("Cannot deserialize engine with lean runtime"), nullptr;
      else if (word == "plugin" && !getenv("STAND_IN_PLUGIN")) return engine.fail("Cannot find plugin: Mine"), nullptr;
      else if (word == "gpu" && text >> word && std::stoi(word) != engine.gpu) return engine.fail("The engine plan file is generated on an incompatible device"), nullptr;
      else if (word == "range") for (Dims& dims : engine.tensors.back().ranges.emplace_back()) text >> dims;
      else if (word.ends_with("input") || word.ends_with("output")) {
        auto& tensor = engine.tensors.emplace_back(Tensor{"", word.ends_with("input"), word.starts_with("shape")});
        text >> tensor.name >> tensor.dims;
      }
    }
    return fits ? new ICudaEngine(engine) : (engine.fail("Version tag does not match"), nullptr);
  }
};

inline IRuntime* createInferRuntime(ILogger& logger) { return new IRuntime{logger}; }

struct IPluginRegistry {
  void loadLibrary(const char*) {}
};

}  // namespace nvinfer1

inline nvinfer1::IPluginRegistry* getPluginRegistry() { return new nvinfer1::IPluginRegistry; }
