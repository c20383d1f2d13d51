// Converts between the C interface and libtorch. Which tensor goes where is decided in Rust.

#include "bridge.h"

#include <ATen/Parallel.h>
#include <torch/csrc/jit/passes/tensorexpr_fuser.h>
#include <torch/csrc/jit/runtime/graph_executor.h>
#include <torch/csrc/jit/runtime/jit_exception.h>
#include <torch/script.h>

#include <algorithm>
#include <cstring>
#include <deque>
#include <functional>
#include <optional>

#include "guarded.h"
#include "host_memory.h"
#include "operators.h"

#if NEREID_TORCH_SINCE(2, 8)
#include <torch/csrc/inductor/aoti_package/model_package_loader.h>
#endif

// From libtorch_cuda's stable C interface. Declared here, and weak, so that one source builds against CPU and CUDA
// builds alike, with no CUDA headers.
struct CUDAStreamGuardOpaque;
extern "C" {
__attribute__((weak, visibility("default"))) int32_t aoti_torch_create_cuda_stream_guard(void*, int32_t,
                                                                                         CUDAStreamGuardOpaque**);
__attribute__((weak, visibility("default"))) int32_t aoti_torch_delete_cuda_stream_guard(CUDAStreamGuardOpaque*);
}

struct NereidScriptOrAotiModel {
  int32_t device;
  NereidExecutionSettings settings;
  NereidWarningCallback log;

  // These fields are for a TorchScript model.
  torch::jit::Module script;
  std::vector<NereidForwardParameter> arguments;
  std::deque<std::string> texts;
  std::string operators;
  bool takes_gradients = false;

  // These fields are for an AOTInductor package.
  std::function<std::vector<at::Tensor>(const std::vector<at::Tensor>&, void* stream)> package;
  std::vector<std::string> call_spec;
  std::string package_device;
};

struct NereidForwardResult {
  struct Strings {
    int64_t count;
    std::string data;
  };

  const NereidScriptOrAotiModel* module;
  void* stream;
  bool is_dictionary = false;
  std::vector<c10::IValue> values;
  std::deque<std::string> key_texts;
  std::vector<const char*> keys;
  std::vector<at::Tensor> tensors;
  std::deque<Strings> strings;
};

namespace {

// In the order of NereidDataType.
constexpr at::ScalarType kScalarTypes[] = {at::kBool,  at::kByte,     at::kUInt16, at::kUInt32, at::kUInt64,
                                           at::kChar,  at::kShort,    at::kInt,    at::kLong,   at::kHalf,
                                           at::kBFloat16, at::kFloat, at::kDouble};

// Sends this thread's warnings to the log instead of stderr.
class WarningForwarder : c10::WarningHandler {
 public:
  explicit WarningForwarder(NereidWarningCallback log) : log_(log), guard_(this) {}

 private:
  void process(const c10::Warning& warning) override { log_.warn(log_.context, warning.msg().c_str()); }

  NereidWarningCallback log_;
  c10::WarningUtils::WarningHandlerGuard guard_;
};

class CudaStreamScope {
 public:
  CudaStreamScope(void* stream, int32_t device) {
    if (device < 0) return;
    TORCH_CHECK(aoti_torch_create_cuda_stream_guard, "this build of PyTorch has no CUDA");
    TORCH_CHECK(aoti_torch_create_cuda_stream_guard(stream, device, &guard_) == 0, "cannot use GPU ", device);
  }
  CudaStreamScope(const CudaStreamScope&) = delete;
  ~CudaStreamScope() {
    if (guard_) aoti_torch_delete_cuda_stream_guard(guard_);
  }

 private:
  CUDAStreamGuardOpaque* guard_ = nullptr;
};

// The thread-local state in which a module's work is queued.
struct ForwardCallGuards {
  ForwardCallGuards(const NereidScriptOrAotiModel& module, void* stream)
      : warnings(module.log),
        on_stream(stream, module.device),
        inference_mode(module.settings.inference_mode != 0),
        // Only where they are used: recording costs memory, and forbids writing to a weight.
        gradients(module.takes_gradients && module.settings.inference_mode == 0),
        optimizer(module.settings.optimized_execution != 0) {}

  WarningForwarder warnings;
  CudaStreamScope on_stream;
  c10::InferenceMode inference_mode;
  at::AutoGradMode gradients;
  torch::jit::GraphOptimizerEnabledGuard optimizer;
};

// Applies the settings that are process-wide in libtorch. The model that ran last decides them.
void apply_switches(const NereidExecutionSettings& settings) {
  if (settings.cudnn >= 0) at::globalContext().setUserEnabledCuDNN(settings.cudnn);
  if (settings.jit_executor >= 0) torch::jit::getExecutorMode() = settings.jit_executor;
  if (settings.jit_profiling >= 0) torch::jit::getProfilingMode() = settings.jit_profiling;
  if (settings.tensor_fuser >= 0) torch::jit::setTensorExprFuserEnabled(settings.tensor_fuser);
}

// Sizes the calling thread's OpenMP pool. Each calling thread has its own, which libtorch would size for the whole
// host.
void apply_intra_op_threads(const NereidExecutionSettings& settings, int32_t share) {
  const int32_t current = at::get_num_threads();
  // libtorch's default, from OMP_NUM_THREADS or the number of physical cores.
  static const int32_t most = current;
  const int32_t wanted = settings.intra_op_threads > 0 ? settings.intra_op_threads : std::min(most, share);
  if (wanted != current) at::set_num_threads(wanted);
}

void apply_inter_op_threads(const NereidExecutionSettings& settings) {
  if (settings.inter_op_threads <= 0) return;
  if (guarded([&] { at::set_num_interop_threads(settings.inter_op_threads); }) &&
      static_cast<int32_t>(at::get_num_interop_threads()) != settings.inter_op_threads) {
    TORCH_WARN("INTER_OP_THREAD_COUNT is ignored: the process already uses ", at::get_num_interop_threads());
  }
}

at::Device to_device(int32_t device) {
  return device < 0 ? at::Device(at::kCPU) : at::Device(at::kCUDA, static_cast<c10::DeviceIndex>(device));
}

NereidArgumentKind kind_of(const c10::TypePtr& type) {
  if (auto optional = type->cast<c10::OptionalType>()) return kind_of(optional->getElementType());
  if (type->cast<c10::TensorType>()) return NEREID_TENSOR;
  if (type->cast<c10::StringType>()) return NEREID_STRING;
  if (type->isSubtypeOf(*c10::ListType::ofStrings())) return NEREID_STRINGS;
  auto dictionary = type->cast<c10::DictType>();
  bool holds_tensors = dictionary && dictionary->getKeyType()->cast<c10::StringType>() &&
                       dictionary->getValueType()->cast<c10::TensorType>();
  return holds_tensors ? NEREID_DICTIONARY : NEREID_OTHER;
}

// Copies an input, because a model may write to its inputs or keep them.
at::Tensor to_tensor(const NereidTensorView& input) {
  at::IntArrayRef shape(input.shape, input.rank);
  auto options = at::TensorOptions(kScalarTypes[input.datatype]).device(to_device(input.device));
  if (input.byte_size == 0) return at::empty(shape, options);
  return at::for_blob(const_cast<void*>(input.data), shape)
      .options(options)
      .target_device(options.device())
      .make_tensor()
      .clone();
}

c10::List<std::string> to_strings(const NereidTensorView& input) {
  c10::List<std::string> strings;
  const char* at = static_cast<const char*>(input.data);
  for (const char* end = at + input.byte_size; at < end;) {
    uint32_t length;
    std::memcpy(&length, at, sizeof length);
    strings.emplace_back(std::string(at + sizeof length, length));
    at += sizeof length + length;
  }
  return strings;
}

void add_argument(torch::jit::Kwargs& arguments, const NereidForwardParameter& argument,
    const NereidForwardInput& input) {
  c10::IValue& value = arguments[argument.name];
  if (argument.kind == NEREID_DICTIONARY) {
    if (value.isNone()) value = c10::Dict<std::string, at::Tensor>();
    value.toGenericDict().insert(std::string(input.key), to_tensor(input.tensor));
  } else if (argument.kind == NEREID_STRINGS) {
    value = to_strings(input.tensor);
  } else if (argument.kind == NEREID_STRING) {
    auto strings = to_strings(input.tensor);
    TORCH_CHECK(strings.size() == 1, "argument '", argument.name, "' takes one string, got ", strings.size());
    value = strings.get(0);
  } else {
    value = to_tensor(input.tensor);
  }
}

bool is_string_list(const c10::IValue& value) {
  return value.isList() && value.toList().elementType()->cast<c10::StringType>();
}

void flatten(NereidForwardResult& result, const c10::IValue& value, const std::string& key) {
  auto nested = [&](const std::string& name) { return key.empty() ? name : key + "." + name; };
  if (value.isGenericDict()) {
    for (const auto& entry : value.toGenericDict()) {
      flatten(result, entry.value(), nested(entry.key().isString() ? entry.key().toStringRef() : c10::str(entry.key())));
    }
  } else if (value.isTuple()) {
    auto names = value.toTupleRef().type()->names();
    size_t index = 0;
    for (const auto& element : value.toTupleRef().elements()) {
      flatten(result, element, names ? nested(std::string((*names)[index])) : key.empty() ? key : nested(c10::str(index)));
      ++index;
    }
  } else if (value.isList() && !is_string_list(value)) {
    size_t index = 0;
    for (const auto& element : value.toListRef()) flatten(result, element, key.empty() ? key : nested(c10::str(index++)));
  } else {
    result.values.push_back(value);
    result.keys.push_back(result.key_texts.emplace_back(key).c_str());
  }
}

NereidTensorView take_strings(NereidForwardResult& result, c10::ArrayRef<c10::IValue> elements) {
  auto& strings = result.strings.emplace_back(NereidForwardResult::Strings{static_cast<int64_t>(elements.size()), {}});
  for (const auto& element : elements) {
    auto length = static_cast<uint32_t>(element.toStringRef().size());
    strings.data.append(reinterpret_cast<const char*>(&length), sizeof length).append(element.toStringRef());
  }
  return {NEREID_BYTES, NEREID_HOST, 1, &strings.count, strings.data.data(), strings.data.size()};
}

// Copies an output, because a model may return a buffer that its next run overwrites.
NereidTensorView take_tensor(NereidForwardResult& result, const at::Tensor& value) {
  auto type = std::find(std::begin(kScalarTypes), std::end(kScalarTypes), value.scalar_type());
  TORCH_CHECK(type != std::end(kScalarTypes), "the protocol has no type for ", value.scalar_type());
  int32_t device = value.is_cuda() && value.get_device() == result.module->device ? result.module->device : NEREID_HOST;
  auto copy = at::empty(value.sizes(), at::TensorOptions(*type).device(to_device(device))).copy_(value.detach());
  result.tensors.push_back(copy);
  auto datatype = static_cast<int32_t>(type - std::begin(kScalarTypes));
  return {datatype, device, copy.sizes().size(), copy.sizes().data(), copy.data_ptr(), copy.nbytes()};
}

void load_script(NereidScriptOrAotiModel& module, const char* path) {
  auto target = module.device == NEREID_AS_SAVED ? std::nullopt : std::optional(to_device(module.device));
  module.script = torch::jit::load(path, target);
  module.script.eval();
  const auto operators = describe_operators(module.script);
  module.operators = c10::Join("\n", operators);
  module.takes_gradients = operators.count("grad") || operators.count("backward");
  if (module.takes_gradients && module.settings.inference_mode != 0) {
    TORCH_WARN("the model takes gradients, which fail in inference mode; set the parameter INFERENCE_MODE to false");
  }
  auto keep = [&](std::string text) { return module.texts.emplace_back(std::move(text)).c_str(); };
  const auto& arguments = module.script.get_method("forward").function().getSchema().arguments();
  for (const auto& argument : c10::ArrayRef(arguments).slice(1)) {
    module.arguments.push_back({keep(argument.name()), keep(argument.type()->annotation_str()),
                                kind_of(argument.type()), argument.default_value().has_value()});
  }
}

void load_package(NereidScriptOrAotiModel& module, const char* path) {
#if NEREID_TORCH_SINCE(2, 8)
  auto index = static_cast<c10::DeviceIndex>(std::max(module.device, -1));
  auto loader = std::make_shared<torch::inductor::AOTIModelPackageLoader>(path, "model", false, module.settings.runners, index);
  module.package_device = loader->get_metadata()["AOTI_DEVICE_KEY"];
  module.call_spec = loader->get_call_spec();
  module.package = [loader](const auto& inputs, void* stream) { return loader->run(inputs, stream); };
#else
  TORCH_CHECK(false, "an AOTInductor package needs PyTorch 2.8 or later");
#endif
}

void release_cached_memory(int32_t device) {
  if (device != NEREID_HOST) guarded(nereid_empty_cache);
}

const char* load(const char* path, bool is_package, int32_t device, NereidExecutionSettings settings,
                 NereidWarningCallback log, NereidScriptOrAotiModel** out) {
  const char* failure = guarded([&] {
    WarningForwarder warnings(log);
    apply_inter_op_threads(settings);
    apply_switches(settings);
    auto module = std::make_unique<NereidScriptOrAotiModel>(NereidScriptOrAotiModel{device, settings, log});
    is_package ? load_package(*module, path) : load_script(*module, path);
    // Wait for the weights, which are copied on the default stream. The instance's own stream would not wait for it.
    if (device >= 0) at::empty({1}, at::TensorOptions(to_device(device))).zero_().cpu();
    *out = module.release();
  });
  // A load that ran out of device memory would otherwise keep what it got, cached.
  if (failure) release_cached_memory(device);
  return failure;
}

void free_module(NereidScriptOrAotiModel* module) {
  const int32_t device = module->device;
  delete module;
  release_cached_memory(device);
}

c10::IValue call(NereidScriptOrAotiModel& module, c10::ArrayRef<NereidForwardInput> inputs, void* stream) {
  if (module.package) {
    std::vector<at::Tensor> tensors(inputs.size());
    for (const auto& input : inputs) tensors.at(input.argument) = to_tensor(input.tensor);
    return module.package(tensors, stream);
  }
  torch::jit::Kwargs arguments;
  for (const auto& input : inputs) add_argument(arguments, module.arguments.at(input.argument), input);
  return module.script.forward({}, arguments);
}

const char* forward(NereidScriptOrAotiModel* module, const NereidForwardInput* inputs, size_t count, void* stream,
                    int32_t cores, NereidForwardResult** out) {
  return guarded([&] {
    ForwardCallGuards running(*module, stream);
    apply_switches(module->settings);
    apply_intra_op_threads(module->settings, cores);
    if (module->settings.clean_cache > 0 && module->device >= 0) nereid_empty_cache();
    c10::IValue returned = call(*module, {inputs, count}, stream);
    auto result = std::make_unique<NereidForwardResult>();
    result->module = module;
    result->stream = stream;
    result->is_dictionary = returned.isGenericDict();
    flatten(*result, returned, "");
    *out = result.release();
  });
}

const char* take(NereidForwardResult* result, size_t index, NereidTensorView* tensor) {
  return guarded([&] {
    ForwardCallGuards running(*result->module, result->stream);
    const c10::IValue& value = result->values.at(index);
    if (value.isString()) {
      *tensor = take_strings(*result, value);
    } else if (is_string_list(value)) {
      *tensor = take_strings(*result, value.toListRef());
    } else {
      TORCH_CHECK(value.isTensor(), "forward returned ", value.type()->annotation_str(), ", not a tensor or strings");
      *tensor = take_tensor(*result, value.toTensor());
    }
  });
}

}  // namespace

const NereidTorchApi* nereid_torch_api_v3() {
  static const NereidTorchApi api = {
      .version = []() -> const char* { return TORCH_VERSION; },
      .has_cuda = [] { return aoti_torch_create_cuda_stream_guard != nullptr; },
      .load = load,
      .free_module = free_module,
      .arguments =
          [](const NereidScriptOrAotiModel* module, size_t* count) {
            *count = module->arguments.size();
            return module->arguments.data();
          },
      .operators = [](const NereidScriptOrAotiModel* module) { return module->operators.c_str(); },
      .forward = forward,
      .keys =
          [](const NereidForwardResult* result, size_t* count, bool* is_dictionary) {
            *count = result->keys.size();
            *is_dictionary = result->is_dictionary;
            return result->keys.data();
          },
      .take = take,
      .free_result = [](NereidForwardResult* result) { delete result; },
      .call_spec = [](const NereidScriptOrAotiModel* module,
                      size_t which) { return which < module->call_spec.size() ? module->call_spec[which].c_str() : nullptr; },
      .package_device = [](const NereidScriptOrAotiModel* module) { return module->package_device.c_str(); },
      .graph_memory = nereid_graph_memory,
      .release_stream = nereid_release_stream,
      .watch_blocks = HookedCpuAllocator::install,
  };
  return &api;
}
