// The C interface between Nereid and the user's TensorRT. ../src/ffi.rs mirrors it: change both, and the version.
//
// A function that returns `const char*` gives null, or an error that is valid until the thread's next call.
// No exception crosses. The caller makes the right GPU current first, for the `free_` functions too.
#pragma once

#include <stddef.h>
#include <stdint.h>

extern "C" {

typedef struct NereidEngine NereidEngine;
typedef struct NereidContext NereidContext;

// -1 is any size.
struct NereidDims {
  int32_t rank;
  int64_t sizes[8];
};

// The name lives as long as the engine. The type is TensorRT's own number.
struct NereidTensorInfo {
  const char* name;
  int32_t datatype;
  bool is_input, is_shape, on_host, is_linear;
  NereidDims dims;
};

// The least, best and greatest shape of an input in one profile. For a shape tensor they are its values.
struct NereidRange {
  NereidDims min, opt, max;
};

struct NereidProfileEntry {
  int32_t profile;
  const char* input;
  NereidRange range;
};

enum NereidPrecision : int32_t { NEREID_AS_WRITTEN, NEREID_FP16, NEREID_BF16 };

// The callbacks may be called on any thread, until `build` returns.
struct NereidBuild {
  const char* parser_library;
  const char* onnx;
  const NereidProfileEntry* entries;
  size_t entry_count;
  int32_t precision;
  // Each is left to TensorRT if negative.
  int64_t workspace_bytes;
  int32_t optimization_level;
  // Otherwise TensorRT for RTX builds for all the GPUs that it supports.
  bool for_current_gpu;
  void (*progress)(const void* context, const char* phase, int32_t step, int32_t steps);
  void (*deliver)(const void* context, const void* plan, size_t size);
  const void* context;
};

// Gives device memory for an output whose size depends on the data, or null.
struct NereidAllocator {
  void* (*allocate)(void* context, int32_t tensor, uint64_t bytes);
  void* context;
};

struct NereidTensorRtApi {
  // `log` takes TensorRT's severities, on any thread. `plugins` is the library of its own plugins, or null.
  const char* (*start)(void (*log)(int32_t severity, const char* message), const char* plugins);
  const char* (*load_plugins)(const char* library);
  const char* (*build)(const NereidBuild* build);

  const char* (*deserialize)(const void* plan, size_t size, bool allow_host_code, NereidEngine** engine);
  void (*free_engine)(NereidEngine* engine);
  int32_t (*tensor_count)(const NereidEngine* engine);
  void (*tensor_info)(const NereidEngine* engine, int32_t tensor, NereidTensorInfo* info);
  int32_t (*profile_count)(const NereidEngine* engine);
  void (*range)(const NereidEngine* engine, int32_t profile, int32_t tensor, NereidRange* range);
  size_t (*scratch_bytes)(const NereidEngine* engine, int32_t profile);

  // The engine and the scratch memory must outlive it. Contexts that never run at once may share that memory.
  const char* (*create_context)(NereidEngine* engine, int32_t profile, bool for_graph, void* scratch, void* stream,
                                NereidContext** context);
  void (*free_context)(NereidContext* context);
  // The address is on the host for a tensor that is.
  const char* (*set_input)(NereidContext* context, int32_t tensor, const NereidDims* dims, const void* address);
  // Call it once all inputs are set. It has a -1 if the size depends on the data, until `after_run`.
  const char* (*output_shape)(NereidContext* context, int32_t tensor, bool after_run, NereidDims* dims);
  // With null, the memory comes from `enqueue`'s allocator.
  const char* (*set_output)(NereidContext* context, int32_t tensor, void* address);
  const char* (*enqueue)(NereidContext* context, void* stream, NereidAllocator allocator);
  bool (*can_capture)(const NereidContext* context, void* stream);
};

__attribute__((visibility("default"))) const NereidTensorRtApi* nereid_tensorrt_api_v1();
}
