/** A model's signature, which is the tensors that its file declares, and the completion of a config from it. */

import type { DiagnosticCollector } from '../base/diagnostic.js';
import { configType } from './datatypes.js';
import { at, create, isWritten, type ModelConfig, type TensorConfig } from './schema.js';

/** An input or output as the model file declares it. */
export interface DeclaredTensor {
  name: string;
  /**
   * The protocol's name for the tensor's type. Unset if the value is no tensor, or has a type that the protocol lacks.
   */
  datatype?: string | undefined;
  /** The tensor's shape, with -1 for a variable dimension. Unset if not even the rank is declared. */
  dims?: number[] | undefined;
  axisNames?: string[];
  optional: boolean;
  /**
   * Whether this is a shape tensor. If the model batches, its first value is the batch size, which configs leave out.
   */
  isShape?: boolean;
  /** Why a row of this output depends on the others in its batch. */
  dependsOnBatch?: string | undefined;
  /** Why a dependence between this output's rows cannot be ruled out. */
  rowDoubt?: string | undefined;
}

/** The inputs and outputs that a model file declares. */
export interface Signature {
  inputs: DeclaredTensor[];
  outputs: DeclaredTensor[];
  /** The largest batch that a TensorRT engine was built for. Unset for other models. */
  maxBatchSize?: number | undefined;
}

export const SIDES = ['input', 'output'] as const;
export type TensorDirection = (typeof SIDES)[number];

/** The fix for an output that is a map or a sequence. */
export const NOT_A_TENSOR = "export it as one; for scikit-learn, pass options={'zipmap': False}";

/** The default `max_batch_size` of a model with a fixed batch size, which runs a larger request in several pieces. */
const FIXED_BATCH_DEFAULT_LIMIT = 1024;

interface AutoCompleteOptions {
  defaultMaxBatchSize: number;
  fixedBatch: number | undefined;
}

export function hasBatchAxis({ dims, isShape }: DeclaredTensor, fixedBatch: number | undefined): boolean {
  return !dims || isShape || dims[0] === -1 || (fixedBatch !== undefined && dims[0] === fixedBatch);
}

/** A declared tensor's dims as a config writes them, which is without the batch axis if the model batches. */
export function configDims({ isShape }: DeclaredTensor, dims: number[], batches: boolean): number[] {
  if (!batches) return dims;
  return isShape ? dims.map((count) => count - 1) : dims.slice(1);
}

/** Whether an axis other than the first is named as the batch, as in PyTorch's recurrent layers by default. */
function hasBatchLater({ axisNames = [] }: DeclaredTensor): boolean {
  return axisNames.findIndex((name) => /batch/i.test(name)) > 0;
}

/** Whether every tensor has a variable first axis, and no input names another axis as the batch. */
export function looksBatchable({ inputs, outputs }: Signature): boolean {
  const needed = inputs.filter(({ optional }) => !optional);
  return [...needed, ...outputs].every(({ dims }) => dims?.[0] === -1) && !needed.some(hasBatchLater);
}

/**
 * A tensor with these dims. A config's dims cannot be empty, so a scalar is `[1]`, plus an empty reshape if it is
 * batched.
 */
export function withDims<T extends TensorConfig>(tensor: T, dims: bigint[], hasRows: boolean): T {
  return {
    ...tensor,
    dims: dims.length > 0 ? dims : [1n],
    reshape: dims.length === 0 && hasRows ? { shape: [] } : undefined,
  };
}

/**
 * Fills in what a config leaves out from the model's signature. As in Triton, a config that lists both inputs and
 * outputs keeps its batch size and scheduler, unless the model is a TensorRT engine.
 */
export function completeFromSignature(
  config: ModelConfig,
  signature: Signature,
  options: AutoCompleteOptions,
  report: DiagnosticCollector,
): ModelConfig {
  const completed = { ...config };
  const declared = {
    input: signature.inputs.filter(({ optional }) => !optional),
    output: signature.outputs.filter(({ datatype }) => datatype),
  };
  const { maxBatchSize: limit } = signature;
  if (config.input.length === 0 || config.output.length === 0 || limit !== undefined) {
    // For each tensor whose dims are written: how many fewer axes the config has than the model.
    const missingAxes = SIDES.flatMap((side) =>
      config[side].flatMap((tensor) => {
        const model = declared[side].find(({ name }) => name === tensor.name);
        const rank = (tensor.reshape?.shape ?? tensor.dims).length;
        return model?.dims && !model.isShape && (rank > 0 || tensor.reshape) ? [model.dims.length - rank] : [];
      }),
    );
    const oneRow = limit === 1 ? 1 : undefined;
    const canBatch = [...declared.input, ...declared.output].every((tensor) =>
      hasBatchAxis(tensor, options.fixedBatch ?? oneRow),
    );
    const isUnset =
      config.max_batch_size === 0 &&
      (!isWritten(config, 'max_batch_size') || (limit !== undefined && missingAxes.includes(1)));
    if (isUnset && canBatch && !missingAxes.includes(0) && !declared.input.some(hasBatchLater)) {
      completed.max_batch_size = options.fixedBatch
        ? Math.max(options.fixedBatch, FIXED_BATCH_DEFAULT_LIMIT)
        : (limit ?? options.defaultMaxBatchSize);
    }
    const keepsRowsApart = !declared.output.some(({ dependsOnBatch, rowDoubt }) => dependsOnBatch || rowDoubt);
    if (completed.max_batch_size > 1 && !config.sequence_batching && keepsRowsApart) {
      const preferred =
        options.fixedBatch && options.fixedBatch <= completed.max_batch_size ? [options.fixedBatch] : [];
      completed.dynamic_batching ??= create('ModelDynamicBatching', { preferred_batch_size: preferred });
    }
  }

  const fill = <T extends TensorConfig>(side: TensorDirection, tensor: T): T => {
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
