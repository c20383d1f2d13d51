// The lock, the counters and the GPUs' contexts.

#include "device.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>

namespace simulated {
namespace {

// The layout of $SIMULATED_GPU_COUNTERS, which ../simulated-gpu.ts reads too.
struct Counter {
  char name[56];
  std::atomic<int64_t> value;
};

constexpr size_t kMaxCounters = 64;

Counter* map_file(const char* path) {
  constexpr size_t kBytes = kMaxCounters * sizeof(Counter);
  const int file = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
  if (file < 0 || ftruncate(file, kBytes) != 0) std::abort();
  void* counters = mmap(nullptr, kBytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  close(file);
  return static_cast<Counter*>(counters);
}

Counter* make_counters() {
  const char* path = std::getenv("SIMULATED_GPU_COUNTERS");
  Counter* counters = path ? map_file(path) : new Counter[kMaxCounters]();
  const char* names[] = {"device_bytes", "pinned_bytes", "events", "graphs", "streams", "open_captures",
                         "allocations", "refused_allocations", "frees", "copies_in", "copies_out",
                         "pageable_copies", "kernels", "graph_launches", "invalidated_captures", "cudnn_plans",
                         "misuses", "memory_limit", "hold_kernels", "hold_copies_out", "hold_captures", "ignore_waits"};
  Counter* next = counters;
  for (const char* name : names) std::memcpy(next++->name, name, std::strlen(name));
  return counters;
}

}  // namespace

const char* describe(int error) {
  switch (error) {
    case 0: return "no error";
    case kInvalidValue: return "invalid argument";
    case kOutOfMemory: return "out of memory";
    case kNotReady: return "device not ready";
    case kIllegalAddress: return "an illegal memory access was encountered";
    case kNotSupported: return "operation not supported";
    case kCaptureUnsupported: return "operation not permitted when stream is capturing";
    case kCaptureInvalidated: return "operation failed due to a previous error during capture";
    default: return "the simulated GPU refused the call";
  }
}

// Nothing here is ever destroyed, since streams and the runtimes' own destructors run during the exit.
std::recursive_mutex& lock() {
  static auto* mutex = new std::recursive_mutex;
  return *mutex;
}

std::atomic<int64_t>& counter(const char* name) {
  static Counter* const counters = make_counters();
  for (Counter* next = counters; next->name[0]; ++next) {
    if (std::strcmp(next->name, name) == 0) return next->value;
  }
  std::fprintf(stderr, "simulated GPU: there is no counter %s\n", name);
  std::abort();
}

int64_t setting(const char* variable, int64_t otherwise) {
  const char* text = std::getenv(variable);
  return text ? std::atoll(text) : otherwise;
}

void report(const std::string& mistake) {
  ++counter("misuses");
  std::fprintf(stderr, "simulated GPU: %s\n", mistake.c_str());
}

void misuse(Error error, const std::string& mistake) {
  report(mistake);
  throw error;
}

void wait_while_set(const char* name) {
  while (counter(name) > 0) {
    lock().unlock();
    usleep(200);
    lock().lock();
  }
}

Context& gpu(int ordinal) {
  static Context contexts[kGpuCount] = {{0}, {1}};
  if (ordinal < 0 || ordinal >= kGpuCount) throw kInvalidDevice;
  return contexts[ordinal];
}

Context*& current_or_null() {
  thread_local Context* context = nullptr;
  return context;
}

Context& current() {
  Context* context = current_or_null();
  if (!context) misuse(kInvalidContext, "a call was made with no current context");
  if (context->sticky_error) throw static_cast<Error>(context->sticky_error);
  return *context;
}

// By CUdevice_attribute. GPU 0 has compute capability 9.0, and GPU 1 has 7.5.
int attribute(int ordinal, int which) {
  const bool is_first = gpu(ordinal).ordinal == 0;
  switch (which) {
    case 1: return 1024;    // Threads in a block.
    case 8: return 49152;   // Shared memory of a block.
    case 10: return 32;     // Threads in a warp.
    case 16: return 132;    // Multiprocessors.
    case 39: return 2048;   // Threads on a multiprocessor.
    case 41: return 1;      // Unified addressing.
    case 75: return is_first ? 9 : 7;
    case 76: return is_first ? 0 : 5;
    default: return 0;
  }
}

size_t total_bytes() {
  const int64_t limit = counter("memory_limit");
  return limit > 0 ? limit : setting("SIMULATED_GPU_MEMORY", 1 << 30);
}

}  // namespace simulated
