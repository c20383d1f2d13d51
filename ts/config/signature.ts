/** The config against the tensors that the model file declares: filling in what is missing, and checking the rest. */

import type { Report } from '../diagnostic.js';
import { suggest } from '../suggest.js';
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
}

export interface Signature {
  inputs: DeclaredTensor[];
  outputs: DeclaredTensor[];
  /** The most rows that a TensorRT engine was built for. */
  maxBatchSize?: number | undefined;
}

const SIDES = ['input', 'output'] as const;
type Side = (typeof SIDES)[number];

const FIXED_BATCH = '`parameters { key: "nereid.fixed_batch" value { string_value: "true" } }`';

const NOT_A_TENSOR = "export it as one; for scikit-learn, pass options={'zipmap': False}";

/** A model with a fixed batch runs a request in pieces, so only this default limits its size. */
const MAX_BATCH_OF_PIECES = 1024;

interface Completion {
  defaultMaxBatchSize: number;
  fixedBatch: number | undefined;
}

function hasBatchAxis({ dims, isShape }: DeclaredTensor, fixedBatch: number | undefined): boolean {
  return !dims || isShape || dims[0] === -1 || (fixedBatch !== undefined && dims[0] === fixedBatch);
}

/** A tensor's dims as a config has them. */
function configDims({ isShape }: DeclaredTensor, dims: number[], batches: boolean): number[] {
  if (!batches) return dims;
  return isShape ? dims.map((count) => count - 1) : dims.slice(1);
}

/** As torch's recurrent layers are by default: time first, and then the batch. */
function hasBatchLater({ axisNames = [] }: DeclaredTensor): boolean {
  return axisNames.findIndex((name) => /batch/i.test(name)) > 0;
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
    if (completed.max_batch_size > 1 && !config.sequence_batching) {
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
    const dims = configDims(model, model.dims, completed.max_batch_size > 0).map(BigInt);
    const isBatchOfScalars = dims.length === 0 && !model.isShape && completed.max_batch_size > 0;
    return { ...filled, dims: dims.length > 0 ? dims : [1n], ...(isBatchOfScalars && { reshape: { shape: [] } }) };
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

/** Runs before the config is completed, so that a misspelt name is not also reported as lacking a type. */
export function checkNames(config: ModelConfig, signature: Signature, report: Report): void {
  const written = config.input.map(({ name }) => name);
  const needed = signature.inputs
    .filter(({ name, optional }) => !optional || written.includes(name))
    .map(({ name }) => name);
  if (written.length > 0 && written.length !== needed.length) {
    const problem = `unable to load model '${config.name}', configuration expects ${written.length} inputs, model provides ${needed.length}`;
    report.error('input-count', at(config, 'input'), problem, `list exactly these: ${needed.join(', ')}`);
  }
  for (const side of SIDES) {
    const names = signature[`${side}s`].map(({ name }) => name);
    for (const tensor of config[side].filter(({ name }) => !names.includes(name))) {
      const problem = `unexpected inference ${side} '${tensor.name}', allowed ${side}s are: ${names.join(', ')}`;
      report.error('unknown-tensor', at(tensor, 'name'), problem, suggest(tensor.name, names));
    }
  }
}

export function checkAgainstSignature(
  config: ModelConfig,
  signature: Signature,
  fixedBatch: number | undefined,
  report: Report,
): void {
  const { maxBatchSize: limit } = signature;
  if (limit !== undefined && !fixedBatch && config.max_batch_size > limit) {
    const problem = `model '${config.name}' has max_batch_size ${config.max_batch_size}, but its engine takes at most ${limit}`;
    const isFixed = signature.inputs.every(({ dims }) => dims?.[0] === limit);
    const fix = `write \`max_batch_size: ${limit}\`, or ${isFixed ? `add ${FIXED_BATCH}` : 'rebuild the engine for more'}`;
    report.error('cannot-batch', at(config, 'max_batch_size'), problem, fix);
    return;
  }
  for (const side of SIDES) {
    for (const tensor of config[side]) {
      const model = signature[`${side}s`].find(({ name }) => name === tensor.name);
      if (!model) continue;
      const subject = `model '${config.name}', tensor '${tensor.name}'`;
      const actual = model.datatype && configType(model.datatype);
      if (actual !== tensor.data_type) {
        const problem = `${subject}: the model has ${actual ?? 'no tensor of a type that can be served'}, but the config says ${tensor.data_type}`;
        report.error(
          'type-mismatch',
          at(tensor, 'data_type'),
          problem,
          actual ? `write \`data_type: ${actual}\`` : NOT_A_TENSOR,
        );
      }
      if ('optional' in tensor && tensor.optional && !model.optional) {
        report.error(
          'invalid-tensor',
          at(tensor, 'optional'),
          `${subject} is optional, but the model has no default for it`,
          'remove `optional`',
        );
      }
      if (
        config.max_batch_size > 0 &&
        !hasBatchAxis(model, fixedBatch ?? (limit === config.max_batch_size ? limit : undefined))
      ) {
        const problem = `${subject}: model does not support batching while non-zero max_batch_size is specified; for the model to support batching the shape should have at least 1 dimension and the first dimension must be -1, but it is [${model.dims}]`;
        const fix = `export the model with a dynamic first axis, write \`max_batch_size: 0\` with the full dims, or, if ${model.dims?.[0] ?? 'it'} is the batch size it was exported with, add ${FIXED_BATCH}`;
        report.error('cannot-batch', at(config, 'max_batch_size'), problem, fix);
        return;
      }
      if (limit !== undefined && tensor.is_shape_tensor !== Boolean(model.isShape)) {
        const problem = `${subject} is ${model.isShape ? '' : 'not '}a shape tensor in the engine`;
        report.error(
          'invalid-tensor',
          at(tensor, 'is_shape_tensor'),
          problem,
          `write \`is_shape_tensor: ${Boolean(model.isShape)}\``,
        );
      } else if (model.dims) {
        checkDims(config, side, tensor, { ...model, dims: model.dims }, limit !== undefined, report);
      }
    }
  }
}

/** On an engine, as in Triton, a -1 on either side matches anything. */
function checkDims(
  config: ModelConfig,
  side: Side,
  tensor: ModelTensor,
  model: DeclaredTensor & { dims: number[] },
  isEngine: boolean,
  report: Report,
): void {
  const declared = model.dims;
  const batches = config.max_batch_size > 0;
  const field = tensor.reshape ? 'reshape' : 'dims';
  const written = (tensor.reshape?.shape ?? tensor.dims).map(Number);
  const expected = configDims(model, declared, batches);
  if (expected.length === 0 && written.join() === '1') return;

  const subject = `model '${config.name}', tensor '${tensor.name}'`;
  const right = `write \`${tensor.reshape ? `reshape { shape: [${expected.join(', ')}] }` : `dims: [${expected.join(', ') || 1}]`}\``;
  const differs = (size: number, axis: number) =>
    expected[axis] !== -1 && expected[axis] !== size && !(isEngine && size === -1);
  const sameRank = written.length === expected.length;
  const axis = sameRank ? written.findIndex(differs) : -1;
  if (sameRank && axis === -1) return;
  if (sameRank && side === 'output' && written.every((size, index) => size === -1 || !differs(size, index))) {
    report.warning(
      'loose-dims',
      at(tensor, field, axis),
      `${subject}: dims[${axis}] is always ${expected[axis]}, not -1`,
      right,
    );
    return;
  }

  const full = batches ? [-1, ...written] : written;
  const shape = batches
    ? `an initial batch dimension because max_batch_size > 0 followed by the explicit tensor shape, making complete shape [${full}]`
    : `shape [${full}]`;
  const problem = `${subject}: the model expects ${declared.length} dimensions (shape [${declared}]) but the model configuration specifies ${full.length} dimensions (${shape})`;
  let why = sameRank ? `dims[${axis}] is ${expected[axis]} in the model; ` : '';
  if (batches && written.length === declared.length) why = 'max_batch_size already adds the batch axis; ';
  if (!batches && written.length === declared.length - 1)
    why = 'set `max_batch_size` if the first axis is the batch, or ';
  report.error('shape-mismatch', at(tensor, field, sameRank ? axis : undefined), problem, why + right);
}
