// The simulated GPU's core, which driver.cc, runtime.cc and nvml.cc present as NVIDIA's three libraries.
// README.md says what it checks. Every function here needs `lock()` held, and throws an `Error`.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <mutex>
#include <string>
#include <vector>

namespace simulated {

// The driver and the runtime give these the same numbers.
enum Error {
  kInvalidValue = 1,
  kOutOfMemory = 2,
  kInvalidDevice = 101,
  kInvalidContext = 201,
  kInvalidHandle = 400,
  kIllegalState = 401,
  kNotReady = 600,
  kIllegalAddress = 700,
  kNotSupported = 801,
  kCaptureUnsupported = 900,
  kCaptureInvalidated = 901,
  kCaptureMerge = 902,
  kCaptureUnjoined = 904,
  kCaptureIsolation = 905,
  kCaptureImplicit = 906,
  kCapturedEvent = 907,
  kCaptureWrongThread = 908,
};

const char* describe(int error);
std::recursive_mutex& lock();

// The body of an entry point. It gives CUDA's status.
template <typename Body>
int entry(Body body) {
  std::lock_guard held(lock());
  try {
    return body(), 0;
  } catch (Error error) {
    return error;
  }
}

// A number that tests read or set, by name.
std::atomic<int64_t>& counter(const char* name);
int64_t setting(const char* variable, int64_t otherwise);
// Counts and prints a mistake of the caller's, since callers often drop the status.
void report(const std::string& mistake);
[[noreturn]] void misuse(Error error, const std::string& mistake);
// Waits, without the lock, for as long as a test keeps that counter above zero.
void wait_while_set(const char* name);

// Contexts: device.cc

constexpr int kGpuCount = 2;
constexpr int kCudaVersion = 13000;

struct Stream;

// A GPU's primary context.
struct Context {
  int ordinal;
  bool is_active = false;
  int sticky_error = 0;
  size_t used_bytes = 0;
  Stream* legacy_stream = nullptr;
};

Context& gpu(int ordinal);
Context*& current_or_null();
// The calling thread's context. It throws that context's sticky error.
Context& current();
int attribute(int ordinal, int which);
size_t total_bytes();

// Memory: memory.cc

enum class Memory { kPageable, kPinned, kDevice };

struct Location {
  Memory memory;
  Context* owner;
  uintptr_t base;
  size_t size;
};

void* allocate(Memory memory, size_t bytes);
void release(Memory memory, void* address);
Location locate(const void* address);
// The host memory behind a range. Outside a live allocation it is null, and the context gets a sticky error.
void* access(Context& context, const void* address, size_t bytes);
void copy(Stream& stream, void* to, const void* from, size_t bytes);
void fill(Stream& stream, void* to, int byte, size_t bytes);
// An IPC handle is the path of a file that holds the allocation.
std::string share(void* address);
void* open_shared(const char* path);

// Streams, events and graphs: streams.cc

enum CaptureMode { kGlobal, kThreadLocal, kRelaxed };

struct Event;
struct Graph;

struct Work {
  std::function<void()> run;
  // The counter that holds this work back while a test sets it, if any.
  const char* hold = nullptr;
};

Stream* create_stream(bool is_blocking);
void destroy(Stream& stream);
// Null, 1 and 2 are the default stream. The stream must be the current context's.
Stream& stream_of(void* handle);
void enqueue(Stream& stream, Work work);
// Waits for what has been queued, as a synchronous copy does.
void drain(Stream& stream);
void drain_context();
void synchronize(Stream& stream);
void synchronize_context();
void query(Stream& stream);

Event* create_event(bool has_timing);
void destroy(Event& event);
Event& event_of(void* handle);
Context& owner_of(Event& event);
void record(Event& event, Stream& stream);
void wait(Stream& stream, Event& event);
void synchronize(Event& event);
void query(Event& event);
float elapsed_milliseconds(Event& from, Event& to);

void begin_capture(Stream& stream, CaptureMode mode);
Graph* end_capture(Stream& stream);
// As CUstreamCaptureStatus: 0 for none, 1 for active and 2 for invalidated.
int capture_status(Stream& stream, unsigned long long* id = nullptr);
CaptureMode& thread_capture_mode();
// For the calls that CUDA forbids to a thread during a capture, such as allocating. It invalidates that capture.
void refuse_during_capture();
// The graph must be the current context's.
Graph& graph_of(void* handle);
Graph* instantiate(Graph& graph);
void launch(Graph& graph, Stream& stream);
void destroy(Graph& graph);

}  // namespace simulated
