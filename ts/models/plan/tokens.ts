/** Finds a text model's per-token tensors, so that the engine can run each text without the padding that it came with. */

import type { PerTokenTensorNames } from '../../backends/backend.js';
import type { TensorConfig } from '../../config/schema.js';
import type { ModelPlanInputs } from './source.js';

const MASKS = ['attention_mask', 'input_mask'];

/** The usual names of inputs with one value for each token. A model with others must list them in `nereid.pad`. */
const TOKEN_INPUTS = [...MASKS, 'input_ids', 'token_type_ids', 'segment_ids', 'position_ids'];

/** The tokens in a batch, by default. A CPU gains nothing from more, and a GPU little. */
const DEFAULT_MAX_BATCH_TOKENS = { cpu: 2048, gpu: 16_384 };

export function findTokenTensors({
  config,
  backend,
  settings,
  ensemble,
}: ModelPlanInputs): PerTokenTensorNames | undefined {
  if (config.max_batch_size <= 1 || backend.merges || ensemble || config.sequence_batching) return undefined;
  const { padding } = settings;
  const isVariable = ({ dims }: TensorConfig) => dims.includes(-1n);
  const inputs = config.input.filter((input) => (padding ? padding.values.has(input.name) : isVariable(input)));
  const outputs = config.output.filter((output) =>
    padding ? padding.axes.some(([name, axis]) => name === output.name && axis !== 'none') : isVariable(output),
  );
  const mask = inputs.find(({ name, dims }) => MASKS.includes(name) && dims.length === 1);
  const hasTokensFirst = inputs.every(
    ({ name, dims, reshape, allow_ragged_batch }) =>
      dims[0] === -1n && !reshape && !allow_ragged_batch && (padding || TOKEN_INPUTS.includes(name)),
  );
  // The probe that compares a padded text with an unpadded one could learn little from a label.
  const hasFloats = config.output.some(({ data_type }) => /^TYPE_(FP|BF)/.test(data_type));
  if (!mask || !hasTokensFirst || !hasFloats) return undefined;
  return { mask: mask.name, inputs: inputs.map(({ name }) => name), outputs: outputs.map(({ name }) => name) };
}

export function defaultMaxBatchTokens(onGpu: boolean): number {
  return DEFAULT_MAX_BATCH_TOKENS[onGpu ? 'gpu' : 'cpu'];
}
