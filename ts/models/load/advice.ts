/** Notices about configs that load and work, but could be faster. */

import type { Backend, BackendConfigureContext } from '../../backends/backend.js';
import type { DiagnosticCollector } from '../../base/diagnostic.js';
import { printTensor } from '../../config/print.js';
import { at, isWritten, type ModelConfig, type TensorConfig } from '../../config/schema.js';
import { looksBatchable, withDims } from '../../config/signature.js';
import { coreCount } from '../../native/process.js';
import type { ModelPlanInputs } from '../plan/source.js';

const SUGGESTED_BATCH_SIZE = 8;

export function adviseOnThreads(
  { config, parameters, report }: BackendConfigureContext,
  { threadsParameter: key }: Backend,
): void {
  const groups = config.instance_group.filter(({ kind }) => kind === 'KIND_CPU' || kind === 'KIND_AUTO');
  const cores = coreCount();
  const threads = Number(key && parameters.text(key)) || 0;
  const instances = groups.reduce((sum, { count }) => sum + Math.max(count, 1), 0);
  // Only explicit CPU groups of a runtime count: other models may mostly wait, and a group with no kind may get a GPU.
  const oversubscribed =
    key && instances > cores ? groups.find(({ kind, count }) => kind === 'KIND_CPU' && count > 1) : undefined;
  const onCores = `on ${cores} core${cores === 1 ? '' : 's'}, which they will fight over`;
  if (oversubscribed) {
    const fix = `write \`count: ${Math.max(1, cores - instances + oversubscribed.count)}\``;
    report.notice(
      'too-many-threads',
      at(oversubscribed, 'count'),
      `model '${config.name}' has ${instances} instances ${onCores}`,
      fix,
    );
  }
  const entry = config.parameters.get(key ?? '');
  if (threads > cores) {
    const problem = `model '${config.name}' runs ${threads} threads ${onCores}`;
    const fix = entry ? `write \`string_value: "${cores}"\`` : `set ${key} to ${cores}`;
    report.notice('too-many-threads', entry && at(entry, 'string_value'), problem, fix);
  }
}

/**
 * Suggests `max_batch_size` for a model that could batch and does not. `written` is the config before auto-completion.
 */
export function adviseOnBatching(written: ModelConfig, source: ModelPlanInputs, report: DiagnosticCollector): void {
  const { config, backend, signature, settings, mixesRows, dependsOnBatch, rowDoubt } = source;
  const isBatchingOff = settings.batching === 'off' || config.sequence_batching || backend.merges === 'never';
  if (
    isBatchingOff ||
    mixesRows ||
    dependsOnBatch ||
    rowDoubt ||
    config.max_batch_size > 1 ||
    !signature ||
    !looksBatchable(signature)
  )
    return;
  if ((signature.maxBatchSize ?? SUGGESTED_BATCH_SIZE) < 2) return;
  const tensors = (['input', 'output'] as const).flatMap((side) =>
    written[side]
      .filter(({ dims }) => dims.length > 0 && config.max_batch_size === 0)
      .map((tensor) => ({ side, tensor })),
  );
  const hasVariableFirstAxis = (tensor: TensorConfig) => tensor.dims[0] === -1n && !tensor.reshape;
  if (!tensors.every(({ tensor }) => hasVariableFirstAxis(tensor))) return;
  const samples =
    config.max_batch_size === 0 && config.model_warmup.length > 0
      ? "; then leave it out of the warm-up's dims too"
      : '';
  const blocks = tensors.map(
    ({ side, tensor }) => `\`${printTensor(side, withDims(tensor, tensor.dims.slice(1), true))}\``,
  );
  const size = `\`max_batch_size: ${Math.min(SUGGESTED_BATCH_SIZE, signature.maxBatchSize ?? SUGGESTED_BATCH_SIZE)}\``;
  const verb = isWritten(written, 'max_batch_size') ? 'write' : 'add';
  report.notice(
    'could-batch',
    at(written, 'max_batch_size'),
    `model '${config.name}' takes any size on its first axis, but its config has it run each request alone`,
    `if that axis is the batch, ${verb} ${size}${blocks.length > 0 ? `, with the blocks ${blocks.join(' and ')}` : ''}${samples}`,
  );
}
