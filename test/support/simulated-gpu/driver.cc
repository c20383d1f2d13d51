// libcuda. It is stricter than NVIDIA's in two ways: every handle must belong to the current context, and freeing
// memory does not wait for queued work, so freeing too early shows.

#include <cstring>
#include <memory>

#include "device.h"
#include "kernels.h"

using namespace simulated;

namespace {

struct IpcHandle {
  char path[64];
};

Event& own_event(void* handle) {
  Event& event = event_of(handle);
  if (&owner_of(event) != &current()) misuse(kInvalidHandle, "an event belongs to another context than the current one");
  return event;
}

int free_memory(Memory memory, void* address) {
  return entry([&] {
    Context& context = current();
    refuse_during_capture();
    const Location location = locate(address);
    if (location.memory == Memory::kDevice && location.owner != &context) misuse(kInvalidValue, "another context's memory is freed");
    release(memory, address);
  });
}

int copy_and_wait(void* to, const void* from, size_t bytes) {
  return entry([&] {
    refuse_during_capture();
    copy(stream_of(nullptr), to, from, bytes);
    drain(stream_of(nullptr));
  });
}

thread_local std::vector<Context*> pushed;

}  // namespace

extern "C" {

int simulatedLaunch(void* stream, void (*kernel)(void*), void* argument, void (*drop)(void*)) {
  std::shared_ptr<void> owned(argument, drop);
  return entry([&] { enqueue(stream_of(stream), {[=] { ++counter("kernels"), kernel(owned.get()); }, "hold_kernels"}); });
}

void* simulatedAccess(const void* address, size_t bytes) {
  std::lock_guard held(lock());
  return access(*current_or_null(), address, bytes);
}

void simulatedFault() { current_or_null()->sticky_error = kIllegalAddress; }

int64_t* simulatedCounter(const char* name) { return reinterpret_cast<int64_t*>(&counter(name)); }

int cuInit(unsigned) { return counter("misuses"), 0; }
int cuDriverGetVersion(int* version) { return *version = kCudaVersion, 0; }
int cuGetErrorString(int error, const char** text) { return *text = describe(error), 0; }
int cuGetErrorName(int error, const char** text) { return cuGetErrorString(error, text); }

int cuDeviceGetCount(int* count) { return *count = kGpuCount, 0; }
int cuDeviceGet(int* device, int ordinal) { return entry([&] { *device = gpu(ordinal).ordinal; }); }
int cuDeviceGetName(char* name, int length, int) { return std::strncpy(name, "Simulated", length), 0; }
int cuDeviceGetUuid(char* uuid, int device) { return std::memset(uuid, 0xa0 + device, 16), 0; }
int cuDeviceGetAttribute(int* value, int which, int device) { return entry([&] { *value = attribute(device, which); }); }
int cuDeviceTotalMem_v2(size_t* bytes, int) { return *bytes = total_bytes(), 0; }

int cuDevicePrimaryCtxRetain(Context** context, int device) {
  return entry([&] { (*context = &gpu(device))->is_active = true; });
}
int cuDevicePrimaryCtxRelease_v2(int) { return 0; }
int cuDevicePrimaryCtxGetState(int device, unsigned* flags, int* is_active) {
  return entry([&] { *flags = 0, *is_active = gpu(device).is_active; });
}
int cuCtxGetCurrent(Context** context) { return *context = current_or_null(), 0; }
int cuCtxSetCurrent(Context* context) { return current_or_null() = context, 0; }
int cuCtxPushCurrent_v2(Context* context) { return pushed.push_back(current_or_null()), cuCtxSetCurrent(context); }
int cuCtxPopCurrent_v2(Context** context) {
  if (pushed.empty()) return kInvalidContext;
  if (context) *context = current_or_null();
  return current_or_null() = pushed.back(), pushed.pop_back(), 0;
}
int cuCtxGetDevice(int* device) { return entry([&] { *device = current().ordinal; }); }
int cuCtxSynchronize() { return entry(synchronize_context); }

int cuMemGetInfo_v2(size_t* free, size_t* total) {
  return entry([&] { *total = total_bytes(), *free = *total - std::min(*total, current().used_bytes); });
}
int cuMemAlloc_v2(void** address, size_t bytes) { return entry([&] { *address = allocate(Memory::kDevice, bytes); }); }
int cuMemHostAlloc(void** address, size_t bytes, unsigned) {
  return entry([&] { *address = allocate(Memory::kPinned, bytes); });
}
int cuMemFree_v2(void* address) { return free_memory(Memory::kDevice, address); }
int cuMemFreeHost(void* address) { return free_memory(Memory::kPinned, address); }
int cuMemcpyAsync(void* to, const void* from, size_t bytes, void* stream) {
  return entry([&] { copy(stream_of(stream), to, from, bytes); });
}
int cuMemcpyHtoD_v2(void* to, const void* from, size_t bytes) { return copy_and_wait(to, from, bytes); }
int cuMemcpyDtoH_v2(void* to, const void* from, size_t bytes) { return copy_and_wait(to, from, bytes); }

int cuIpcGetMemHandle(IpcHandle* handle, void* address) {
  return entry([&] { std::strncpy(handle->path, share(address).c_str(), sizeof handle->path); });
}
int cuIpcOpenMemHandle_v2(void** address, IpcHandle handle, unsigned) {
  handle.path[sizeof handle.path - 1] = 0;
  return entry([&] { *address = open_shared(handle.path); });
}
int cuIpcCloseMemHandle(void* address) { return free_memory(Memory::kDevice, address); }
int cuMemGetAddressRange_v2(uintptr_t* base, size_t* bytes, void* address) {
  return entry([&] {
    const Location location = locate(address);
    if (location.memory != Memory::kDevice) throw kInvalidValue;
    if (base) *base = location.base;
    if (bytes) *bytes = location.size;
  });
}

int cuStreamCreate(Stream** stream, unsigned flags) { return entry([&] { *stream = create_stream(!(flags & 1)); }); }
int cuStreamDestroy_v2(void* stream) { return entry([&] { destroy(stream_of(stream)); }); }
int cuStreamSynchronize(void* stream) { return entry([&] { synchronize(stream_of(stream)); }); }
int cuStreamQuery(void* stream) { return entry([&] { query(stream_of(stream)); }); }
int cuStreamWaitEvent(void* stream, void* event, unsigned) { return entry([&] { wait(stream_of(stream), event_of(event)); }); }

int cuEventCreate(Event** event, unsigned flags) { return entry([&] { *event = create_event(!(flags & 2)); }); }
int cuEventDestroy_v2(void* event) { return entry([&] { destroy(own_event(event)); }); }
int cuEventRecord(void* event, void* stream) { return entry([&] { record(own_event(event), stream_of(stream)); }); }
int cuEventSynchronize(void* event) { return entry([&] { synchronize(own_event(event)); }); }
int cuEventQuery(void* event) { return entry([&] { query(own_event(event)); }); }
int cuEventElapsedTime(float* milliseconds, void* from, void* to) {
  return entry([&] { *milliseconds = elapsed_milliseconds(own_event(from), own_event(to)); });
}

int cuStreamBeginCapture_v2(void* stream, CaptureMode mode) { return entry([&] { begin_capture(stream_of(stream), mode); }); }
int cuStreamEndCapture(void* stream, Graph** graph) {
  return entry([&] { *graph = nullptr, *graph = end_capture(stream_of(stream)); });
}
int cuStreamIsCapturing(void* stream, int* status) { return entry([&] { *status = capture_status(stream_of(stream)); }); }
int cuGraphInstantiateWithFlags(Graph** executable, void* graph, unsigned long long) {
  return entry([&] { *executable = instantiate(graph_of(graph)); });
}
int cuGraphLaunch(void* graph, void* stream) { return entry([&] { launch(graph_of(graph), stream_of(stream)); }); }
int cuGraphDestroy(void* graph) { return entry([&] { destroy(graph_of(graph)); }); }
int cuGraphExecDestroy(void* graph) { return cuGraphDestroy(graph); }

// ONNX Runtime's CUDA provider does not load without it. It only prepares a kernel's argument.
int cuTensorMapEncodeTiled() { return 0; }
}
