import type { Check } from '../check.js';
import { loadDuringCapture, uncapturable } from './captures.js';
import { cudaSharedMemory, metrics } from './extensions.js';
import { generation } from './generation.js';
import { graphBudget, poolOverflow, unload } from './memory.js';
import { network } from './networks.js';
import { optimizedEngines } from './optimize.js';
import { overlappingCopies, runtimeCopies } from './pipeline.js';
import { ingestSpeed, speed } from './speed.js';
import { builtEngine, readyPlan } from './tensorrt.js';

/** The most telling come first. Those that run alone come last, so that the others can run side by side. */
export const CHECKS: Check[] = [
  runtimeCopies('pytorch'),
  overlappingCopies('ample'),
  overlappingCopies('exhausted'),
  network('resnet50', 'torchscript'),
  network('bert_base', 'torchscript'),
  runtimeCopies('onnxruntime'),
  network('resnet50', 'onnx'),
  builtEngine('resnet50'),
  builtEngine('bert_base'),
  network('upscaler', 'aoti'),
  readyPlan,
  generation,
  optimizedEngines,
  loadDuringCapture('pytorch'),
  loadDuringCapture('onnxruntime'),
  uncapturable,
  cudaSharedMemory,
  metrics,
  unload('pytorch'),
  unload('onnxruntime'),
  graphBudget,
  poolOverflow,
  ingestSpeed,
  speed('resnet50'),
  speed('bert_base'),
];
