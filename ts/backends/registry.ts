import type { Report } from '../base/diagnostic.js';
import { unknownBackend } from '../config/platforms.js';
import { at, isWritten, type ModelConfig } from '../config/schema.js';
import type { Backend } from './backend.js';
import { ensemble } from './ensemble/backend.js';
import { identity } from './identity/backend.js';
import { repeat } from './identity/repeat.js';
import { script } from './javascript/backend.js';
import { onnx } from './onnx/backend.js';
import { openvino } from './openvino/backend.js';
import { python } from './python/backend.js';
import { STEPS } from './steps/index.js';
import { tensorflow } from './tensorflow/backend.js';
import { tensorrt } from './tensorrt/backend.js';
import { torch } from './torch/backend.js';

const BACKENDS = new Map<string, Backend>([
  ['onnxruntime', onnx],
  ['pytorch', torch],
  ['tensorrt', tensorrt],
  ['openvino', openvino],
  ['tensorflow', tensorflow],
  ['python', python],
  ['javascript', script],
  ['identity', identity],
  ['repeat', repeat],
  ...STEPS,
]);

export const BACKEND_NAMES = [...BACKENDS.keys()];

export function findBackend(config: ModelConfig, report: Report): Backend | undefined {
  const { name, backend, runtime } = config;
  if (!backend) return config.ensemble_scheduling && ensemble;
  const place = at(config, isWritten(config, 'backend') ? 'backend' : 'platform');
  if (runtime && runtime !== `libtriton_${backend}.so`) {
    const problem = `unable to find backend library '${runtime}' for model '${name}'`;
    return report.error('unsupported', at(config, 'runtime'), problem, 'backends are built in; remove `runtime`');
  }
  const fix = `this server does not have it; it has ${BACKEND_NAMES.join(', ')}`;
  return BACKENDS.get(backend) ?? report.error('unsupported', place, unknownBackend(backend), fix);
}
