// The bridge's Node entry point. It only reports what the bridge was built against; models never pass through
// JavaScript.

#include <napi.h>
#include <torch/cuda.h>

#include "bridge.h"

static Napi::Object describe(Napi::Env env, Napi::Object exports) {
  const NereidTorchApi* api = nereid_torch_api_v3();
  exports.Set("version", api->version());
  exports.Set("hasCuda", api->has_cuda());
  exports.Set("hasGraphs", api->graph_memory() != nullptr);
  exports.Set("gpuCount", static_cast<double>(torch::cuda::device_count()));
  return exports;
}

NODE_API_MODULE(nereid_torch, describe)
