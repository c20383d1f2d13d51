// The parts of cuBLAS and cuDNN that must do more than succeed, which is all that build.sh has the rest do.

#include <cstring>

#include "device.h"

using namespace simulated;

namespace {

// From cudnn_graph.h.
constexpr int kExecutionPlanDescriptor = 5;
constexpr int kInt64 = 3, kDescriptor = 15, kInt32 = 23;

// NVIDIA documents that destroying a handle synchronizes the device.
int destroy_handle(void* handle) {
  delete static_cast<char*>(handle);
  return entry([] {
    if (current_or_null()) synchronize_context();
  });
}

}  // namespace

extern "C" {

int cublasCreate_v2(void** handle) { return *handle = new char, 0; }
int cublasDestroy_v2(void* handle) { return destroy_handle(handle); }
int cudnnCreate(void** handle) { return *handle = new char, 0; }
int cudnnDestroy(void* handle) { return destroy_handle(handle); }

size_t cudnnGetVersion() { return 91900; }
const char* cudnnGetErrorString() { return "the simulated cuDNN refused the call"; }

int cudnnBackendCreateDescriptor(int kind, void** descriptor) {
  if (kind == kExecutionPlanDescriptor) ++counter("cudnn_plans");
  return *descriptor = new char, 0;
}
int cudnnBackendDestroyDescriptor(void* descriptor) { return delete static_cast<char*>(descriptor), 0; }

// There is one engine, with no notes and no need of memory.
int cudnnBackendGetAttribute(void*, int, int type, int64_t room, int64_t* count, void* values) {
  const size_t number_bytes = type == kInt64 ? 8 : type == kInt32 ? 4 : 0;
  if (count) *count = number_bytes > 0 || type == kDescriptor;
  if (values && room > 0) std::memset(values, 0, number_bytes);
  return 0;
}
}
