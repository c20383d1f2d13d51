/** Completes a config from its model's signature, and checks it against that signature. */

import type { DiagnosticCollector } from '../base/diagnostic.js';
import { checkAgainstSignature, checkNames } from '../config/agreement.js';
import { at, type ModelConfig } from '../config/schema.js';
import { completeFromSignature, type Signature } from '../config/signature.js';
import { validatePreferredSizes } from '../config/validate.js';
import { validateTensors } from '../config/validate-tensors.js';
import { type ModelParameterSettings, resolveFixedBatch } from './model-settings.js';

/** An auto-completed config, and the batch size that the model is fixed at, if any. */
export interface ConfigAndFixedBatch {
  config: ModelConfig;
  fixedBatch: number | undefined;
}

export function validateComplete(config: ModelConfig, report: DiagnosticCollector): void {
  validateTensors(config, report);
  validatePreferredSizes(config, report);
}

/** Returns undefined if this step finds an error. Errors that `report` already holds do not count. */
export function completeConfig(
  written: ModelConfig,
  signature: Signature | null,
  settings: ModelParameterSettings,
  report: DiagnosticCollector,
): ConfigAndFixedBatch | undefined {
  const own = report.apart();
  const completed = complete(written, signature, settings, own);
  report.adopt(own.diagnostics);
  return own.failed ? undefined : completed;
}

function complete(
  written: ModelConfig,
  signature: Signature | null,
  settings: ModelParameterSettings,
  report: DiagnosticCollector,
): ConfigAndFixedBatch {
  let config = written;
  const fixedBatch = resolveFixedBatch(settings, config, signature, report);
  if (signature && !report.failed) {
    config = checkNames(config, signature, report);
    if (settings.autoComplete) config = completeFromSignature(config, signature, { ...settings, fixedBatch }, report);
    config = checkAgainstSignature(config, signature, fixedBatch, report);
    if (!report.errors.some(({ code }) => code === 'incomplete-config')) validateComplete(config, report);
    if (!report.failed && config.output.length === 0) {
      const fix = 'list its inputs and outputs in the config';
      report.error('incomplete-config', at(config), `model '${config.name}' has no output`, fix);
    }
  }
  if (fixedBatch && config.max_batch_size === 0 && !report.failed) {
    const problem = `model '${config.name}' has nereid.fixed_batch, but no batch axis`;
    const fix = 'set `max_batch_size` to the most rows that a request may have, and leave the first axis out of `dims`';
    report.error('invalid-parameter', at(config, 'parameters', 'nereid.fixed_batch'), problem, fix);
  }
  return { config, fixedBatch };
}
