// While Nereid captures a CUDA graph, torch must allocate from a pool that nothing else will use. This is the one
// file that needs CUDA's headers; without them, models run without graphs.

#include "bridge.h"

#ifdef NEREID_CUDA_HEADERS

#include <ATen/cuda/CUDAGraph.h>
#include <c10/cuda/CUDACachingAllocator.h>

#include "guarded.h"

struct NereidGraphPool {
  c10::DeviceIndex device;
  decltype(at::cuda::graph_pool_handle()) id;
  // Each `enter` takes a reference to the pool.
  int references = 0;
};

namespace {

// Later releases are told of a capture apart from its pool.
template <typename Allocator>
void mark_capture(Allocator* allocator, c10::DeviceIndex device, bool begins) {
  if constexpr (requires { allocator->markCaptureBegin(device); }) {
    begins ? allocator->markCaptureBegin(device) : allocator->markCaptureEnd(device);
  }
}

const char* enter(NereidGraphPool* pool, void* stream) {
  return guarded([&] {
    auto* allocator = c10::cuda::CUDACachingAllocator::get();
    allocator->beginAllocateToPool(pool->device, pool->id, [stream](cudaStream_t other) { return other == stream; });
    ++pool->references;
    mark_capture(allocator, pool->device, true);
  });
}

const char* leave(NereidGraphPool* pool) {
  return guarded([&] {
    auto* allocator = c10::cuda::CUDACachingAllocator::get();
    mark_capture(allocator, pool->device, false);
    allocator->endAllocateToPool(pool->device, pool->id);
  });
}

void free_pool(NereidGraphPool* pool) {
  guarded([&] {
    while (pool->references-- > 0) c10::cuda::CUDACachingAllocator::get()->releasePool(pool->device, pool->id);
  });
  delete pool;
}

}  // namespace

const NereidGraphMemoryApi* nereid_graph_memory() {
  static const NereidGraphMemoryApi api = {
      .create = [](int32_t device) { return new NereidGraphPool{static_cast<c10::DeviceIndex>(device), at::cuda::graph_pool_handle()}; },
      .enter = enter,
      .leave = leave,
      .free = free_pool,
  };
  return &api;
}

#else

const NereidGraphMemoryApi* nereid_graph_memory() { return nullptr; }

#endif
