#pragma once

#include <c10/util/Exception.h>
#include <torch/version.h>

#include <string>

#define NEREID_TORCH_SINCE(major, minor) (TORCH_VERSION_MAJOR * 100 + TORCH_VERSION_MINOR >= (major) * 100 + (minor))

// Runs `work`. Returns null, or the message of the exception that it threw.
template <typename Work>
const char* guarded(Work work) noexcept {
  thread_local std::string error;
  try {
    work();
    return nullptr;
  } catch (const c10::Error& thrown) {
    error = thrown.what_without_backtrace();
  } catch (const std::exception& thrown) {
    error = thrown.what();
  } catch (...) {
    error = "an exception of unknown type";
  }
  return error.c_str();
}
