/** Models whose `y` is their `x`. That needs no kernel, though they take memory and queue work as real ones do. */

import assert from 'node:assert/strict';
import { mkdir } from 'node:fs/promises';
import { join } from 'node:path';
import { onnx } from '../../benches/onnx.js';
import { script } from '../../benches/python.js';
import { runPythonCached } from '../../benches/python-cache.js';
import { pythonCommand } from '../../ts/backends/discovery/python-packages.js';
import type { Inference } from '../../ts/index.js';
import type { Check } from './check.js';
import { write } from './harness.js';

export const WIDTH = 1024;

export type CopierRuntime = 'pytorch' | 'onnxruntime';

interface Copier {
  weightBytes?: number;
  /** These two are for PyTorch. One that waits takes its input through the host, so it cannot be captured. */
  scratchBytesPerRow?: number;
  waits?: boolean;
  instances?: number;
  /** More of the config. */
  config?: string;
}

/** What a check of that runtime's copier needs. The first check of PyTorch compiles the bridge for the rest. */
export const COPIER_NEEDS = {
  pytorch: { needs: ['pytorch', 'python:torch'], after: 'pytorch-copies' },
  onnxruntime: { needs: ['onnxruntime'] },
} satisfies Record<CopierRuntime, Partial<Check>>;

export async function writeCopier(folder: string, runtime: CopierRuntime, copier: Copier = {}): Promise<void> {
  const { weightBytes = 4 * WIDTH, scratchBytesPerRow = 0, waits = false, instances = 1, config = '' } = copier;
  await write(
    join(folder, 'config.pbtxt'),
    `max_batch_size: 64
     input { name: "x" data_type: TYPE_FP32 dims: ${WIDTH} }
     output { name: "y" data_type: TYPE_FP32 dims: ${WIDTH} }
     instance_group { kind: KIND_GPU gpus: 0 count: ${instances} }
     ${config}`,
  );
  if (runtime === 'onnxruntime') return write(join(folder, '1/model.onnx'), onnxCopier(weightBytes));
  await mkdir(join(folder, '1'));
  const args = [join(folder, '1/model.pt'), weightBytes, scratchBytesPerRow, ...(waits ? ['waits'] : [])];
  await runPythonCached(pythonCommand(), script('copier.py'), args, join(folder, '1'));
}

/** The second output keeps the weights in use. */
function onnxCopier(weightBytes: number): Uint8Array {
  const columns = weightBytes / 4 / WIDTH;
  return onnx({
    inputs: { x: ['FP32', ['batch', WIDTH]] },
    outputs: { y: ['FP32', ['batch', WIDTH]], product: ['FP32', ['batch', columns]] },
    nodes: [
      ['y', 'Identity', ['x']],
      ['product', 'MatMul', ['x', 'weights']],
    ],
    constants: { weights: [new Float32Array(WIDTH * columns), [WIDTH, columns]] },
  });
}

let requestsSent = 0;

/** Sends values that no recent request had, and checks that they come back. */
export async function expectCopy(server: Inference, model: string, shape: number[]): Promise<void> {
  const data = new Float32Array(shape.reduce((count, size) => count * size));
  const request = requestsSent++ % 4096;
  for (let index = 0; index < data.length; index++) data[index] = request * 4096 + (index % 4093);
  const { outputs } = await server.infer(model, { inputs: { x: { data, shape } } });
  const bytes = (values: unknown) => Buffer.from((values as Float32Array).buffer);
  assert.ok(bytes(outputs.y?.data).equals(bytes(data)), `model '${model}' did not return its input of [${shape}]`);
}

/** One caller sends that many rows often enough for their graph to be captured, trusted and replayed. */
export async function recur(server: Inference, model: string, rows: number, times = 8): Promise<void> {
  for (let turn = 0; turn < times; turn++) await expectCopy(server, model, [rows, WIDTH]);
}

export async function together(callers: number, call: (caller: number) => Promise<void>): Promise<void> {
  await Promise.all(Array.from({ length: callers }, (_, caller) => call(caller)));
}
