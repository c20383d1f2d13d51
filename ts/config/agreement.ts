/**
 * Checks a config against the tensors that the model file declares. Each check returns a corrected config, so that
 * later checks do not report the same mistake again.
 */

import type { DiagnosticCollector } from '../base/diagnostic.js';
import { nearest, suggest } from '../base/suggest.js';
import { configType } from './datatypes.js';
import { printTensor } from './print.js';
import { at, create, isWritten, type ModelConfig, type TensorConfig } from './schema.js';
import {
  configDims,
  type DeclaredTensor,
  hasBatchAxis,
  NOT_A_TENSOR,
  SIDES,
  type Signature,
  type TensorDirection,
  withDims,
} from './signature.js';

const FIXED_BATCH = '`parameters { key: "nereid.fixed_batch" value { string_value: "true" } }`';

/**
 * Reports tensors that the model lacks and inputs that the config lacks. Returns the config with its names corrected.
 */
export function checkNames(config: ModelConfig, signature: Signature, report: DiagnosticCollector): ModelConfig {
  const isWrittenInput = (name: string) => config.input.some((input) => input.name === name);
  const needed = signature.inputs.filter(({ name, optional }) => !optional || isWrittenInput(name));
  const known = <T extends TensorConfig>(side: TensorDirection, tensors: T[]): T[] => {
    const names = signature[`${side}s`].map(({ name }) => name);
    const unlisted = new Set((side === 'input' ? needed : signature.outputs).map(({ name }) => name));
    const unknown = tensors.filter(({ name }) => !unlisted.delete(name) && !names.includes(name));
    return tensors.flatMap((tensor) => {
      if (!unknown.includes(tensor)) return tensor;
      const [only] = unlisted.size === 1 && unknown.length === 1 ? unlisted : [];
      const name = only ?? nearest(tensor.name, unlisted);
      const problem = `unexpected inference ${side} '${tensor.name}', allowed ${side}s are: ${names.join(', ')}`;
      const fix = unlisted.size > 0 ? suggest(name ?? tensor.name, [...unlisted]) : 'remove this block';
      report.error('unknown-tensor', at(tensor, 'name'), problem, fix);
      return name !== undefined && unlisted.delete(name) ? { ...tensor, name } : [];
    });
  };
  const corrected = { ...config, input: known('input', config.input), output: known('output', config.output) };
  if (config.input.length > 0 && config.input.length !== needed.length) {
    const problem = `unable to load model '${config.name}', configuration expects ${config.input.length} inputs, model provides ${needed.length}`;
    const absent = needed.filter(({ name }) => !corrected.input.some((input) => input.name === name));
    const block = (model: DeclaredTensor) =>
      printTensor('input', correctTensor(create('ModelInput', { name: model.name }), model, config.max_batch_size > 0));
    const fix =
      absent.length > 0 && corrected.input.length === config.input.length
        ? `add \`${absent.map(block).join(' ')}\``
        : `list exactly these: ${needed.map(({ name }) => name).join(', ')}`;
    report.error('input-count', at(config, 'input'), problem, fix);
  }
  return corrected;
}

/** A config's tensor with the model's type and shape. Its reshape is kept if the number of elements still matches. */
function correctTensor<T extends TensorConfig>(tensor: T, model: DeclaredTensor, batches: boolean): T {
  const typed = { ...tensor, data_type: model.datatype ? configType(model.datatype) : tensor.data_type };
  if (!model.dims) return typed;
  const shape = configDims(model, model.dims, batches).map(BigInt);
  const count = (dims: bigint[]) => dims.reduce((product, size) => product * size, 1n);
  if (tensor.reshape && shape.length > 0 && count(shape) === count(tensor.dims))
    return { ...typed, reshape: { shape } };
  return withDims(typed, shape, batches && !model.isShape);
}

export function checkAgainstSignature(
  config: ModelConfig,
  signature: Signature,
  fixedBatch: number | undefined,
  report: DiagnosticCollector,
): ModelConfig {
  const declared = (side: TensorDirection, { name }: TensorConfig) =>
    signature[`${side}s`].find((model) => model.name === name);
  const isBatchingValid = checkBatching(config, signature, fixedBatch, report);
  const check = <T extends TensorConfig>(side: TensorDirection, tensor: T): T => {
    const model = declared(side, tensor);
    if (!model) return tensor;
    const comparison = { config, side, tensor, model, isTensorRt: signature.maxBatchSize !== undefined };
    const mismatch =
      isBatchingValid && model.dims && tensor.dims.length > 0 ? findShapeMismatch(comparison, model.dims) : undefined;
    const typed = { ...tensor, data_type: model.datatype ? configType(model.datatype) : tensor.data_type };
    const corrected = mismatch ? correctTensor(tensor, model, config.max_batch_size > 0) : typed;
    const fixEnding = `, so that the block is \`${printTensor(side, corrected)}\``;
    checkTypeAndFlags(comparison, isBatchingValid ? fixEnding : '', report);
    if (!mismatch) return typed;
    const field =
      corrected.reshape && tensor.reshape
        ? `reshape { shape: [${corrected.reshape.shape.join(', ')}] }`
        : `dims: [${corrected.dims.join(', ')}]`;
    const location = at(tensor as TensorConfig, tensor.reshape ? 'reshape' : 'dims', mismatch.axis);
    const fix = `${mismatch.why}write \`${field}\`${fixEnding}`;
    if (mismatch.isHarmless) report.warning('loose-dims', location, mismatch.problem, fix);
    else report.error('shape-mismatch', location, mismatch.problem, fix);
    return mismatch.isHarmless ? typed : corrected;
  };
  return {
    ...config,
    input: config.input.map((tensor) => check('input', tensor)),
    output: config.output.map((tensor) => check('output', tensor)),
  };
}

/** Returns whether the model can take the batches that the config asks for. */
function checkBatching(
  config: ModelConfig,
  signature: Signature,
  fixedBatch: number | undefined,
  report: DiagnosticCollector,
): boolean {
  const { maxBatchSize: limit } = signature;
  const location = at(config, 'max_batch_size');
  if (limit !== undefined && !fixedBatch && config.max_batch_size > limit) {
    const problem = `model '${config.name}' has max_batch_size ${config.max_batch_size}, but its engine takes at most ${limit}`;
    const isFixed = signature.inputs.every(({ dims }) => dims?.[0] === limit);
    const fix = `write \`max_batch_size: ${limit}\`, or ${isFixed ? `add ${FIXED_BATCH}` : 'rebuild the engine for more'}`;
    report.error('cannot-batch', location, problem, fix);
    return false;
  }
  const comparisons = SIDES.flatMap((side) =>
    config[side].flatMap((tensor) => {
      const model = signature[`${side}s`].find(({ name }) => name === tensor.name);
      return model ? { side, tensor, model } : [];
    }),
  );
  const size = fixedBatch ?? (limit === config.max_batch_size ? limit : undefined);
  const fixed =
    config.max_batch_size > 0 ? comparisons.find(({ model }) => !hasBatchAxis(model, size))?.model : undefined;
  if (!fixed) return true;

  const problem = `model '${config.name}', tensor '${fixed.name}': model does not support batching while non-zero max_batch_size is specified; for the model to support batching the shape should have at least 1 dimension and the first dimension must be -1, but it is [${fixed.dims}]`;
  const blocks = comparisons
    .filter(({ tensor }) => isWritten(tensor, 'dims'))
    .map(({ side, tensor, model }) => `\`${printTensor(side, correctTensor(tensor, model, false))}\``);
  const [first] = fixed.dims ?? [];
  const isExported = comparisons.every(({ model }) => (model.dims ? model.dims[0] === first : true)) && first;
  const fix = [
    `write \`max_batch_size: 0\`${blocks.length > 0 ? `, with the blocks ${blocks.join(' and ')}` : ''}`,
    ...(config.dynamic_batching?.preferred_batch_size.length && isWritten(config, 'dynamic_batching')
      ? [', and remove `dynamic_batching`']
      : []),
    '; or export the model with a dynamic first axis',
    ...(isExported ? [`; or, if ${first} is the batch size it was exported with, add ${FIXED_BATCH}`] : []),
  ];
  report.error('cannot-batch', location, problem, fix.join(''));
  return false;
}

/** A tensor as the config has it (`tensor`), and as the model file declares it (`model`). */
interface ConfigAndModelTensor {
  config: ModelConfig;
  side: TensorDirection;
  tensor: TensorConfig;
  model: DeclaredTensor;
  isTensorRt: boolean;
}

function subjectOf({ config, tensor }: ConfigAndModelTensor): string {
  return `model '${config.name}', tensor '${tensor.name}'`;
}

/** `fixEnding` is appended to a fix, and shows the whole corrected block. */
function checkTypeAndFlags(comparison: ConfigAndModelTensor, fixEnding: string, report: DiagnosticCollector): void {
  const { tensor, model, isTensorRt } = comparison;
  const subject = subjectOf(comparison);
  const actual = model.datatype && configType(model.datatype);
  if (actual !== tensor.data_type) {
    const written = tensor.data_type === 'TYPE_INVALID' ? 'has no data_type' : `says ${tensor.data_type}`;
    const problem = `${subject}: the model has ${actual ?? 'no tensor of a type that can be served'}, but the config ${written}`;
    report.error(
      'type-mismatch',
      at(tensor, 'data_type'),
      problem,
      actual ? `write \`data_type: ${actual}\`${fixEnding}` : NOT_A_TENSOR,
    );
  }
  if ('optional' in tensor && tensor.optional && !model.optional) {
    const problem = `${subject} is optional, but the model has no default for it`;
    report.error('invalid-tensor', at(tensor, 'optional'), problem, 'remove `optional`');
  }
  if (isTensorRt && tensor.is_shape_tensor !== Boolean(model.isShape)) {
    const problem = `${subject} is ${model.isShape ? '' : 'not '}a shape tensor in the engine`;
    report.error(
      'invalid-tensor',
      at(tensor, 'is_shape_tensor'),
      problem,
      `write \`is_shape_tensor: ${Boolean(model.isShape)}\``,
    );
  }
}

interface ShapeMismatch {
  problem: string;
  /** The explanation that is put in front of the fix. It may be empty. */
  why: string;
  axis: number | undefined;
  isHarmless: boolean;
}

/**
 * Compares a tensor's dims with the model's. For a TensorRT engine, as in Triton, -1 on either side matches any size.
 */
function findShapeMismatch(comparison: ConfigAndModelTensor, declared: number[]): ShapeMismatch | undefined {
  const { config, side, tensor, model, isTensorRt } = comparison;
  if (isTensorRt && tensor.is_shape_tensor !== Boolean(model.isShape)) return undefined;
  const batches = config.max_batch_size > 0;
  const written = (tensor.reshape?.shape ?? tensor.dims).map(Number);
  const expected = configDims(model, declared, batches);
  if (expected.length === 0 && written.join() === '1') return undefined;

  const differs = (size: number, index: number) =>
    expected[index] !== -1 && expected[index] !== size && !(isTensorRt && size === -1);
  const axis = written.length === expected.length ? written.findIndex(differs) : undefined;
  if (axis === -1) return undefined;
  if (axis !== undefined && side === 'output' && written.every((size, index) => size === -1 || !differs(size, index))) {
    const problem = `${subjectOf(comparison)}: dims[${axis}] is always ${expected[axis]}, not -1`;
    return { problem, why: '', axis, isHarmless: true };
  }

  const full = batches ? [-1, ...written] : written;
  const shape = batches
    ? `an initial batch dimension because max_batch_size > 0 followed by the explicit tensor shape, making complete shape [${full}]`
    : `shape [${full}]`;
  const problem = `${subjectOf(comparison)}: the model expects ${declared.length} dimensions (shape [${declared}]) but the model configuration specifies ${full.length} dimensions (${shape})`;
  let why = axis === undefined ? '' : `dims[${axis}] is ${expected[axis]} in the model; `;
  if (batches && written.length === declared.length) why = 'max_batch_size already adds the batch axis; ';
  if (!batches && written.length === declared.length - 1)
    why = 'set `max_batch_size` if the first axis is the batch, or ';
  return { problem, why, axis, isHarmless: false };
}
