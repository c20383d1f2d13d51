// The C interface between Nereid and the user's libtorch. ../src/ffi.rs mirrors it: change both, and the version.
//
// A function that returns `const char*` gives null, or an error that is valid until the thread's next call.
// No exception crosses. A module may run on several threads at once. Freeing a module, a pool or a stream's memory
// returns device memory to the driver, unless a thread is capturing a graph.
#pragma once

#include <stddef.h>
#include <stdint.h>

extern "C" {

typedef struct NereidScriptOrAotiModel NereidScriptOrAotiModel;
typedef struct NereidForwardResult NereidForwardResult;
typedef struct NereidCudaGraphPool NereidCudaGraphPool;

// A device is a CUDA ordinal, or one of these.
enum { NEREID_HOST = -1, NEREID_AS_SAVED = -2 };

enum NereidDataType : int32_t {
  NEREID_BOOL, NEREID_UINT8, NEREID_UINT16, NEREID_UINT32, NEREID_UINT64, NEREID_INT8, NEREID_INT16, NEREID_INT32,
  NEREID_INT64, NEREID_FP16, NEREID_BF16, NEREID_FP32, NEREID_FP64, NEREID_BYTES
};

enum NereidArgumentKind : int32_t { NEREID_TENSOR, NEREID_STRINGS, NEREID_STRING, NEREID_DICTIONARY, NEREID_OTHER };

// A row-major tensor. BYTES tensors are in host memory, with a u32 length before each element.
struct NereidTensorView {
  int32_t datatype;
  int32_t device;
  size_t rank;
  const int64_t* shape;
  const void* data;
  size_t byte_size;
};

// An argument of `forward`, after `self`. The texts live as long as the module.
struct NereidForwardParameter {
  const char* name;
  const char* type;
  int32_t kind;
  bool has_default;
};

// An input, borrowed until the work that `forward` queued has run. `key` is used if the argument is a dictionary.
struct NereidForwardInput {
  size_t argument;
  const char* key;
  NereidTensorView tensor;
};

// A switch is 0 or 1, or -1 to keep libtorch's own setting. A thread count of 0 also keeps libtorch's.
struct NereidExecutionSettings {
  int32_t inference_mode, optimized_execution, cudnn, jit_executor, jit_profiling, tensor_fuser, clean_cache;
  int32_t intra_op_threads, inter_op_threads;
  // How many runs of an AOTInductor package may be under way at once. A further one waits for the oldest.
  int32_t runners;
};

struct NereidWarningCallback {
  void (*warn)(const void* context, const char* message);
  const void* context;
};

// Between `enter` and `leave`, what torch allocates for the stream comes from the pool.
struct NereidCudaGraphPoolApi {
  NereidCudaGraphPool* (*create)(int32_t device);
  const char* (*enter)(NereidCudaGraphPool* pool, void* stream);
  const char* (*leave)(NereidCudaGraphPool* pool);
  // The device memory that the pool holds, whether or not a graph uses it.
  const char* (*bytes)(const NereidCudaGraphPool* pool, size_t* bytes);
  void (*free)(NereidCudaGraphPool* pool);
};

// The functions for CUDA graph memory pools. Null if the bridge was built without CUDA's headers.
const NereidCudaGraphPoolApi* nereid_graph_memory();
// Returns the device memory that torch has cached to the driver. It may throw.
void nereid_empty_cache();
void nereid_release_stream(void* stream);

// Callbacks for each allocation and release of a tensor in host memory. They are called on any thread.
struct NereidAllocationHooks {
  // Returns whether the block may be used. It is called with null if the allocation failed, and then returns false.
  bool (*admit)(void* block, size_t bytes);
  void (*release)(void* block, size_t bytes);
};

struct NereidTorchApi {
  const char* (*version)();
  bool (*has_cuda)();
  // `log` must outlive the module.
  const char* (*load)(const char* path, bool is_package, int32_t device, NereidExecutionSettings settings,
                      NereidWarningCallback log, NereidScriptOrAotiModel** module);
  void (*free_module)(NereidScriptOrAotiModel* module);
  const NereidForwardParameter* (*arguments)(const NereidScriptOrAotiModel* module, size_t* count);
  // A line for each operator that `forward` may use, without its namespace. Indexing is "index by OPERATOR", naming
  // what made the index: "Param" for an argument, and "bool" for a cast to that. Writing in place is
  // "write to OPERATOR", likewise, and "non_blocking" is a copy that does not wait. Where callers' values reach them,
  // "number by OPERATOR" reads a tensor as a number, and "batch reduced by OPERATOR" reduces its first axis.
  const char* (*operators)(const NereidScriptOrAotiModel* module);
  // On a GPU, queues the work on `stream` and returns. It uses at most `cores` threads, unless its settings name more.
  const char* (*forward)(NereidScriptOrAotiModel* module, const NereidForwardInput* inputs, size_t count, void* stream,
                         int32_t cores, NereidForwardResult** result);
  // The returned values, flattened: each one's dictionary key or field name, or "".
  const char* const* (*keys)(const NereidForwardResult* result, size_t* count, bool* is_dictionary);
  // Queues a copy of one value, which lives as long as the result. Call it while the module lives.
  const char* (*take)(NereidForwardResult* result, size_t index, NereidTensorView* tensor);
  void (*free_result)(NereidForwardResult* result);
  // An AOTInductor package's two serialized pytree specifications, for its inputs (0) and outputs (1), else null.
  // Its `forward` takes tensors by position.
  const char* (*call_spec)(const NereidScriptOrAotiModel* module, size_t which);
  // The kind of device that an AOTInductor package was compiled for, such as "cpu" or "cuda".
  const char* (*package_device)(const NereidScriptOrAotiModel* module);
  const NereidCudaGraphPoolApi* (*graph_memory)();
  // Frees what torch keeps for a stream that no work or graph will use again. Call it on the thread that ran them.
  void (*release_stream)(void* stream);
  // Installs the allocation callbacks. Call it once, before the first load.
  void (*watch_blocks)(NereidAllocationHooks watcher);
};

__attribute__((visibility("default"))) const NereidTorchApi* nereid_torch_api_v3();
}
