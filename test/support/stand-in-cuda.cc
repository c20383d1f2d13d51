// A stand-in for libcuda with two GPUs, whose memory is the host's and whose work is done at once.
// It shows that flags, configs and calls are wired up. It is no evidence about a real driver.

#include <cstdlib>
#include <cstring>

static thread_local void* current;
static int needs_context() { return current ? 0 : 201; }
static int create(void** handle, size_t bytes) { return *handle = std::aligned_alloc(256, (bytes + 255) / 256 * 256), needs_context(); }
static int destroy(void* handle) { return std::free(handle), needs_context(); }

extern "C" {
int cuInit(unsigned) { return 0; }
int cuGetErrorString(int, const char** text) { return *text = "no current context", 0; }
int cuDeviceGetCount(int* count) { return *count = 2, 0; }
int cuDeviceGet(int* device, int ordinal) { return *device = ordinal, 0; }
int cuDeviceGetName(char* name, int length, int) { return std::strncpy(name, "Stand-in", length), 0; }
// Attributes 75 and 76 are the compute capability: 9.0 and 7.5.
int cuDeviceGetAttribute(int* value, int which, int device) { return *value = which == 75 ? 9 - 2 * device : 5 * device, 0; }
int cuDeviceTotalMem_v2(size_t* bytes, int) { return *bytes = 1 << 30, 0; }
int cuDevicePrimaryCtxRetain(void** context, int) { return *context = context, 0; }
int cuCtxSetCurrent(void* context) { return current = context, 0; }
int cuMemHostAlloc(void** memory, size_t bytes, unsigned) { return create(memory, bytes); }
int cuMemAlloc_v2(void** memory, size_t bytes) { return create(memory, bytes); }
int cuStreamCreate(void** stream, unsigned) { return create(stream, 1); }
int cuEventCreate(void** event, unsigned) { return create(event, 1); }
int cuMemFreeHost(void* memory) { return destroy(memory); }
int cuMemFree_v2(void* memory) { return destroy(memory); }
int cuStreamDestroy_v2(void* stream) { return destroy(stream); }
int cuEventDestroy_v2(void* event) { return destroy(event); }
int cuStreamSynchronize(void*) { return needs_context(); }
int cuStreamWaitEvent(void*, void*, unsigned) { return needs_context(); }
int cuEventRecord(void*, void*) { return needs_context(); }
int cuEventSynchronize(void*) { return needs_context(); }
int cuEventElapsedTime(float* milliseconds, void*, void*) { return *milliseconds = 0, needs_context(); }
int cuMemcpyAsync(void* to, const void* from, size_t bytes, void*) { return std::memcpy(to, from, bytes), needs_context(); }
}
