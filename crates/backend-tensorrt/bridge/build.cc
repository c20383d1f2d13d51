// Builds a serialized engine (a plan) from ONNX. The builder and the parser are looked up when needed, since the lean
// runtime has neither.

#include "common.h"

// Serving a plan must not need the parser's header, which is published apart from the others.
#if NEREID_HAS_PARSER

#include <NvInfer.h>
#include <NvOnnxParser.h>

#include <map>
#include <mutex>
#include <vector>

extern "C" __attribute__((weak, visibility("default"))) void* createInferBuilder_INTERNAL(void*, int32_t) noexcept;

namespace nereid {
namespace {

class BuildProgressMonitor : public trt::IProgressMonitor {
 public:
  explicit BuildProgressMonitor(const NereidBuildArguments& request) : request_(request) {}

  void phaseStart(const char* phase, const char*, int32_t steps) noexcept override {
    std::lock_guard lock(mutex_);
    steps_[phase] = steps;
  }

  bool stepComplete(const char* phase, int32_t step) noexcept override {
    std::lock_guard lock(mutex_);
    request_.progress(request_.context, phase, step + 1, steps_[phase]);
    return true;
  }

  void phaseFinish(const char*) noexcept override {}

 private:
  const NereidBuildArguments& request_;
  std::mutex mutex_;
  std::map<std::string, int32_t> steps_;
};

std::unique_ptr<nvonnxparser::IParser> parse(const NereidBuildArguments& request, trt::INetworkDefinition& network) {
  using Create = void* (*)(void*, void*, int);
  auto create = reinterpret_cast<Create>(dlsym(open_library(request.parser_library), "createNvOnnxParser_INTERNAL"));
  void* made = require(create, "the parser's library has no parser")(&network, &logger(), NV_ONNX_PARSER_VERSION);
  std::unique_ptr<nvonnxparser::IParser> parser(require(static_cast<nvonnxparser::IParser*>(made), "no parser"));
  if (parser->parseFromFile(request.onnx, static_cast<int>(trt::ILogger::Severity::kWARNING))) return parser;

  // The parser's own errors are preferred, since the log spreads each over several lines.
  std::string errors;
  for (int index = 0; index < std::min(parser->getNbErrors(), 3); ++index) {
    const auto* error = parser->getError(index);
    std::string node = error->nodeOperator() ? error->nodeOperator() : "";
    if (index == 0) *request.is_operator_refused = !node.empty();
    errors += (index ? "\n" : "") + (node.empty() ? "" : "operator " + node + ": ") + error->desc();
  }
  throw std::runtime_error(errors.empty() ? Logger::errors : errors);
}

bool set_range(trt::IOptimizationProfile& profile, const trt::ITensor& input, trt::OptProfileSelector which,
               const NereidDims& dims) {
  if (!input.isShapeTensor()) return profile.setDimensions(input.getName(), which, to_trt(dims));
#if NEREID_SINCE(10, 11)
  return profile.setShapeValuesV2(input.getName(), which, dims.sizes, dims.rank);
#else
  std::vector<int32_t> values(dims.sizes, dims.sizes + dims.rank);
  return profile.setShapeValues(input.getName(), which, values.data(), dims.rank);
#endif
}

void add_profiles(const NereidBuildArguments& request, trt::IBuilder& builder, const trt::INetworkDefinition& network,
                  trt::IBuilderConfig& config) {
  using enum trt::OptProfileSelector;
  std::map<int32_t, trt::IOptimizationProfile*> profiles;
  for (const auto* entry = request.entries; entry != request.entries + request.entry_count; ++entry) {
    auto& profile = profiles[entry->profile];
    if (!profile) profile = require(builder.createOptimizationProfile(), "no profile");
    for (int32_t index = 0; index < network.getNbInputs(); ++index) {
      const trt::ITensor& input = *network.getInput(index);
      if (std::string(input.getName()) != entry->input) continue;
      require(set_range(*profile, input, kMIN, entry->range.min) && set_range(*profile, input, kOPT, entry->range.opt) &&
                  set_range(*profile, input, kMAX, entry->range.max),
              std::string("the profile of input '") + entry->input + "' is not valid");
    }
  }
  for (const auto& [_, profile] : profiles) require(config.addOptimizationProfile(profile) >= 0, "a profile is not valid");
}

void configure(const NereidBuildArguments& request, trt::IBuilderConfig& config) {
  if (request.workspace_bytes >= 0) config.setMemoryPoolLimit(trt::MemoryPoolType::kWORKSPACE, request.workspace_bytes);
  if (request.optimization_level >= 0) config.setBuilderOptimizationLevel(request.optimization_level);
#if NEREID_RTX
  if (request.for_current_gpu) {
    require(config.setNbComputeCapabilities(1) && config.setComputeCapability(trt::ComputeCapability::kCURRENT, 0),
            "TensorRT for RTX does not support this GPU");
  }
#elif NV_TENSORRT_MAJOR == 10
  if (request.precision == NEREID_FP16) config.setFlag(trt::BuilderFlag::kFP16);
  if (request.precision == NEREID_BF16) config.setFlag(trt::BuilderFlag::kBF16);
#endif
}

// Only TensorRT 10 must be asked for strong typing. Later releases always keep the ONNX file's types.
uint32_t network_flags(const NereidBuildArguments& request) {
#if !NEREID_RTX && NV_TENSORRT_MAJOR == 10
  if (request.precision == NEREID_AS_WRITTEN) return 1u << static_cast<int>(trt::NetworkDefinitionCreationFlag::kSTRONGLY_TYPED);
#endif
  return 0;
}

}  // namespace

const char* build(const NereidBuildArguments* request) {
  return guarded([&] {
    require(&createInferBuilder_INTERNAL, "this is the lean runtime, which cannot build engines");
    BuildProgressMonitor progress(*request);
    std::unique_ptr<trt::IBuilder> builder(require(trt::createInferBuilder(logger()), "no builder"));
    std::unique_ptr<trt::INetworkDefinition> network(require(builder->createNetworkV2(network_flags(*request)), "no network"));
    auto parser = parse(*request, *network);
    std::unique_ptr<trt::IBuilderConfig> config(require(builder->createBuilderConfig(), "no builder config"));
    config->setProgressMonitor(&progress);
    configure(*request, *config);
    add_profiles(*request, *builder, *network, *config);
    std::unique_ptr<trt::IHostMemory> plan(require(builder->buildSerializedNetwork(*network, *config), "the build failed"));
    request->deliver(request->context, plan->data(), plan->size());
  });
}

}  // namespace nereid

#else

const char* nereid::build(const NereidBuildArguments*) {
  return "NvOnnxParser.h was missing when this process loaded TensorRT; start Nereid again";
}

#endif
