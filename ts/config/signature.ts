/** The tensors that a model file declares, and the config as they complete it. */

import type { Report } from '../base/diagnostic.js';
import { configType } from './datatypes.js';
import { at, create, isWritten, type ModelConfig, type ModelTensor } from './schema.js';

export interface DeclaredTensor {
  name: string;
  /** Absent for what is not a tensor of a type that the protocol has. */
  datatype?: string | undefined;
  /** Absent if not even the rank is declared. -1 is any size. */
  dims?: number[] | undefined;
  axisNames?: string[];
  optional: boolean;
  /** Its values are a shape. On a model that batches, the first is the batch size, which configs leave out. */
  isShape?: boolean;
  /** Why a row of this output depends on the others in its batch. */
  dependsOnBatch?: string | undefined;
  /** Why that cannot be ruled out. */
  rowDoubt?: string | undefined;
}

export interface Signature {
  inputs: DeclaredTensor[];
  outputs: DeclaredTensor[];
  /** The most rows that a TensorRT engine was built for. */
  maxBatchSize?: number | undefined;
}

export const SIDES = ['input', 'output'] as const;
export type Side = (typeof SIDES)[number];

export const NOT_A_TENSOR = "export it as one; for scikit-learn, pass options={'zipmap': False}";

/** A model with a fixed batch runs a request in pieces, so only this default limits its size. */
const MAX_BATCH_OF_PIECES = 1024;

interface Completion {
  defaultMaxBatchSize: number;
  fixedBatch: number | undefined;
}

export function hasBatchAxis({ dims, isShape }: DeclaredTensor, fixedBatch: number | undefined): boolean {
  return !dims || isShape || dims[0] === -1 || (fixedBatch !== undefined && dims[0] === fixedBatch);
}

/** A tensor's dims as a config has them. */
export function configDims({ isShape }: DeclaredTensor, dims: number[], batches: boolean): number[] {
  if (!batches) return dims;
  return isShape ? dims.map((count) => count - 1) : dims.slice(1);
}

/** As torch's recurrent layers are by default: time first, and then the batch. */
function hasBatchLater({ axisNames = [] }: DeclaredTensor): boolean {
  return axisNames.findIndex((name) => /batch/i.test(name)) > 0;
}

/** Whether every tensor has a free first axis, which nothing shows to be other than the batch. */
export function looksBatchable({ inputs, outputs }: Signature): boolean {
  const needed = inputs.filter(({ optional }) => !optional);
  return [...needed, ...outputs].every(({ dims }) => dims?.[0] === -1) && !needed.some(hasBatchLater);
}

/** `dims` cannot be empty, so one value is `[1]`, and for each row of a batch has an empty reshape too. */
export function withDims<T extends ModelTensor>(tensor: T, dims: bigint[], hasRows: boolean): T {
  return {
    ...tensor,
    dims: dims.length > 0 ? dims : [1n],
    reshape: dims.length === 0 && hasRows ? { shape: [] } : undefined,
  };
}

/** As in Triton, a config that lists both inputs and outputs keeps its batch size and scheduler, except on an engine. */
export function completeFromSignature(
  config: ModelConfig,
  signature: Signature,
  how: Completion,
  report: Report,
): ModelConfig {
  const completed = { ...config };
  const declared = {
    input: signature.inputs.filter(({ optional }) => !optional),
    output: signature.outputs.filter(({ datatype }) => datatype),
  };
  const { maxBatchSize: limit } = signature;
  if (config.input.length === 0 || config.output.length === 0 || limit !== undefined) {
    // For each tensor whose dims are written: by how many axes they fall short of the model's.
    const shortfalls = SIDES.flatMap((side) =>
      config[side].flatMap((tensor) => {
        const model = declared[side].find(({ name }) => name === tensor.name);
        const rank = (tensor.reshape?.shape ?? tensor.dims).length;
        return model?.dims && !model.isShape && (rank > 0 || tensor.reshape) ? [model.dims.length - rank] : [];
      }),
    );
    const oneRow = limit === 1 ? 1 : undefined;
    const canBatch = [...declared.input, ...declared.output].every((tensor) =>
      hasBatchAxis(tensor, how.fixedBatch ?? oneRow),
    );
    const isUnset =
      config.max_batch_size === 0 &&
      (!isWritten(config, 'max_batch_size') || (limit !== undefined && shortfalls.includes(1)));
    if (isUnset && canBatch && !shortfalls.includes(0) && !declared.input.some(hasBatchLater)) {
      completed.max_batch_size = how.fixedBatch
        ? Math.max(how.fixedBatch, MAX_BATCH_OF_PIECES)
        : (limit ?? how.defaultMaxBatchSize);
    }
    const keepsRowsApart = !declared.output.some(({ dependsOnBatch, rowDoubt }) => dependsOnBatch || rowDoubt);
    if (completed.max_batch_size > 1 && !config.sequence_batching && keepsRowsApart) {
      const preferred = how.fixedBatch && how.fixedBatch <= completed.max_batch_size ? [how.fixedBatch] : [];
      completed.dynamic_batching ??= create('ModelDynamicBatching', { preferred_batch_size: preferred });
    }
  }

  const fill = <T extends ModelTensor>(side: Side, tensor: T): T => {
    const model = signature[`${side}s`].find(({ name }) => name === tensor.name);
    if (!model) return tensor;
    const filled = { ...tensor, is_shape_tensor: tensor.is_shape_tensor || Boolean(model.isShape) };
    if (filled.data_type === 'TYPE_INVALID' && model.datatype) filled.data_type = configType(model.datatype);
    if (filled.dims.length > 0) return filled;
    if (!model.dims) {
      const problem = `the file of model '${config.name}' declares no tensor shape for ${side} '${tensor.name}'`;
      report.error(
        'incomplete-config',
        at(tensor) ?? at(config),
        problem,
        `list the ${side}s in config.pbtxt, with their dims`,
      );
      return filled;
    }
    const batches = completed.max_batch_size > 0;
    const shaped = withDims(filled, configDims(model, model.dims, batches).map(BigInt), batches && !model.isShape);
    return { ...shaped, reshape: shaped.reshape ?? filled.reshape };
  };
  const inputs =
    config.input.length > 0 ? config.input : declared.input.map(({ name }) => create('ModelInput', { name }));
  const outputs =
    config.output.length > 0 ? config.output : declared.output.map(({ name }) => create('ModelOutput', { name }));
  for (const { name } of config.output.length > 0 ? [] : signature.outputs.filter(({ datatype }) => !datatype)) {
    report.warning(
      'unserved-output',
      undefined,
      `output '${name}' of model '${config.name}' is not a tensor, and is left out`,
      NOT_A_TENSOR,
    );
  }
  completed.input = inputs.map((tensor) => fill('input', tensor));
  completed.output = outputs.map((tensor) => fill('output', tensor));
  return completed;
}
