// The C symbols of the stand-in for TensorRT, and of its parser. The rest is in include/.

#include <NvOnnxParser.h>

using namespace nvinfer1;

extern "C" {
int32_t getInferLibVersion() { return 101600; }
int32_t getInferLibBuildVersion() { return 72; }
void* createInferBuilder_INTERNAL(void* logger, int32_t) noexcept { return new IBuilder{*static_cast<ILogger*>(logger)}; }
void* createNvOnnxParser_INTERNAL(void*, void*, int) { return new nvonnxparser::IParser; }
}
