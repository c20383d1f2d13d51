/** Makes requests for the converted model itself, which in an ensemble gets its inputs from earlier steps. */

import { concat, toArray } from '../../client/elements.js';
import { sortSteps } from '../../config/ensemble.js';
import type { NonBytesDataType } from '../../protocol/arrays.js';
import type { InferRequest, InputTensor } from '../../protocol/types.js';
import type { BenchModelInfo } from '../bench/model.js';
import type { ServingProcess } from './serving-process.js';
import type { SourceModel } from './source-model.js';

/** What the converted model is asked when the entry gets `requests`. `original` serves the steps before it. */
export async function findNetworkRequests(
  { entry, network }: SourceModel,
  original: ServingProcess,
  requests: InferRequest[],
): Promise<InferRequest[]> {
  const tensors = requests.map(({ inputs }) => ({ ...inputs }));
  for (const { model_name, model_version, input_map, output_map } of sortSteps(entry.config)) {
    const asked = requests.map(({ parameters }, index) => ({
      inputs: rename(tensors[index] ?? {}, [...input_map]),
      parameters,
      version: model_version > 0n ? String(model_version) : undefined,
    }));
    if (model_name === network.name) return asked;
    const written = [...output_map].map(([output, tensor]): [string, string] => [tensor, output]);
    for (const [index, outputs] of (await original.answerEach(model_name, asked)).entries())
      Object.assign(tensors[index] ?? {}, rename(outputs, written));
  }
  return requests;
}

/** Takes the tensors that `names` has, each as `[new name, old name]`. */
function rename(tensors: Record<string, InputTensor>, names: [string, string][]): Record<string, InputTensor> {
  return Object.fromEntries(names.flatMap(([to, from]) => (tensors[from] ? [[to, tensors[from]]] : [])));
}

/** A request of up to three rows, from requests of one. There is none for a model that takes one row at a time. */
export function stackRequests({ config }: BenchModelInfo, requests: InferRequest[]): InferRequest[] {
  const [first] = requests;
  const rows = Math.min(3, config?.max_batch_size ?? 0);
  if (!first || rows < 2 || Object.values(first.inputs).some(({ shape }) => shape[0] !== 1)) return [];
  const alike = requests.filter((request) => shapesOf(request) === shapesOf(first));
  const stack = (name: string, { datatype, shape }: InputTensor): InputTensor => {
    const parts = Array.from({ length: rows }, (_, row) => alike[row % alike.length]?.inputs[name]?.data ?? []);
    if (!ArrayBuffer.isView(parts[0])) return { datatype, shape: shape.with(0, rows), data: parts.flat() as string[] };
    const bytes = (parts as Uint8Array[]).map((data) => new Uint8Array(data.buffer, data.byteOffset, data.byteLength));
    return { datatype, shape: shape.with(0, rows), data: toArray(datatype as NonBytesDataType, concat(bytes)) };
  };
  return [changeInputs(first, stack)];
}

/**
 * Requests in other shapes than `requests`: one of several rows, and one that is half as long on a free axis. A
 * conversion may hold only for the shape that it was traced with.
 */
export function varyShapes(model: BenchModelInfo, requests: InferRequest[]): InferRequest[] {
  const halve = (name: string, tensor: InputTensor): InputTensor => {
    const [rows, length = 0, more] = tensor.shape;
    const isFree = model.inputs.find((input) => input.name === name)?.shape[1] === -1;
    if (rows !== 1 || length < 2 || more || !isFree) return tensor;
    return { ...tensor, shape: [1, length >> 1], data: tensor.data.slice(0, length >> 1) } as InputTensor;
  };
  const halved = requests.slice(0, 1).flatMap((first) => {
    const changed = changeInputs(first, halve);
    return shapesOf(changed) === shapesOf(first) ? [] : [changed];
  });
  return [...stackRequests(model, requests), ...halved];
}

function changeInputs(request: InferRequest, change: (name: string, tensor: InputTensor) => InputTensor): InferRequest {
  const inputs = Object.entries(request.inputs).map(([name, tensor]) => [name, change(name, tensor)]);
  return { ...request, inputs: Object.fromEntries(inputs) };
}

function shapesOf({ inputs }: InferRequest): string {
  return JSON.stringify(Object.entries(inputs).map(([name, { shape }]) => [name, shape]));
}
