/** Nereid's own settings for a model. They live in `parameters`, so that Triton can still load the config. */

import { parseBoolean } from '../base/boolean.js';
import type { DiagnosticCollector } from '../base/diagnostic.js';
import type { ParameterReader } from '../config/parameters.js';
import { at, type ModelConfig } from '../config/schema.js';
import type { Signature } from '../config/signature.js';
import { TRAFFIC } from '../config/traffic.js';
import { readGraphBytes } from './cuda-graphs.js';
import { type IsolationSettings, readIsolation } from './isolation/settings.js';
import { type PaddingSettings, readPadding } from './padding-settings.js';

export interface ModelParameterSettings extends IsolationSettings {
  /** `auto` batches unless the model file shows that it is unsafe. */
  batching: 'auto' | 'on' | 'off';
  /** The one batch size that the model takes, or `true` for the size in the model file. */
  fixedBatch: number | boolean;
  defaultMaxBatchSize: number;
  autoComplete: boolean;
  graphBytes: number;
  /** The memory that the model counts for in lazy mode's budget, in place of an estimate. */
  memoryBytes: number | undefined;
  padding: PaddingSettings | undefined;
  /** Whether a request of more rows than `max_batch_size` runs in parts. Unset, the model's kind decides. */
  splits: boolean | undefined;
  maxBatchTokens: number | undefined;
  /** The outputs that `generate` returns unless a request names others. If it is empty, all are returned. */
  generateOutputs: string[];
  /** The outputs whose strings `generate` writes as JSON. */
  jsonOutputs: string[];
}

export function readSettings(
  config: ModelConfig,
  parameters: ParameterReader,
  autoComplete: boolean,
): ModelParameterSettings {
  const batching = parameters.read('nereid.batching', 'auto, on or off', (text) => {
    const enabled = parseBoolean(text);
    if (enabled === undefined) return text.toLowerCase() === 'auto' ? 'auto' : undefined;
    return enabled ? 'on' : 'off';
  });
  const fixedBatch = parameters.read('nereid.fixed_batch', 'true, false or a batch size', (text) =>
    /^[1-9]\d{0,5}$/.test(text) ? Number(text) : parseBoolean(text),
  );
  // The shares are read with the versions, before any backend is known.
  parameters.text(TRAFFIC);
  const defaultMaxBatchSize = parameters.integer('default-max-batch-size', 2 ** 31 - 1);
  return {
    batching: batching ?? 'auto',
    fixedBatch: fixedBatch ?? false,
    defaultMaxBatchSize: defaultMaxBatchSize ?? 4,
    autoComplete,
    graphBytes: readGraphBytes(config, parameters),
    memoryBytes: parameters.integer('nereid.memory_bytes', Number.MAX_SAFE_INTEGER),
    padding: readPadding(parameters),
    splits: parameters.boolean('nereid.split'),
    maxBatchTokens: parameters.integer('nereid.max_batch_tokens', 2 ** 31 - 1),
    generateOutputs: parameters.names('nereid.generate_outputs'),
    jsonOutputs: parameters.names('nereid.json_outputs'),
    ...readIsolation(parameters),
  };
}

/** The one batch size that the model takes, if batches of other sizes are to be split and padded to it. */
export function resolveFixedBatch(
  { fixedBatch }: ModelParameterSettings,
  config: ModelConfig,
  signature: Signature | null,
  report: DiagnosticCollector,
): number | undefined {
  if (fixedBatch === false) return undefined;
  const place = at(config, 'parameters', 'nereid.fixed_batch');
  const firstAxes = signature?.inputs.filter(({ optional }) => !optional).map(({ dims }) => dims?.[0] ?? -1);
  const declared = firstAxes?.find((size) => size > 0);
  // "1" is also how Triton's parameters say true.
  if (declared && [true, 1, declared].includes(fixedBatch)) return declared;
  if (declared) {
    const problem = `nereid.fixed_batch is ${fixedBatch}, but model '${config.name}' was exported with a batch of ${declared}`;
    return report.error('invalid-parameter', place, problem, 'write "true"');
  }
  if (fixedBatch !== true) return fixedBatch;
  if (signature) return report.notice('ignored', place, `model '${config.name}' already takes any batch size`);
  const problem = `the file of model '${config.name}' does not say which batch size it was exported with`;
  return report.error('invalid-parameter', place, problem, 'give nereid.fixed_batch that number');
}
