/** Picks tensors out of an ONNX file's signature, and converts them for a pipeline's configs. */

import type { DeclaredTensor } from '../../config/signature.js';
import type { Signature } from '../../native/addon.js';
import type { PipelineTensor } from './configs.js';

export function required({ inputs }: Signature): DeclaredTensor[] {
  return inputs.filter(({ optional }) => !optional);
}

export function isFloats({ datatype, dims }: DeclaredTensor, rank: number): boolean {
  return (datatype === 'FP32' || datatype === 'FP16') && dims?.length === rank;
}

/** The output that is a whole input's embedding, if the model has one. `names` are what it may be called. */
export function pooledOutput({ outputs }: Signature, names = ['sentence_embedding']): DeclaredTensor | undefined {
  const vectors = outputs.filter(({ datatype, dims }) => datatype === 'FP32' && dims?.length === 2);
  return names.flatMap((wanted) => vectors.filter(({ name }) => name === wanted))[0];
}

export function toTensor({ name, datatype = '', dims = [] }: DeclaredTensor): PipelineTensor {
  return { name, datatype, dims: dims.slice(1) };
}
