// The C interface's engines and execution contexts. Rust decides which profile runs, and on what memory.

#include <map>

#include "common.h"

using namespace nereid;

struct NereidEngine {
  const char* name(int32_t tensor) const { return engine->getIOTensorName(tensor); }

  std::unique_ptr<trt::IRuntime> runtime;
  std::unique_ptr<trt::ICudaEngine> engine;
#if NEREID_RTX
  // TensorRT for RTX compiles kernels again for each context, unless the contexts share this cache.
  std::unique_ptr<trt::IRuntimeCache> kernels;
#endif
};

namespace {

// Allocates an output whose size depends on the data, and records its shape.
struct DataDependentOutputAllocator : trt::IOutputAllocator {
  void* reallocateOutputAsync(const char*, void*, uint64_t bytes, uint64_t, cudaStream_t) noexcept override {
    return allocator.allocate(allocator.context, tensor, bytes);
  }
  void notifyShape(const char*, const trt::Dims& dims) noexcept override { shape = dims; }

  int32_t tensor = 0;
  NereidOutputAllocator allocator{};
  trt::Dims shape{};
};

}  // namespace

struct NereidExecutionContext {
  NereidEngine* engine;
  std::map<int32_t, DataDependentOutputAllocator> sized_by_data;
#if NEREID_RTX
  std::unique_ptr<trt::IRuntimeConfig> config;
#endif
  std::unique_ptr<trt::IExecutionContext> context;
};

namespace {

const char* start(void (*log)(int32_t, const char*), const char* plugins) {
  return guarded([&] {
    logger().sink = log;
    if (!plugins) return;
    auto init = reinterpret_cast<bool (*)(void*, const char*)>(dlsym(open_library(plugins), "initLibNvInferPlugins"));
    require(init && init(&logger(), ""), "TensorRT's own plugins did not start");
  });
}

// Loads a plugin library. Older plugins register themselves as they load. Newer ones list their creators for the
// registry.
const char* load_plugins(const char* path) {
  return guarded([&] {
    void* library = open_library(path);
    if (!dlsym(library, "getCreators") && !dlsym(library, "getPluginCreators")) return;
    // The result is ignored, since it also fails for plugins that registered themselves. A missing plugin is reported
    // when an engine loads.
    getPluginRegistry()->loadLibrary(path);
  });
}

const char* deserialize(const void* plan, size_t size, bool allow_host_code, NereidEngine** out) {
  return guarded([&] {
    auto made = std::make_unique<NereidEngine>();
    made->runtime.reset(require(trt::createInferRuntime(logger()), "no runtime"));
    made->runtime->setEngineHostCodeAllowed(allow_host_code);
    made->engine.reset(require(made->runtime->deserializeCudaEngine(plan, size), "it gave no reason"));
#if NEREID_RTX
    std::unique_ptr<trt::IRuntimeConfig> config(require(made->engine->createRuntimeConfig(), "no runtime config"));
    made->kernels.reset(require(config->createRuntimeCache(), "no kernel cache"));
#endif
    *out = made.release();
  });
}

// Whether a tensor has the linear format in every profile, since each may lay it out in its own way.
bool is_linear(const trt::ICudaEngine& engine, const char* name) {
  for (int32_t profile = 0; profile < engine.getNbOptimizationProfiles(); ++profile) {
    if (engine.getTensorFormat(name, profile) != trt::TensorFormat::kLINEAR) return false;
  }
  return true;
}

void tensor_info(const NereidEngine* handle, int32_t tensor, NereidTensorInfo* info) {
  const auto& engine = *handle->engine;
  const char* name = handle->name(tensor);
  *info = {
      .name = name,
      .datatype = static_cast<int32_t>(engine.getTensorDataType(name)),
      .is_input = engine.getTensorIOMode(name) == trt::TensorIOMode::kINPUT,
      .is_shape = engine.isShapeInferenceIO(name),
      .on_host = engine.getTensorLocation(name) == trt::TensorLocation::kHOST,
      .is_linear = is_linear(engine, name),
      .dims = from_trt(engine.getTensorShape(name)),
  };
}

NereidDims bound(const trt::ICudaEngine& engine, const char* name, int32_t profile, trt::OptProfileSelector which) {
  if (!engine.isShapeInferenceIO(name)) return from_trt(engine.getProfileShape(name, profile, which));
#if NEREID_SINCE(10, 11)
  const auto* values = engine.getProfileTensorValuesV2(name, profile, which);
#else
  const auto* values = engine.getProfileTensorValues(name, profile, which);
#endif
  trt::Dims shape = engine.getTensorShape(name);
  NereidDims dims{values ? static_cast<int32_t>(std::clamp<int64_t>(shape.nbDims ? shape.d[0] : 1, 0, 8)) : 0, {}};
  std::copy_n(values, dims.rank, dims.sizes);
  return dims;
}

void range(const NereidEngine* handle, int32_t profile, int32_t tensor, NereidShapeRange* range) {
  using enum trt::OptProfileSelector;
  auto at = [&](auto which) { return bound(*handle->engine, handle->name(tensor), profile, which); };
  *range = {at(kMIN), at(kOPT), at(kMAX)};
}

size_t scratch_bytes(const NereidEngine* handle, int32_t profile) {
#if NEREID_SINCE(10, 1)
  return handle->engine->getDeviceMemorySizeForProfileV2(profile);
#else
  return handle->engine->getDeviceMemorySizeForProfile(profile);
#endif
}

const char* create_context(NereidEngine* handle, int32_t profile, bool for_graph, void* scratch, void* stream,
                           NereidExecutionContext** out) {
  return guarded([&] {
    auto made = std::make_unique<NereidExecutionContext>();
    made->engine = handle;
    auto strategy = trt::ExecutionContextAllocationStrategy::kUSER_MANAGED;
#if NEREID_RTX
    made->config.reset(require(handle->engine->createRuntimeConfig(), "no runtime config"));
    made->config->setExecutionContextAllocationStrategy(strategy);
    made->config->setRuntimeCache(*handle->kernels);
    // A graph would otherwise keep the general kernels that run while the shape's own are being compiled.
    if (for_graph) {
      made->config->setDynamicShapesKernelSpecializationStrategy(trt::DynamicShapesKernelSpecializationStrategy::kEAGER);
    }
    made->context.reset(require(handle->engine->createExecutionContext(made->config.get()), "no context"));
#else
    made->context.reset(require(handle->engine->createExecutionContext(strategy), "no context"));
#endif
    require(made->context->setOptimizationProfileAsync(profile, static_cast<cudaStream_t>(stream)), "no such profile");
#if NEREID_SINCE(10, 1)
    made->context->setDeviceMemoryV2(scratch, scratch_bytes(handle, profile));
#else
    made->context->setDeviceMemory(scratch);
#endif
    *out = made.release();
  });
}

const char* set_input(NereidExecutionContext* run, int32_t tensor, const NereidDims* dims, const void* address) {
  return guarded([&] {
    const char* name = run->engine->name(tensor);
    require(run->context->setInputShape(name, to_trt(*dims)), "the shape was refused");
    require(run->context->setInputTensorAddress(name, address), "the address was refused");
  });
}

const char* output_shape(NereidExecutionContext* run, int32_t tensor, bool after_run, NereidDims* dims) {
  return guarded([&] {
    auto output = run->sized_by_data.find(tensor);
    if (output != run->sized_by_data.end()) {
      *dims = after_run ? from_trt(output->second.shape) : NereidDims{1, {-1}};
      return;
    }
    trt::Dims shape = run->context->getTensorShape(run->engine->name(tensor));
    require(shape.nbDims >= 0, "the inputs' shapes do not go together");
    *dims = from_trt(shape);
  });
}

const char* set_output(NereidExecutionContext* run, int32_t tensor, void* address) {
  return guarded([&] {
    const char* name = run->engine->name(tensor);
    require(run->context->setTensorAddress(name, address), "the address was refused");
    if (address) return;
    run->sized_by_data[tensor].tensor = tensor;
    require(run->context->setOutputAllocator(name, &run->sized_by_data[tensor]), "the allocator was refused");
  });
}

const char* enqueue(NereidExecutionContext* run, void* stream, NereidOutputAllocator allocator) {
  return guarded([&] {
    for (auto& [_, output] : run->sized_by_data) output.allocator = allocator;
    require(run->context->enqueueV3(static_cast<cudaStream_t>(stream)), "the run was refused");
  });
}

bool can_capture(const NereidExecutionContext* run, void* stream) {
#if NEREID_RTX && NV_TENSORRT_MAJOR * 100 + NV_TENSORRT_MINOR >= 105
  return run->context->isStreamCapturable(static_cast<cudaStream_t>(stream));
#else
  return true;
#endif
}

}  // namespace

const NereidTensorRtApi* nereid_tensorrt_api_v1() {
  static const NereidTensorRtApi api = {
      .start = start,
      .load_plugins = load_plugins,
      .build = build,
      .deserialize = deserialize,
      .free_engine = [](NereidEngine* engine) { delete engine; },
      .tensor_count = [](const NereidEngine* handle) { return handle->engine->getNbIOTensors(); },
      .tensor_info = tensor_info,
      .profile_count = [](const NereidEngine* handle) { return handle->engine->getNbOptimizationProfiles(); },
      .range = range,
      .scratch_bytes = scratch_bytes,
      .create_context = create_context,
      .free_context = [](NereidExecutionContext* context) { delete context; },
      .set_input = set_input,
      .output_shape = output_shape,
      .set_output = set_output,
      .enqueue = enqueue,
      .can_capture = can_capture,
  };
  return &api;
}
