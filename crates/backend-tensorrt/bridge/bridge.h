// The C interface between Nereid and the user's TensorRT. ../src/ffi.rs mirrors it: change both, and the version.
//
// A function that returns `const char*` gives null on success, or an error that is valid until the thread's next call.
// No exception crosses. The caller makes the right GPU current first, for the `free_` functions too.
#pragma once

#include <stddef.h>
#include <stdint.h>

extern "C" {

typedef struct NereidEngine NereidEngine;
typedef struct NereidExecutionContext NereidExecutionContext;

// A tensor's shape. A size of -1 is dynamic.
struct NereidDims {
  int32_t rank;
  int64_t sizes[8];
};

// Describes an engine's input or output. `name` lives as long as the engine, and `datatype` is an `nvinfer1::DataType`.
struct NereidTensorInfo {
  const char* name;
  int32_t datatype;
  bool is_input, is_shape, on_host, is_linear;
  NereidDims dims;
};

// The minimum, optimal and maximum shape of an input in one profile. For a shape tensor they bound its values.
struct NereidShapeRange {
  NereidDims min, opt, max;
};

struct NereidProfileInputRange {
  int32_t profile;
  const char* input;
  NereidShapeRange range;
};

enum NereidPrecision : int32_t { NEREID_AS_WRITTEN, NEREID_FP16, NEREID_BF16 };

// A request to build an engine from ONNX. The callbacks may be called on any thread, until `build` returns.
struct NereidBuildArguments {
  const char* parser_library;
  const char* onnx;
  const NereidProfileInputRange* entries;
  size_t entry_count;
  int32_t precision;
  // For each of these two, a negative value keeps TensorRT's default.
  int64_t workspace_bytes;
  int32_t optimization_level;
  // If false, TensorRT for RTX builds for all the GPUs that it supports.
  bool for_current_gpu;
  void (*progress)(const void* context, const char* phase, int32_t step, int32_t steps);
  void (*deliver)(const void* context, const void* plan, size_t size);
  const void* context;
  // Set to true if the build fails because the parser cannot take one of the operators.
  bool* is_operator_refused;
};

// A callback that returns device memory for an output whose size depends on the data, or null on failure.
struct NereidOutputAllocator {
  void* (*allocate)(void* context, int32_t tensor, uint64_t bytes);
  void* context;
};

struct NereidTensorRtApi {
  // `log` takes TensorRT's severities, on any thread. `plugins` is the library of its own plugins, or null.
  const char* (*start)(void (*log)(int32_t severity, const char* message), const char* plugins);
  const char* (*load_plugins)(const char* library);
  const char* (*build)(const NereidBuildArguments* build);

  const char* (*deserialize)(const void* plan, size_t size, bool allow_host_code, NereidEngine** engine);
  void (*free_engine)(NereidEngine* engine);
  int32_t (*tensor_count)(const NereidEngine* engine);
  void (*tensor_info)(const NereidEngine* engine, int32_t tensor, NereidTensorInfo* info);
  int32_t (*profile_count)(const NereidEngine* engine);
  void (*range)(const NereidEngine* engine, int32_t profile, int32_t tensor, NereidShapeRange* range);
  size_t (*scratch_bytes)(const NereidEngine* engine, int32_t profile);

  // The engine and `scratch` must outlive the context. Contexts that never run at once may share scratch memory.
  const char* (*create_context)(NereidEngine* engine, int32_t profile, bool for_graph, void* scratch, void* stream,
                                NereidExecutionContext** context);
  void (*free_context)(NereidExecutionContext* context);
  // Binds an input. `address` is host memory if the tensor is `on_host`, and otherwise device memory.
  const char* (*set_input)(NereidExecutionContext* context, int32_t tensor, const NereidDims* dims,
      const void* address);
  // Reads an output's shape, once all inputs are set. If it depends on the data, it has a -1 unless `after_run`.
  const char* (*output_shape)(NereidExecutionContext* context, int32_t tensor, bool after_run, NereidDims* dims);
  // Binds an output. If `address` is null, the memory comes from `enqueue`'s allocator.
  const char* (*set_output)(NereidExecutionContext* context, int32_t tensor, void* address);
  const char* (*enqueue)(NereidExecutionContext* context, void* stream, NereidOutputAllocator allocator);
  bool (*can_capture)(const NereidExecutionContext* context, void* stream);
};

__attribute__((visibility("default"))) const NereidTensorRtApi* nereid_tensorrt_api_v1();
}
