/** Each backend's descriptor, exported under the backend's name. */

export { identity } from './identity/backend.js';
export { repeat } from './identity/repeat.js';
export { script as javascript } from './javascript/backend.js';
export { llama } from './llama/backend.js';
export { onnx as onnxruntime } from './onnx/backend.js';
export { openvino } from './openvino/backend.js';
export { python } from './python/backend.js';
export { answers } from './steps/answers.js';
export { detector } from './steps/detector.js';
export { image } from './steps/image.js';
export { classifier, entities } from './steps/labels.js';
export { pooling } from './steps/pooling.js';
export { tokenizer } from './steps/tokenizer.js';
export { tensorflow } from './tensorflow/backend.js';
export { tensorrt } from './tensorrt/backend.js';
export { torch as pytorch } from './torch/backend.js';
export { trees as fil } from './trees/backend.js';
