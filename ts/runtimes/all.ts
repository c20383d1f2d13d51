import { onnxruntime } from './onnxruntime.js';
import { pytorch } from './pytorch.js';
import type { Runtime } from './runtime.js';
import { tensorrt } from './tensorrt.js';

export const RUNTIMES: readonly Runtime[] = [onnxruntime, pytorch, tensorrt];
