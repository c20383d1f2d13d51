import { ARRAYS, type NonBytesDataType } from '../protocol/arrays.js';
import type { InferResponse, Tensor } from '../protocol/types.js';
import type { OutputTensor, TensorResponse } from './addon.js';

export function fromNativeResponse(native: TensorResponse, modelName: string, id?: string): InferResponse {
  const response: InferResponse = { modelName, modelVersion: native.modelVersion, outputs: toTensors(native.outputs) };
  if (native.parameters) response.parameters = JSON.parse(native.parameters);
  return id === undefined ? response : { id, ...response };
}

export function toTensors(tensors: OutputTensor[]): Record<string, Tensor> {
  return Object.fromEntries(tensors.map((tensor) => [tensor.name, toTensor(tensor)]));
}

function toTensor({ datatype, shape, data }: OutputTensor): Tensor {
  if (!Array.isArray(data)) return { datatype, shape, data: new ARRAYS[datatype as NonBytesDataType](data) } as Tensor;
  const elements =
    typeof data[0] === 'object' ? (data as ArrayBuffer[]).map((bytes) => new Uint8Array(bytes)) : (data as string[]);
  return { datatype: 'BYTES', shape, data: elements };
}
