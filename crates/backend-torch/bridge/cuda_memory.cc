// torch's device memory: returning it to the driver, and the pools that it must allocate from while Nereid captures a
// CUDA graph. This is the one file that uses CUDA's headers; without them, models run without graphs.

#include <c10/core/Allocator.h>

#include <map>
#include <mutex>
#include <shared_mutex>

#include "bridge.h"
#include "guarded.h"

#ifdef NEREID_CUDA_HEADERS
#include <ATen/cuda/CUDAGraph.h>
#include <c10/cuda/CUDACachingAllocator.h>
#else
#include <ATen/DeviceAccelerator.h>
#endif

// torch keeps a cuBLAS workspace of up to 32 MiB for each pair of thread and stream. These are declared here, and weak,
// because their own header needs those of four of NVIDIA's libraries, and because releases differ.
struct CUstream_st;
#define NEREID_WEAK __attribute__((weak, visibility("default")))
namespace at::cuda {
NEREID_WEAK void clearCublasWorkspacesForStream(CUstream_st* stream);
#if NEREID_TORCH_SINCE(2, 11) && !NEREID_TORCH_SINCE(2, 12)
#define NEREID_WORKSPACE_MAPS
struct CublasWorkspaces {
  std::map<std::tuple<void*, void*>, c10::DataPtr> by_handle_and_stream;
  std::shared_mutex mutex;
};
NEREID_WEAK CublasWorkspaces& cublas_handle_stream_to_workspace();
NEREID_WEAK CublasWorkspaces& cublaslt_handle_stream_to_workspace();
#endif
}  // namespace at::cuda

void nereid_empty_cache() {
#ifdef NEREID_CUDA_HEADERS
  c10::cuda::CUDACachingAllocator::emptyCache();
#elif NEREID_TORCH_SINCE(2, 9)
  at::accelerator::emptyCache();
#else
  TORCH_WARN_ONCE("freeing cached GPU memory needs PyTorch 2.9 or later, or CUDA's headers; set CUDA_HOME to a toolkit");
#endif
}

void nereid_release_stream(void* stream) {
  guarded([&] {
    if (at::cuda::clearCublasWorkspacesForStream) {
      at::cuda::clearCublasWorkspacesForStream(static_cast<CUstream_st*>(stream));
    } else {
#ifdef NEREID_WORKSPACE_MAPS
      for (auto find : {at::cuda::cublas_handle_stream_to_workspace, at::cuda::cublaslt_handle_stream_to_workspace}) {
        std::unique_lock lock(find().mutex);
        std::erase_if(find().by_handle_and_stream, [&](const auto& entry) { return std::get<1>(entry.first) == stream; });
      }
#endif
    }
    nereid_empty_cache();
  });
}

#ifdef NEREID_CUDA_HEADERS

struct NereidCudaGraphPool {
  c10::DeviceIndex device;
  decltype(at::cuda::graph_pool_handle()) id;
  // Each `enter` takes a reference to the pool.
  int references = 0;
};

namespace {

// Later releases of torch must be told of a capture separately from its pool.
template <typename Allocator>
void mark_capture(Allocator* allocator, c10::DeviceIndex device, bool begins) {
  if constexpr (requires { allocator->markCaptureBegin(device); }) {
    begins ? allocator->markCaptureBegin(device) : allocator->markCaptureEnd(device);
  }
}

const char* enter(NereidCudaGraphPool* pool, void* stream) {
  return guarded([&] {
    auto* allocator = c10::cuda::CUDACachingAllocator::get();
    allocator->beginAllocateToPool(pool->device, pool->id, [stream](cudaStream_t other) { return other == stream; });
    ++pool->references;
    mark_capture(allocator, pool->device, true);
  });
}

const char* leave(NereidCudaGraphPool* pool) {
  return guarded([&] {
    auto* allocator = c10::cuda::CUDACachingAllocator::get();
    mark_capture(allocator, pool->device, false);
    allocator->endAllocateToPool(pool->device, pool->id);
  });
}

const char* pool_bytes(const NereidCudaGraphPool* pool, size_t* bytes) {
  return guarded([&] {
    *bytes = 0;
    if (pool->references == 0) return;
    for (const auto& segment : c10::cuda::CUDACachingAllocator::snapshot().segments) {
      if (segment.owner_private_pool_id == pool->id) *bytes += segment.total_size;
    }
  });
}

void free_pool(NereidCudaGraphPool* pool) {
  guarded([&] {
    if (pool->references == 0) return;
    while (pool->references-- > 0) c10::cuda::CUDACachingAllocator::get()->releasePool(pool->device, pool->id);
    nereid_empty_cache();
  });
  delete pool;
}

}  // namespace

const NereidCudaGraphPoolApi* nereid_graph_memory() {
  static const NereidCudaGraphPoolApi api = {
      .create = [](int32_t device) { return new NereidCudaGraphPool{static_cast<c10::DeviceIndex>(device),
      at::cuda::graph_pool_handle()}; }, .enter = enter,
      .leave = leave,
      .bytes = pool_bytes,
      .free = free_pool,
  };
  return &api;
}

#else

const NereidCudaGraphPoolApi* nereid_graph_memory() { return nullptr; }

#endif
