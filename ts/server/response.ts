import { ARRAYS, type NumericType } from '../inference/arrays.js';
import type { OutputTensor, TensorResponse } from '../native/addon.js';
import type { InferResponse, Tensor } from '../types.js';

export function fromNativeResponse(
  { modelVersion, outputs }: TensorResponse,
  modelName: string,
  id?: string,
): InferResponse {
  const response = {
    modelName,
    modelVersion,
    outputs: Object.fromEntries(outputs.map((output) => [output.name, toTensor(output)])),
  };
  return id === undefined ? response : { id, ...response };
}

function toTensor({ datatype, shape, data }: OutputTensor): Tensor {
  if (!Array.isArray(data)) return { datatype, shape, data: new ARRAYS[datatype as NumericType](data) } as Tensor;
  const elements =
    typeof data[0] === 'object' ? (data as ArrayBuffer[]).map((bytes) => new Uint8Array(bytes)) : (data as string[]);
  return { datatype: 'BYTES', shape, data: elements };
}
