import type { Runtime } from './discovery/runtime.js';
import { onnxruntime } from './onnx/runtime.js';
import { openvino } from './openvino/runtime.js';
import { tensorflow } from './tensorflow/runtime.js';
import { tensorrt } from './tensorrt/runtime.js';
import { pytorch } from './torch/runtime.js';

export const RUNTIMES: readonly Runtime[] = [onnxruntime, pytorch, tensorrt, openvino, tensorflow];
