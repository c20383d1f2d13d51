/** Finds what this machine lacks for a check. */

import type { Device } from '../../benches/networks.js';
import { runPython } from '../../benches/python.js';
import { locate } from '../../ts/backends/discovery/locate.js';
import { pythonCommand } from '../../ts/backends/discovery/python-packages.js';
import type { RuntimeDescriptor } from '../../ts/backends/discovery/runtime.js';
import { llamaCpp } from '../../ts/backends/llama/runtime.js';
import { onnxruntime } from '../../ts/backends/onnx/runtime.js';
import { tensorrt } from '../../ts/backends/tensorrt/runtime.js';
import { pytorch } from '../../ts/backends/torch/runtime.js';
import type { Check, Need } from './check.js';

const FINDERS: Record<Need, (device: Device) => Promise<string | undefined>> = {
  pytorch: (device) => lackOfRuntime(pytorch, device),
  onnxruntime: (device) => lackOfRuntime(onnxruntime, device),
  // It has no CPU build, so ONNX Runtime takes its place in a rehearsal.
  tensorrt: (device) => lackOfRuntime(device === 'cuda' ? tensorrt : onnxruntime, device),
  llama: (device) => lackOfRuntime(llamaCpp, device),
  'python:transformers': () => lackOfPackage('transformers'),
  'python:torch': () => lackOfPackage('torch'),
  'python:onnx': () => lackOfPackage('onnx'),
  'python:onnxscript': () => lackOfPackage('onnxscript'),
  'python:onnxruntime': () => lackOfPackage('onnxruntime'),
  'python:ctypes': () => lackOfPackage('ctypes'),
};

export function lackFinder(device: Device): (check: Check) => Promise<string | undefined> {
  const found = new Map<Need, Promise<string | undefined>>();
  const find = (need: Need) => found.get(need) ?? found.set(need, FINDERS[need](device)).get(need);
  return async ({ needs = [] }) => (await Promise.all(needs.map(find))).filter(Boolean).join('; ') || undefined;
}

async function lackOfRuntime(runtime: RuntimeDescriptor, device: Device): Promise<string | undefined> {
  const { value: best } = await locate(runtime, device === 'cuda').next();
  if (best && (best.hasCuda || device === 'cpu')) return undefined;
  return `${runtime.title} ${best ? 'has no CUDA here' : 'was not found'}: run \`nereid install ${runtime.gpuPackage}\``;
}

function lackOfPackage(name: string): Promise<string | undefined> {
  return runPython(pythonCommand(), '-c', `import importlib.util; assert importlib.util.find_spec("${name}")`).then(
    () => undefined,
    () => `${pythonCommand()} cannot import ${name}: activate a Python environment that has it`,
  );
}
