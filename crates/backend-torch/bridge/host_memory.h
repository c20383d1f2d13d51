// The allocator of tensors in host memory: torch's own, with each block reported so that a run's memory has a limit.
#pragma once

#include <c10/core/CPUAllocator.h>
#include <c10/core/alignment.h>
#include <c10/core/impl/alloc_cpu.h>

#include <new>

#include "bridge.h"
#include "guarded.h"

class HookedCpuAllocator final : public c10::Allocator {
 public:
  static void install(NereidAllocationHooks watcher) {
    watcher_ = watcher;
    c10::SetCPUAllocator(new HookedCpuAllocator);
  }

#if NEREID_TORCH_SINCE(2, 3)
  c10::DataPtr allocate(size_t bytes) override { return make(bytes); }
  void copy_data(void* to, const void* from, size_t bytes) const override { default_copy_data(to, from, bytes); }
#else
  c10::DataPtr allocate(size_t bytes) const override { return make(bytes); }
#endif
  c10::DeleterFnPtr raw_deleter() const override { return release; }

 private:
  // A block starts with its size, and its data follows at torch's alignment.
  static constexpr size_t kHeaderBytes = c10::gAlignment;
  static inline NereidAllocationHooks watcher_;

  static c10::DataPtr make(size_t bytes) {
    if (bytes == 0) return {nullptr, nullptr, release, c10::Device(c10::kCPU)};
    void* block = nullptr;
    guarded([&] { block = c10::alloc_cpu(kHeaderBytes + bytes); });
    if (!watcher_.admit(block, bytes)) {
      c10::free_cpu(block);
      throw std::bad_alloc();
    }
    *static_cast<size_t*>(block) = bytes;
    void* data = static_cast<char*>(block) + kHeaderBytes;
    return {data, data, release, c10::Device(c10::kCPU)};
  }

  static void release(void* data) {
    if (!data) return;
    void* block = static_cast<char*>(data) - kHeaderBytes;
    watcher_.release(block, *static_cast<size_t*>(block));
    c10::free_cpu(block);
  }
};
