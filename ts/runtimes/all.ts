import { onnxruntime } from './onnxruntime.js';
import { openvino } from './openvino.js';
import { pytorch } from './pytorch.js';
import type { Runtime } from './runtime.js';
import { tensorflow } from './tensorflow.js';
import { tensorrt } from './tensorrt.js';

export const RUNTIMES: readonly Runtime[] = [onnxruntime, pytorch, tensorrt, openvino, tensorflow];
