/** The rules for `input` and `output` that need no model file. Messages keep Triton's wording, which tools match on. */

import type { DiagnosticCollector } from '../base/diagnostic.js';
import { at, type ModelConfig, type TensorConfig } from './schema.js';

const DIMENSION_RULE = 'must be integer >= 1, or -1 to indicate a variable-size dimension';

export function validateTensors(config: ModelConfig, report: DiagnosticCollector): void {
  for (const side of ['input', 'output'] as const) {
    const names = new Set<string>();
    for (const tensor of config[side]) {
      const fail: TensorErrorReporter = (field, problem, fix, item) => {
        const subject = tensor.name ? `model ${side} '${tensor.name}'` : `model ${side}`;
        report.error('invalid-tensor', at(tensor, field, item), `${subject} ${problem} for ${config.name}`, fix);
      };
      if (!tensor.name) fail('name', "must specify 'name'");
      else if (names.has(tensor.name)) fail('name', 'is listed twice', 'remove one of them');
      names.add(tensor.name);
      if (tensor.data_type === 'TYPE_INVALID')
        fail('data_type', "must specify 'data_type'", 'add, for example, `data_type: TYPE_FP32`');
      validateShape(config, tensor, fail);
      validateLayout(config, tensor, fail);
    }
  }
  validateBatchTensors(config, report);
}

type TensorErrorReporter = (field: keyof TensorConfig, problem: string, fix?: string, item?: number) => void;

function validateShape(config: ModelConfig, { dims, reshape }: TensorConfig, fail: TensorErrorReporter): void {
  const isInvalid = (size: bigint) => size !== -1n && (size < 1n || size > Number.MAX_SAFE_INTEGER);
  const batches = config.max_batch_size > 0;
  if (dims.length === 0) {
    fail(
      'dims',
      "must specify 'dims'",
      `for one value write \`dims: [1]\`${batches ? ' and `reshape { shape: [] }`' : ''}`,
    );
  } else if (dims.some(isInvalid)) {
    fail('dims', `dimension ${DIMENSION_RULE}`, undefined, dims.findIndex(isInvalid));
  } else if (reshape?.shape.some(isInvalid)) {
    fail('reshape', `reshape dimensions ${DIMENSION_RULE}`);
  } else if (reshape?.shape.length === 0 && !batches) {
    fail(
      'reshape',
      'cannot have empty reshape for non-batching model as scalar tensors are not supported',
      'remove `reshape`: `dims: [1]` stands for a scalar',
    );
  } else if (reshape) {
    const written = segmentSizes(dims);
    const reshaped = segmentSizes(reshape.shape);
    const sizes = `dims are [${dims}], and the reshape is [${reshape.shape}]`;
    if (written.length !== reshaped.length && written.length > 1 && reshaped.length > 1) {
      fail('reshape', 'has different number of variable-size dimensions for dims and reshape', sizes);
    } else if (written.join() !== reshaped.join()) {
      fail('reshape', 'has different size for dims and reshape', sizes);
    }
  }
}

/** The number of elements in each stretch of fixed dimensions between the -1s of a shape. */
function segmentSizes(dims: readonly bigint[]): bigint[] {
  const products = [1n];
  for (const size of dims) products.push(size === -1n ? 1n : (products.pop() ?? 1n) * size);
  return products;
}

function validateLayout({ backend }: ModelConfig, tensor: TensorConfig, fail: TensorErrorReporter): void {
  if ('format' in tensor && tensor.format !== 'FORMAT_NONE' && tensor.dims.length !== 3) {
    fail('dims', `has ${tensor.dims.length} dims, but model input NHWC/NCHW require 3 dims`, 'remove `format`');
  }
  if (backend === 'tensorrt') return;
  if (tensor.is_shape_tensor)
    fail('is_shape_tensor', 'is a shape tensor, but shape tensors are only supported for TensorRT platform');
  if (tensor.is_non_linear_format_io) {
    fail(
      'is_non_linear_format_io',
      'is non-linear, but Non-linear IO format is only supported for the TensorRT platform',
    );
  }
}

function validateBatchTensors(config: ModelConfig, report: DiagnosticCollector): void {
  const targets = new Set<string>();
  for (const side of ['input', 'output'] as const) {
    for (const entry of config[`batch_${side}`]) {
      const fail = (field: 'source_input' | 'target_name' | 'kind', problem: string) =>
        report.error('invalid-tensor', at(entry, field), problem);
      const { kind, source_input: sources } = entry;
      if (config.max_batch_size === 0) fail('kind', `batch ${side}s need a max_batch_size`);
      if (sources.length !== 1)
        fail('source_input', `batch ${side} kind '${kind}' expects 1 source input, got ${sources.length}`);
      for (const source of sources) {
        if (!config.input.some(({ name }) => name === source))
          fail('source_input', `unknown source input name '${source}'`);
      }
      if ('data_type' in entry) {
        if (!['TYPE_INT32', 'TYPE_FP32'].includes(entry.data_type))
          fail('kind', 'batch input data type must be TYPE_INT32 or TYPE_FP32');
        continue;
      }
      for (const target of entry.target_name) {
        if (!config.output.some(({ name }) => name === target))
          fail('target_name', `unknown target output name '${target}'`);
        if (targets.has(target)) fail('target_name', `target output name '${target}' can only be specified once`);
        targets.add(target);
      }
    }
  }
}
