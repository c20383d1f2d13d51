// The bridge's Node addon entry. It only reports the TensorRT versions it was built with; models never pass through
// JavaScript.

#include <napi.h>

#include "common.h"

static Napi::Object describe(Napi::Env env, Napi::Object exports) {
  exports.Set("headers", std::to_string(NV_TENSORRT_MAJOR) + "." + std::to_string(NV_TENSORRT_MINOR));
  exports.Set("library", getInferLibVersion());
  return exports;
}

NODE_API_MODULE(nereid_tensorrt, describe)
