// What the bridge's files share. One source builds against TensorRT 10, 11 and RTX.
#pragma once

#include <NvInferRuntime.h>
#include <dlfcn.h>

#include <algorithm>
#include <memory>
#include <stdexcept>
#include <string>

#include "bridge.h"

#ifdef TRT_MAJOR_RTX
#define NEREID_RTX 1
#define NEREID_SINCE(major, minor) 1
#else
#define NEREID_RTX 0
#define NEREID_SINCE(major, minor) (NV_TENSORRT_MAJOR * 100 + NV_TENSORRT_MINOR >= (major) * 100 + (minor))
#endif

namespace nereid {

namespace trt = nvinfer1;

// The process's one TensorRT logger. It keeps each thread's errors, since TensorRT reports why a call failed nowhere
// else.
class Logger : public trt::ILogger {
 public:
  void log(Severity severity, const char* message) noexcept override {
    if (severity <= Severity::kERROR) errors.append(errors.empty() ? "" : "\n").append(message);
    if (sink && severity <= Severity::kINFO) sink(static_cast<int32_t>(severity), message);
  }

  void (*sink)(int32_t, const char*) = nullptr;
  static inline thread_local std::string errors;
};

// The logger is never destroyed, since TensorRT's own static destructors may still log.
inline Logger& logger() {
  static Logger* const instance = new Logger;
  return *instance;
}

// Returns `result`, or if it is null or false, throws the errors that TensorRT logged, or else `otherwise`.
template <typename T>
T require(T result, const std::string& otherwise) {
  if (!result) throw std::runtime_error(Logger::errors.empty() ? otherwise : Logger::errors);
  return result;
}

// Runs `work`, and returns null or the message of its exception, which is valid until the thread's next call.
template <typename Work>
const char* guarded(Work work) noexcept {
  thread_local std::string error;
  try {
    Logger::errors.clear();
    work();
    return nullptr;
  } catch (const std::exception& thrown) {
    error = thrown.what();
  } catch (...) {
    error = "an exception of unknown type";
  }
  return error.c_str();
}

inline void* open_library(const char* path) {
  void* library = dlopen(path, RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
  if (!library) throw std::runtime_error(dlerror());
  return library;
}

inline trt::Dims to_trt(const NereidDims& dims) {
  trt::Dims converted{dims.rank, {}};
  std::copy_n(dims.sizes, dims.rank, converted.d);
  return converted;
}

inline NereidDims from_trt(const trt::Dims& dims) {
  NereidDims converted{std::max(dims.nbDims, 0), {}};
  std::copy_n(dims.d, converted.rank, converted.sizes);
  return converted;
}

const char* build(const NereidBuildArguments* request);

}  // namespace nereid
