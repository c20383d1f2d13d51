// libcudart, for the vendors' own libraries. Their kernels are queued and captured, and do nothing.
// Any function that is not here counts as a misuse: build.sh gives it a body that says so.

#include <dlfcn.h>
#include <driver_types.h>

#include <cstring>
#include <utility>

#include "device.h"

using namespace simulated;

namespace {

struct Dim3 {
  unsigned x, y, z;
};

struct LaunchConfiguration {
  Dim3 grid, block;
  size_t shared_bytes;
  void* stream;
};

thread_local int last_error = 0;
thread_local std::vector<LaunchConfiguration> configurations;

void select(int ordinal) { (current_or_null() = &gpu(ordinal))->is_active = true; }

// The runtime opens GPU 0 for a thread that has chosen none, and remembers each thread's last failure.
template <typename Body>
int call(Body body) {
  const int status = entry([&] {
    if (!current_or_null()) select(0);
    body();
  });
  if (status != 0 && status != kNotReady) last_error = status;
  return status;
}

int launch_kernel(void* stream) {
  return call([&] { enqueue(stream_of(stream), {[] { ++counter("kernels"); }, "hold_kernels"}); });
}

// Unlike the simulated driver's, it waits for the GPU. The real one does, and torch's allocator counts on that.
int free_memory(Memory memory, void* address) {
  return call([&] {
    refuse_during_capture();
    if (!address) return;
    drain_context();
    release(memory, address);
  });
}

}  // namespace

extern "C" {

int simulatedUnsupported(const char* name) {
  return call([&] { misuse(kNotSupported, std::string(name) + " is not simulated"); });
}

int cudaDriverGetVersion(int* version) { return *version = kCudaVersion, 0; }
int cudaRuntimeGetVersion(int* version) { return *version = kCudaVersion, 0; }
const char* cudaGetErrorString(int error) { return describe(error); }
const char* cudaGetErrorName(int error) { return describe(error); }
int cudaPeekAtLastError() { return current_or_null() && current_or_null()->sticky_error ? kIllegalAddress : last_error; }
int cudaGetLastError() {
  const int error = cudaPeekAtLastError();
  return last_error = 0, error;
}
int cudaGetDriverEntryPointByVersion(const char* name, void** function, unsigned, unsigned long long, int* status) {
  *function = dlsym(dlopen("libcuda.so.1", RTLD_NOW), name);
  if (status) *status = *function ? cudaDriverEntryPointSuccess : cudaDriverEntryPointSymbolNotFound;
  return 0;
}

int cudaGetDeviceCount(int* count) { return *count = kGpuCount, 0; }
int cudaGetDevice(int* ordinal) { return *ordinal = current_or_null() ? current_or_null()->ordinal : 0, 0; }
int cudaSetDevice(int ordinal) { return entry([&] { select(ordinal); }); }
int cudaDeviceSynchronize() { return call(synchronize_context); }
int cudaDeviceGetAttribute(int* value, int which, int ordinal) { return entry([&] { *value = attribute(ordinal, which); }); }
int cudaDeviceGetStreamPriorityRange(int* least, int* greatest) { return *least = 0, *greatest = -5, 0; }
int cudaDeviceCanAccessPeer(int* can, int, int) { return *can = 0, 0; }
int cudaGetDeviceProperties(cudaDeviceProp* properties, int ordinal) {
  return entry([&] {
    cudaDeviceProp& it = *properties = {};
    std::strcpy(it.name, "Simulated");
    it.totalGlobalMem = total_bytes();
    it.major = attribute(ordinal, cudaDevAttrComputeCapabilityMajor);
    it.minor = attribute(ordinal, cudaDevAttrComputeCapabilityMinor);
    it.warpSize = attribute(ordinal, cudaDevAttrWarpSize);
    it.multiProcessorCount = attribute(ordinal, cudaDevAttrMultiProcessorCount);
    it.maxThreadsPerBlock = attribute(ordinal, cudaDevAttrMaxThreadsPerBlock);
    it.maxThreadsPerMultiProcessor = attribute(ordinal, cudaDevAttrMaxThreadsPerMultiProcessor);
    it.sharedMemPerBlock = attribute(ordinal, cudaDevAttrMaxSharedMemoryPerBlock);
    for (int axis = 0; axis < 3; ++axis) it.maxThreadsDim[axis] = 1024, it.maxGridSize[axis] = 65535;
  });
}

int cudaMemGetInfo(size_t* free, size_t* total) {
  return call([&] { *total = total_bytes(), *free = *total - std::min(*total, current().used_bytes); });
}
int cudaMalloc(void** address, size_t bytes) { return call([&] { *address = bytes ? allocate(Memory::kDevice, bytes) : nullptr; }); }
int cudaMallocHost(void** address, size_t bytes) {
  return call([&] { *address = bytes ? allocate(Memory::kPinned, bytes) : nullptr; });
}
int cudaHostAlloc(void** address, size_t bytes, unsigned) { return cudaMallocHost(address, bytes); }
int cudaFree(void* address) { return free_memory(Memory::kDevice, address); }
int cudaFreeHost(void* address) { return free_memory(Memory::kPinned, address); }
int cudaPointerGetAttributes(cudaPointerAttributes* attributes, void* address) {
  return call([&] {
    const Location location = locate(address);
    *attributes = {};
    if (location.memory == Memory::kPageable) return;
    attributes->type = location.memory == Memory::kDevice ? cudaMemoryTypeDevice : cudaMemoryTypeHost;
    attributes->device = location.owner->ordinal;
    attributes->devicePointer = address;
  });
}

int cudaMemcpyAsync(void* to, const void* from, size_t bytes, int, void* stream) {
  return call([&] { copy(stream_of(stream), to, from, bytes); });
}
int cudaMemcpy2DAsync(char* to, size_t to_pitch, const char* from, size_t from_pitch, size_t width, size_t rows, int,
                      void* stream) {
  return call([&] {
    for (size_t row = 0; row < rows; ++row) copy(stream_of(stream), to + row * to_pitch, from + row * from_pitch, width);
  });
}
// It returns before a copy to the device has run, unless that is from pinned memory.
int cudaMemcpy(void* to, const void* from, size_t bytes, int) {
  return call([&] {
    refuse_during_capture();
    copy(stream_of(nullptr), to, from, bytes);
    if (locate(to).memory == Memory::kPinned || locate(from).memory == Memory::kPinned) drain(stream_of(nullptr));
  });
}
int cudaMemsetAsync(void* to, int byte, size_t bytes, void* stream) { return call([&] { fill(stream_of(stream), to, byte, bytes); }); }
int cudaMemset(void* to, int byte, size_t bytes) { return cudaMemsetAsync(to, byte, bytes, nullptr); }

int cudaStreamCreateWithFlags(Stream** stream, unsigned flags) {
  return call([&] { *stream = create_stream(!(flags & cudaStreamNonBlocking)); });
}
int cudaStreamCreateWithPriority(Stream** stream, unsigned flags, int) { return cudaStreamCreateWithFlags(stream, flags); }
int cudaStreamCreate(Stream** stream) { return cudaStreamCreateWithFlags(stream, 0); }
int cudaStreamDestroy(void* stream) { return call([&] { destroy(stream_of(stream)); }); }
int cudaStreamSynchronize(void* stream) { return call([&] { synchronize(stream_of(stream)); }); }
int cudaStreamQuery(void* stream) { return call([&] { query(stream_of(stream)); }); }
int cudaStreamWaitEvent(void* stream, void* event, unsigned) { return call([&] { wait(stream_of(stream), event_of(event)); }); }
// Without the lock, since the function may take one of its caller's, under which that calls CUDA.
int cudaLaunchHostFunc(void* stream, void (*function)(void*), void* argument) {
  return call([&] { enqueue(stream_of(stream), {[=] { lock().unlock(), function(argument), lock().lock(); }}); });
}

int cudaEventCreateWithFlags(Event** event, unsigned flags) {
  return call([&] { *event = create_event(!(flags & cudaEventDisableTiming)); });
}
int cudaEventCreate(Event** event) { return cudaEventCreateWithFlags(event, 0); }
int cudaEventDestroy(void* event) { return call([&] { destroy(event_of(event)); }); }
int cudaEventRecord(void* event, void* stream) { return call([&] { record(event_of(event), stream_of(stream)); }); }
int cudaEventRecordWithFlags(void* event, void* stream, unsigned) { return cudaEventRecord(event, stream); }
int cudaEventSynchronize(void* event) { return call([&] { synchronize(event_of(event)); }); }
int cudaEventQuery(void* event) { return call([&] { query(event_of(event)); }); }
int cudaEventElapsedTime(float* milliseconds, void* from, void* to) {
  return call([&] { *milliseconds = elapsed_milliseconds(event_of(from), event_of(to)); });
}

int cudaThreadExchangeStreamCaptureMode(CaptureMode* mode) { return std::swap(*mode, thread_capture_mode()), 0; }
int cudaStreamIsCapturing(void* stream, int* status) { return call([&] { *status = capture_status(stream_of(stream)); }); }
int cudaStreamGetCaptureInfo(void* stream, int* status, unsigned long long* id) {
  return call([&] { *status = capture_status(stream_of(stream), id); });
}

// What nvcc's generated code calls.
void** __cudaRegisterFatBinary(void* binary) { return new void*(binary); }
void __cudaRegisterFatBinaryEnd() {}
void __cudaUnregisterFatBinary() {}
void __cudaRegisterFunction() {}
void __cudaRegisterVar() {}
int __cudaPushCallConfiguration(Dim3 grid, Dim3 block, size_t shared_bytes, void* stream) {
  return configurations.push_back({grid, block, shared_bytes, stream}), 0;
}
int __cudaPopCallConfiguration(Dim3* grid, Dim3* block, size_t* shared_bytes, void** stream) {
  const LaunchConfiguration last = configurations.back();
  configurations.pop_back();
  return *grid = last.grid, *block = last.block, *shared_bytes = last.shared_bytes, *stream = last.stream, 0;
}
int __cudaGetKernel(const void** kernel, const void* function) { return *kernel = function, 0; }
int __cudaLaunchKernel(const void*, Dim3, Dim3, void**, size_t, void* stream) { return launch_kernel(stream); }
int cudaLaunchKernel(const void*, Dim3, Dim3, void**, size_t, void* stream) { return launch_kernel(stream); }
int cudaLaunchKernelExC(const cudaLaunchConfig_t* configuration) { return launch_kernel(configuration->stream); }
int cudaFuncSetAttribute() { return 0; }
}
