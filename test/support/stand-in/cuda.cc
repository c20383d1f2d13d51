// A stand-in for libcuda with two GPUs, whose memory is the host's and whose work is done at once, or captured.
// It shows that flags, configs and calls are wired up. It is no evidence about a real driver.

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <vector>

using Graph = std::vector<std::function<void()>>;

struct Stream {
  Graph* capture = nullptr;
  bool spoilt = false;
};

enum { INVALID_VALUE = 1, OUT_OF_MEMORY = 2, NO_CONTEXT = 201, CAPTURE_UNSUPPORTED = 900, CAPTURE_INVALIDATED = 901 };
static const size_t MEMORY = 1 << 30;

// One more than the ordinal.
static thread_local long current;
static std::atomic<int> fatal;

static int status() { return current ? fatal.load() : NO_CONTEXT; }

static int allocate(void** memory, size_t bytes) {
  if (bytes > MEMORY) return OUT_OF_MEMORY;
  *memory = std::aligned_alloc(256, (bytes + 255) / 256 * 256);
  return status();
}

static int release(void* memory) { return std::free(memory), status(); }

extern "C" {

// These three are for the stand-in for TensorRT.
int standInLaunch(Stream* stream, std::function<void()> work) {
  stream->capture ? stream->capture->push_back(work) : work();
  return status();
}
void standInBreak(int error) { fatal = error; }

int cuDriverGetVersion(int* version) { return *version = 12040, 0; }
int standInCurrentGpu() { return current - 1; }

int cuInit(unsigned) { return 0; }
int cuGetErrorString(int error, const char** text) {
  return *text = error == OUT_OF_MEMORY ? "out of memory" : error == 700 ? "an illegal memory access" : "an error", 0;
}
int cuDeviceGetCount(int* count) { return *count = 2, 0; }
int cuDeviceGet(int* device, int ordinal) { return *device = ordinal, 0; }
int cuDeviceGetName(char* name, int length, int) { return std::strncpy(name, "Stand-in", length), 0; }
int cuDeviceGetUuid(char* uuid, int device) { return std::memset(uuid, 0xa0 + device, 16), 0; }
// Attributes 75 and 76 are the compute capability: 9.0 and 7.5.
int cuDeviceGetAttribute(int* value, int which, int device) { return *value = which == 75 ? 9 - 2 * device : 5 * device, 0; }
int cuDeviceTotalMem_v2(size_t* bytes, int) { return *bytes = MEMORY, 0; }
int cuDevicePrimaryCtxRetain(long* context, int device) { return *context = device + 1, 0; }
int cuCtxGetCurrent(long* context) { return *context = current, 0; }
int cuCtxSetCurrent(long context) { return current = context, 0; }

int cuMemGetInfo_v2(size_t* free, size_t* total) { return *free = *total = MEMORY, status(); }
int cuMemHostAlloc(void** memory, size_t bytes, unsigned) { return allocate(memory, bytes); }
int cuMemAlloc_v2(void** memory, size_t bytes) { return allocate(memory, bytes); }
int cuMemFreeHost(void* memory) { return release(memory); }
int cuMemFree_v2(void* memory) { return release(memory); }
int cuMemcpyAsync(void* to, const void* from, size_t bytes, Stream* stream) {
  return standInLaunch(stream, [=] { std::memcpy(to, from, bytes); });
}

// An IPC handle is the name of a POSIX shared memory object, which stands for the other process's allocation.
struct IpcHandle {
  char name[64];
};
static thread_local size_t opened;
int cuIpcOpenMemHandle_v2(void** memory, IpcHandle handle, unsigned) {
  int object = shm_open(handle.name, O_RDWR, 0);
  if (object < 0) return INVALID_VALUE;
  opened = lseek(object, 0, SEEK_END);
  *memory = mmap(nullptr, opened, PROT_READ | PROT_WRITE, MAP_SHARED, object, 0);
  return close(object), status();
}
int cuMemGetAddressRange_v2(void**, size_t* bytes, void*) { return *bytes = opened, status(); }
int cuIpcCloseMemHandle(void*) { return status(); }

int cuStreamCreate(Stream** stream, unsigned) { return *stream = new Stream, status(); }
int cuStreamSynchronize(Stream* stream) { return stream->capture ? (stream->spoilt = true, CAPTURE_UNSUPPORTED) : status(); }
int cuStreamWaitEvent(void*, void*, unsigned) { return status(); }
int cuEventCreate(void** event, unsigned) { return allocate(event, 1); }
int cuEventDestroy_v2(void* event) { return release(event); }
int cuEventRecord(void*, void*) { return status(); }
int cuEventSynchronize(void*) { return status(); }
int cuEventElapsedTime(float* milliseconds, void*, void*) { return *milliseconds = 0, status(); }

int cuStreamBeginCapture_v2(Stream* stream, int) { return *stream = {new Graph, false}, status(); }
int cuStreamEndCapture(Stream* stream, Graph** graph) {
  *graph = stream->capture;
  stream->capture = nullptr;
  return stream->spoilt ? CAPTURE_INVALIDATED : status();
}
int cuGraphInstantiateWithFlags(Graph** executable, Graph* graph, unsigned long long) { return *executable = new Graph(*graph), status(); }
int cuGraphLaunch(Graph* graph, Stream*) {
  for (auto& work : *graph) work();
  return status();
}
int cuGraphDestroy(Graph* graph) { return delete graph, status(); }
int cuGraphExecDestroy(Graph* graph) { return delete graph, status(); }
}
