/** Parts of models from FP32 `x` to FP32 `y`, for repositories that need no download. */

import { writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { addModel } from './models.js';
import { type Node, onnx } from './onnx.js';
import type { Request } from './workload.js';

export interface ModelSource {
  config: string;
  /** The files of the model's version folder, by name. */
  files?: Record<string, string | Uint8Array>;
}

export const X_TO_Y =
  'input { name: "x" data_type: TYPE_FP32 dims: -1 } output { name: "y" data_type: TYPE_FP32 dims: -1 }';

const TILE_ROWS = 64;
const TILE_COLUMNS = 256;

export async function writeModel(repository: string, name: string, { config, files = {} }: ModelSource): Promise<void> {
  await addModel(repository, name, config);
  for (const [file, content] of Object.entries(files)) await writeFile(join(repository, name, '1', file), content);
}

export function parameter(key: string, value: string | number): string {
  return `parameters { key: "${key}" value { string_value: "${value}" } }\n`;
}

/** A request with one row of FP32 values. */
export function row(values: ArrayLike<number>, name = 'x'): Request {
  return { [name]: { datatype: 'FP32', shape: [1, values.length], data: new Float32Array(values) } };
}

/** An ensemble that passes the output of one model to another. */
export function chain(first: string, second: string): ModelSource {
  const step = (model: string, from: string, to: string) =>
    `step { model_name: "${model}" input_map { key: "x" value: "${from}" } output_map { key: "y" value: "${to}" } }`;
  const steps = `${step(first, 'x', 'between')} ${step(second, 'between', 'y')}`;
  return { config: `platform: "ensemble" max_batch_size: 1 ${X_TO_Y} ensemble_scheduling { ${steps} }` };
}

/** The files of an ONNX model whose rows have any length. */
export function graph(nodes: Node[], constants: Parameters<typeof onnx>[0]['constants']): ModelSource['files'] {
  const dims = ['batch', 'length'];
  return { 'model.onnx': onnx({ inputs: { x: ['FP32', dims] }, outputs: { y: ['FP32', dims] }, nodes, constants }) };
}

/** y = x, by way of 8 MFLOP for each value and layer: a tile of it is multiplied by the identity matrix. */
export function costlyIdentity(layers: number): ModelSource['files'] {
  const identity = Float32Array.from({ length: TILE_COLUMNS ** 2 }, (_, at) => Number(at % (TILE_COLUMNS + 1) === 0));
  return graph(
    [
      ['point', 'Unsqueeze', ['x', 'axes']],
      ['tile0', 'Mul', ['point', 'ones']],
      ...Array.from({ length: layers }, (_, at): Node => [`tile${at + 1}`, 'MatMul', [`tile${at}`, 'identity']]),
      ['y', 'ReduceMax', [`tile${layers}`], { axes: [2, 3], keepdims: 0 }],
    ],
    {
      axes: [BigInt64Array.of(2n, 3n), [2]],
      ones: [new Float32Array(TILE_ROWS * TILE_COLUMNS).fill(1), [TILE_ROWS, TILE_COLUMNS]],
      identity: [identity, [TILE_COLUMNS, TILE_COLUMNS]],
    },
  );
}
