// Device and pinned memory. Addresses come from one inaccessible reservation and are never used twice, so the host
// cannot read device memory, and a freed address stays poisoned for good.

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <map>
#include <memory>

#include "device.h"

namespace simulated {
namespace {

constexpr size_t kReserved = size_t{1} << 42;
constexpr size_t kPage = 4096;
// As floats these are NaNs, so they spread through whatever reads them.
constexpr int kUnwritten = 0xff;
constexpr int kFreed = 0xfe;

struct Allocation {
  Memory memory;
  Context* owner;
  size_t size;
  // Where the bytes are. For pinned memory, that is its own address.
  char* bytes;
  // Another process's, which this one does not account for.
  bool is_foreign = false;
};

struct AddressSpace {
  const uintptr_t start =
      reinterpret_cast<uintptr_t>(mmap(nullptr, kReserved, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
  uintptr_t next = start;
  std::map<uintptr_t, Allocation> live;

  // An unused page follows each range.
  char* take(size_t bytes) {
    const uintptr_t address = next;
    next += (bytes / kPage + 2) * kPage;
    return reinterpret_cast<char*>(address);
  }

  bool holds(const void* address) const { return reinterpret_cast<uintptr_t>(address) - start < kReserved; }

  std::pair<const uintptr_t, Allocation>* find(const void* address, size_t bytes) {
    const auto at = reinterpret_cast<uintptr_t>(address);
    auto found = live.upper_bound(at);
    if (found == live.begin()) return nullptr;
    const size_t offset = at - (--found)->first;
    return offset < found->second.size && bytes <= found->second.size - offset ? &*found : nullptr;
  }
};

AddressSpace& space() {
  static auto* space = new AddressSpace;
  return *space;
}

char* map(void* address, size_t bytes, int protection) {
  const int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | (address ? MAP_FIXED : 0);
  return static_cast<char*>(mmap(address, bytes, protection, flags, -1, 0));
}

char* map_file(int file, size_t bytes) {
  return static_cast<char*>(mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0));
}

void account(const Allocation& allocation, int64_t sign) {
  if (allocation.is_foreign) return;
  const int64_t bytes = sign * static_cast<int64_t>(allocation.size);
  counter(allocation.memory == Memory::kDevice ? "device_bytes" : "pinned_bytes") += bytes;
  if (allocation.memory == Memory::kDevice) allocation.owner->used_bytes += bytes;
}

Memory check_range(const void* address, size_t bytes) {
  if (!space().holds(address)) return Memory::kPageable;
  auto* found = space().find(address, bytes);
  if (!found) misuse(kInvalidValue, std::to_string(bytes) + " bytes to be copied or set are not within a live allocation");
  return found->second.memory;
}

}  // namespace

void* allocate(Memory memory, size_t bytes) {
  Context& context = current();
  refuse_during_capture();
  if (bytes == 0) misuse(kInvalidValue, "an allocation has no size");
  if (memory == Memory::kDevice && bytes > total_bytes() - std::min(total_bytes(), context.used_bytes)) {
    ++counter("refused_allocations");
    throw kOutOfMemory;
  }
  char* address = space().take(bytes);
  const Allocation allocation{memory, &context, bytes,
                              map(memory == Memory::kPinned ? address : nullptr, bytes, PROT_READ | PROT_WRITE)};
  // Filling a pool through small pages would take most of a server's start.
  madvise(allocation.bytes, bytes, MADV_HUGEPAGE);
  std::memset(allocation.bytes, kUnwritten, bytes);
  space().live.emplace(reinterpret_cast<uintptr_t>(address), allocation);
  account(allocation, 1);
  ++counter("allocations");
  return address;
}

void release(Memory memory, void* address) {
  auto found = space().live.find(reinterpret_cast<uintptr_t>(address));
  if (found == space().live.end() || found->second.memory != memory) {
    misuse(kInvalidValue, "what is freed is not a live allocation of that kind");
  }
  const Allocation& allocation = found->second;
  if (memory == Memory::kPinned) map(address, allocation.size, PROT_NONE);
  else munmap(allocation.bytes, allocation.size);
  account(allocation, -1);
  ++counter("frees");
  space().live.erase(found);
}

Location locate(const void* address) {
  auto* found = space().find(address, 0);
  if (!found) return {Memory::kPageable, nullptr, 0, 0};
  return {found->second.memory, found->second.owner, found->first, found->second.size};
}

void* access(Context& context, const void* address, size_t bytes) {
  if (auto* found = space().find(address, bytes)) {
    return found->second.bytes + (reinterpret_cast<uintptr_t>(address) - found->first);
  }
  report("queued work used " + std::to_string(bytes) + " bytes that are freed or out of bounds");
  context.sticky_error = kIllegalAddress;
  return nullptr;
}

// With pageable memory this does what CUDA's "API synchronization behavior" allows: a source is read at once, and a
// destination is waited for.
void copy(Stream& stream, void* to, const void* from, size_t bytes) {
  if (bytes == 0) return;
  const Memory target = check_range(to, bytes), source = check_range(from, bytes);
  const bool is_in = target == Memory::kDevice && source != Memory::kDevice;
  const bool is_out = source == Memory::kDevice && target != Memory::kDevice;
  const bool is_captured = capture_status(stream) != 0;
  std::shared_ptr<std::string> staged;
  if (source == Memory::kPageable && !is_captured) staged = std::make_shared<std::string>(static_cast<const char*>(from), bytes);
  auto run = [=, context = &current()] {
    const void* read = staged ? staged->data() : source == Memory::kPageable ? from : access(*context, from, bytes);
    void* written = target == Memory::kPageable ? to : access(*context, to, bytes);
    if (written) read ? std::memmove(written, read, bytes) : std::memset(written, kFreed, bytes);
    if (is_in || is_out) ++counter(is_in ? "copies_in" : "copies_out");
    if (source == Memory::kPageable || target == Memory::kPageable) ++counter("pageable_copies");
  };
  enqueue(stream, {run, is_out ? "hold_copies_out" : nullptr});
  if (target == Memory::kPageable && !is_captured) drain(stream);
}

void fill(Stream& stream, void* to, int byte, size_t bytes) {
  if (bytes == 0) return;
  if (check_range(to, bytes) == Memory::kPageable) misuse(kInvalidValue, "pageable memory is to be set");
  auto run = [=, context = &current()] {
    if (void* written = access(*context, to, bytes)) std::memset(written, byte, bytes);
  };
  enqueue(stream, {run});
}

std::string share(void* address) {
  auto found = space().live.find(reinterpret_cast<uintptr_t>(address));
  if (found == space().live.end()) misuse(kInvalidValue, "what is shared is not a live allocation");
  Allocation& allocation = found->second;
  const int file = memfd_create("shared", MFD_CLOEXEC);
  if (write(file, allocation.bytes, allocation.size) < 0) throw kOutOfMemory;
  munmap(allocation.bytes, allocation.size);
  allocation.bytes = map_file(file, allocation.size);
  return "/proc/" + std::to_string(getpid()) + "/fd/" + std::to_string(file);
}

void* open_shared(const char* path) {
  Context& context = current();
  const int file = open(path, O_RDWR | O_CLOEXEC);
  if (file < 0) throw kInvalidValue;
  const size_t bytes = lseek(file, 0, SEEK_END);
  char* address = space().take(bytes);
  space().live.emplace(reinterpret_cast<uintptr_t>(address),
                       Allocation{Memory::kDevice, &context, bytes, map_file(file, bytes), true});
  close(file);
  return address;
}

}  // namespace simulated
