// A stand-in for TensorRT's ONNX parser, which takes any file but one that uses the operator Abs.
#pragma once

#include <fstream>

#include "NvInfer.h"

#define NV_ONNX_PARSER_VERSION 1

namespace nvonnxparser {

struct IParser {
  bool parseFromFile(const char* path, int) {
    std::ifstream file(path);
    return std::string(std::istreambuf_iterator<char>(file), {}).find("Abs") == std::string::npos;
  }
  int getNbErrors() const { return 1; }
  const IParser* getError(int) const { return this; }
  const char* nodeOperator() const { return "Abs"; }
  const char* desc() const { return "no importer registered"; }
};

}  // namespace nvonnxparser
