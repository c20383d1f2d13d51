// Streams, events and graphs. Each stream is a thread that runs its work in order, after seeded random delays.
// The rules of a capture are those of "Stream Capture" in the CUDA Programming Guide.

#include <unistd.h>

#include <chrono>
#include <condition_variable>
#include <deque>
#include <memory>
#include <random>
#include <set>
#include <thread>
#include <utility>

#include "device.h"

namespace simulated {

using Clock = std::chrono::steady_clock;

struct Capture {
  unsigned long long id;
  CaptureMode mode;
  std::thread::id thread;
  Stream* origin;
  bool is_invalidated = false;
  std::vector<Work> work;
  // Streams that joined through an event, and whose latest work the origin has not waited for.
  std::set<Stream*> unjoined;
};

// Never freed, since an event may outlive its stream.
struct Stream {
  Context* owner;
  bool is_blocking;
  bool is_destroyed = false;
  std::deque<Work> waiting;
  uint64_t queued = 0, done = 0;
  std::condition_variable_any has_work, has_progressed;
  std::shared_ptr<Capture> capture;
};

struct Event {
  Context* owner;
  bool has_timing;
  // It has happened once `stream` has done that many pieces of work.
  Stream* stream = nullptr;
  uint64_t position = 0;
  std::shared_ptr<Clock::time_point> time;
  // Set if it was last recorded in a capture.
  std::shared_ptr<Capture> capture;
};

struct Graph {
  Context* owner;
  std::vector<Work> work;
};

namespace {

constexpr int kMaxDelayMicroseconds = 300;

template <typename Handle>
std::set<Handle*>& live() {
  static auto* handles = new std::set<Handle*>;
  return *handles;
}

template <typename Handle>
Handle* add(Handle* handle, const char* count) {
  ++counter(count);
  return *live<Handle>().insert(handle).first;
}

template <typename Handle>
void remove(Handle& handle, const char* count) {
  --counter(count);
  live<Handle>().erase(&handle);
}

template <typename Handle>
Handle& check_live(void* handle, const char* kind) {
  if (!live<Handle>().contains(static_cast<Handle*>(handle))) misuse(kInvalidHandle, std::string(kind) + " is not live");
  return *static_cast<Handle*>(handle);
}

template <typename Handle>
Handle& check_owned(void* handle, const char* kind) {
  Handle& found = check_live<Handle>(handle, kind);
  if (found.owner != &current()) misuse(kInvalidHandle, std::string(kind) + " belongs to another context than the current one");
  return found;
}

void run_stream(Stream* stream, unsigned seed) {
  std::mt19937 random(seed);
  current_or_null() = stream->owner;
  std::unique_lock held(lock());
  for (;;) {
    stream->has_work.wait(held, [&] { return !stream->waiting.empty() || stream->is_destroyed; });
    if (stream->waiting.empty()) return;
    if (random() % 2) {
      held.unlock();
      usleep(random() % kMaxDelayMicroseconds);
      held.lock();
    }
    Work work = std::move(stream->waiting.front());
    stream->waiting.pop_front();
    if (work.hold) wait_while_set(work.hold);
    if (!stream->owner->sticky_error) work.run();
    work = {};
    ++stream->done;
    stream->has_progressed.notify_all();
  }
}

void wait_for(Stream& stream, uint64_t position) {
  stream.has_progressed.wait(lock(), [&] { return stream.done >= position; });
}

void push(Stream& stream, Work work) {
  stream.waiting.push_back(std::move(work));
  ++stream.queued;
  stream.has_work.notify_one();
}

void push_wait(Stream& stream, Stream& other, uint64_t position) {
  if (other.done < position) push(stream, {[&other, position] { wait_for(other, position); }});
}

[[noreturn]] void invalidate(Capture& capture, Error error) {
  if (!std::exchange(capture.is_invalidated, true)) ++counter("invalidated_captures");
  throw error;
}

// The default stream and the blocking ones wait for each other.
void order_with_default_stream(Stream& stream) {
  Stream* legacy = stream.owner->legacy_stream;
  if (!stream.is_blocking || !legacy) return;
  if (&stream != legacy) return push_wait(stream, *legacy, legacy->queued);
  for (Stream* other : live<Stream>()) {
    if (other == legacy || other->owner != stream.owner || !other->is_blocking) continue;
    if (other->capture) invalidate(*other->capture, kCaptureImplicit);
    push_wait(stream, *other, other->queued);
  }
}

Capture& valid_capture(Stream& stream) {
  if (stream.capture->is_invalidated) throw kCaptureInvalidated;
  return *stream.capture;
}

void check_observable(Stream& stream) {
  if (stream.capture) invalidate(*stream.capture, kCaptureUnsupported);
  refuse_during_capture();
}

void check_observable(Event& event) {
  if (event.capture) invalidate(*event.capture, kCapturedEvent);
  refuse_during_capture();
}

bool has_happened(const Event& event) { return !event.stream || event.stream->done >= event.position; }

}  // namespace

Stream* create_stream(bool is_blocking) {
  static unsigned seed = setting("SIMULATED_GPU_SEED", 1) * 1000;
  Stream* stream = add(new Stream{&current(), is_blocking}, "streams");
  std::thread(run_stream, stream, seed++).detach();
  return stream;
}

void destroy(Stream& stream) {
  remove(stream, "streams");
  stream.is_destroyed = true;
  stream.has_work.notify_one();
}

Stream& stream_of(void* handle) {
  if (reinterpret_cast<uintptr_t>(handle) > 2) return check_owned<Stream>(handle, "a stream");
  Stream*& legacy = current().legacy_stream;
  if (!legacy) legacy = create_stream(true);
  return *legacy;
}

void enqueue(Stream& stream, Work work) {
  if (!stream.capture) return order_with_default_stream(stream), push(stream, std::move(work));
  Capture& capture = valid_capture(stream);
  capture.work.push_back(std::move(work));
  if (&stream != capture.origin) capture.unjoined.insert(&stream);
}

void drain(Stream& stream) {
  wait_for(stream, stream.queued);
  current();
}

void drain_context() {
  std::vector<std::pair<Stream*, uint64_t>> ends;
  for (Stream* stream : live<Stream>()) {
    if (stream->owner == &current()) ends.emplace_back(stream, stream->queued);
  }
  for (auto [stream, position] : ends) wait_for(*stream, position);
  current();
}

void synchronize(Stream& stream) {
  check_observable(stream);
  order_with_default_stream(stream);
  drain(stream);
}

// Whatever the mode of the capture, and whichever thread began it.
void synchronize_context() {
  for (Stream* stream : live<Stream>()) {
    if (stream->owner == &current() && stream->capture) invalidate(*stream->capture, kCaptureUnsupported);
  }
  drain_context();
}

void query(Stream& stream) {
  check_observable(stream);
  if (stream.done < stream.queued) throw kNotReady;
}

Event* create_event(bool has_timing) { return add(new Event{&current(), has_timing}, "events"); }

void destroy(Event& event) {
  remove(event, "events");
  delete &event;
}

Event& event_of(void* handle) { return check_live<Event>(handle, "an event"); }

Context& owner_of(Event& event) { return *event.owner; }

void record(Event& event, Stream& stream) {
  if (event.owner != stream.owner) misuse(kInvalidHandle, "an event is recorded on another context's stream");
  if (stream.capture) {
    valid_capture(stream);
  } else {
    event.time = std::make_shared<Clock::time_point>();
    enqueue(stream, {[time = event.time] { *time = Clock::now(); }});
    event.position = stream.queued;
  }
  event.stream = &stream;
  event.capture = stream.capture;
}

void wait(Stream& stream, Event& event) {
  if (!event.stream) return;
  if (!event.capture) {
    if (stream.capture) invalidate(*stream.capture, kCaptureIsolation);
    if (counter("ignore_waits") == 0) push_wait(stream, *event.stream, event.position);
    return;
  }
  if (event.stream->capture != event.capture) misuse(kInvalidValue, "a stream waits for an event of a finished capture");
  if (stream.capture && stream.capture != event.capture) invalidate(*stream.capture, kCaptureMerge);
  if (!stream.capture) event.capture->unjoined.insert(&stream);
  stream.capture = event.capture;
  if (&stream == stream.capture->origin) stream.capture->unjoined.erase(event.stream);
}

void synchronize(Event& event) {
  check_observable(event);
  if (event.stream) wait_for(*event.stream, event.position);
  current();
}

void query(Event& event) {
  check_observable(event);
  if (!has_happened(event)) throw kNotReady;
}

float elapsed_milliseconds(Event& from, Event& to) {
  if (!from.time || !to.time || !from.has_timing || !to.has_timing) misuse(kInvalidHandle, "an event has no time");
  if (!has_happened(from) || !has_happened(to)) throw kNotReady;
  return std::chrono::duration<float, std::milli>(*to.time - *from.time).count();
}

void begin_capture(Stream& stream, CaptureMode mode) {
  static unsigned long long count = 0;
  if (&stream == stream.owner->legacy_stream) misuse(kCaptureUnsupported, "the default stream is to be captured");
  if (stream.capture) misuse(kIllegalState, "a stream is captured twice");
  stream.capture = std::make_shared<Capture>(Capture{++count, mode, std::this_thread::get_id(), &stream});
  ++counter("open_captures");
}

Graph* end_capture(Stream& stream) {
  const auto capture = stream.capture;
  if (!capture || capture->origin != &stream) misuse(kIllegalState, "a capture is ended on a stream that did not begin it");
  if (capture->mode != kRelaxed && capture->thread != std::this_thread::get_id()) {
    misuse(kCaptureWrongThread, "a capture is ended by another thread than began it");
  }
  wait_while_set("hold_captures");
  for (Stream* member : live<Stream>()) {
    if (member->capture == capture) member->capture = nullptr;
  }
  --counter("open_captures");
  if (capture->is_invalidated) throw kCaptureInvalidated;
  if (!capture->unjoined.empty()) throw kCaptureUnjoined;
  return add(new Graph{stream.owner, std::move(capture->work)}, "graphs");
}

int capture_status(Stream& stream, unsigned long long* id) {
  if (!stream.capture) return 0;
  if (id) *id = stream.capture->id;
  return stream.capture->is_invalidated ? 2 : 1;
}

CaptureMode& thread_capture_mode() {
  thread_local CaptureMode mode = kGlobal;
  return mode;
}

void refuse_during_capture() {
  if (thread_capture_mode() == kRelaxed) return;
  for (Stream* stream : live<Stream>()) {
    Capture* capture = stream->capture.get();
    if (!capture || capture->mode == kRelaxed) continue;
    const bool is_own = capture->thread == std::this_thread::get_id();
    if (is_own || (capture->mode == kGlobal && thread_capture_mode() == kGlobal)) invalidate(*capture, kCaptureUnsupported);
  }
}

Graph& graph_of(void* handle) { return check_owned<Graph>(handle, "a graph"); }

Graph* instantiate(Graph& graph) { return add(new Graph(graph), "graphs"); }

void launch(Graph& graph, Stream& stream) {
  if (stream.capture) invalidate(*stream.capture, kCaptureUnsupported);
  for (const Work& work : graph.work) enqueue(stream, work);
  ++counter("graph_launches");
}

void destroy(Graph& graph) {
  remove(graph, "graphs");
  delete &graph;
}

}  // namespace simulated
