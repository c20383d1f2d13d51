/** Decides whether a model's requests may share a batch, and which checks of its batched answers must pass first. */

import { planBuckets } from '../../backends/cuda-graphs.js';
import type { DiagnosticCollector } from '../../base/diagnostic.js';
import { at, isWritten, type ModelConfig } from '../../config/schema.js';
import type { SchedulingPlan } from '../../native/addon.js';
import type { ModelPlanInputs } from './source.js';
import { defaultMaxBatchTokens, findTokenTensors } from './tokens.js';

type BatchingPlan = Pick<
  SchedulingPlan,
  'merge' | 'triesBatches' | 'rowProbe' | 'onGpu' | 'takesFiller' | 'buckets' | 'maxBatchTokens' | 'boundsRunTime'
>;

export function planBatching(source: ModelPlanInputs, report: DiagnosticCollector): BatchingPlan {
  const { config, backend, settings } = source;
  // A model that keeps its sequences' state itself must see each request exactly once.
  const mayRerun = !config.sequence_batching || config.sequence_batching.state.length > 0;
  const isChecked = settings.batching === 'auto' && mayRerun;
  const mayMix = isChecked && Boolean(rowDependence(source) ?? source.rowDoubt) && !config.sequence_batching;
  const probes = isChecked && !backend.keepsRowsApart && !mayMix && !source.rowDoubt;
  const onGpu = config.instance_group.some(({ kind }) => kind !== 'KIND_CPU');
  const maxBatchTokens = settings.maxBatchTokens ?? defaultMaxBatchTokens(onGpu);
  // A config that names its batch sizes gets them.
  const hasBudget = settings.maxBatchTokens !== undefined || !config.dynamic_batching?.preferred_batch_size.length;
  return {
    merge: mayMerge(source, report),
    triesBatches: isChecked && (!backend.keepsRowsApart || Boolean(settings.padding)),
    rowProbe: !probes ? 'off' : asksForBatching(config) ? 'warns' : 'decides',
    onGpu,
    maxBatchTokens: (hasBudget && findTokenTensors(source) && maxBatchTokens) || undefined,
    boundsRunTime: hasBudget && !onGpu && settings.maxBatchTokens === undefined,
    takesFiller: !config.sequence_batching && !isRagged(config) && !source.fixedBatch && !mayMix,
    buckets: source.hasGraphs ? planBuckets(config) : [],
  };
}

/** Whether the user wrote `dynamic_batching`. One that auto-completion added does not count. */
function asksForBatching(config: ModelConfig): boolean {
  return Boolean(config.dynamic_batching) && isWritten(config, 'dynamic_batching');
}

function isRagged({ input, batch_input }: ModelConfig): boolean {
  return batch_input.length > 0 || input.some(({ allow_ragged_batch }) => allow_ragged_batch);
}

/**
 * Why a row depends on others in its batch. Unset for ragged inputs, since the analysis takes the first axis for the
 * batch.
 */
function rowDependence({ config, dependsOnBatch }: ModelPlanInputs): string | undefined {
  return isRagged(config) ? undefined : dependsOnBatch;
}

/** Whether requests may be merged into one batch. `max_batch_size` alone is enough, since users expect it to batch. */
function mayMerge(source: ModelPlanInputs, report: DiagnosticCollector): boolean {
  const { config, backend, mixesRows, settings } = source;
  if (config.max_batch_size <= 1 || settings.batching === 'off' || backend.merges === 'never') return false;
  if (config.sequence_batching?.state.length && settings.batching === 'auto' && source.rowDoubt) {
    return mayMergeDependentRows(source, report);
  }
  // Models with sequences or batch inputs were built for the batches that their configs describe.
  if (config.sequence_batching || config.batch_input.length > 0) return true;
  if (backend.merges === 'if-asked' && !config.dynamic_batching && settings.batching !== 'on') return false;
  const shapeTensor = [...config.input, ...config.output].find(({ is_shape_tensor }) => is_shape_tensor);
  if (shapeTensor) {
    report.notice(
      'unbatchable',
      at(config, 'max_batch_size'),
      `model '${config.name}' runs each request alone, since '${shapeTensor.name}' is a shape tensor`,
    );
    return false;
  }
  if (settings.batching === 'on') return true;
  if (!mixesRows) return mayMergeDependentRows(source, report);
  const problem = `model '${config.name}' runs each request alone, since it may not give one row per input row: ${mixesRows}`;
  const fix =
    'if each row does belong to one input row, set the parameter nereid.batching to "on"; "off" ends this warning';
  report.warning('unbatchable', at(config, 'max_batch_size'), problem, fix);
  return false;
}

function mayMergeDependentRows(source: ModelPlanInputs, report: DiagnosticCollector): boolean {
  const { config, rowDoubt } = source;
  const found = rowDependence(source);
  if (asksForBatching(config)) {
    const problem = `model '${config.name}' is batched, as its \`dynamic_batching\` asks, but ${found}`;
    const fix = 'for answers that do not depend on other callers, remove `dynamic_batching`';
    if (found) report.warning('rows-mix', at(config, 'dynamic_batching'), problem, fix);
    return true;
  }
  const cause = found ?? (rowDoubt && `its rows may depend on each other: ${rowDoubt}`);
  if (!cause) return true;
  const problem = `model '${config.name}' runs each request alone, since ${cause}`;
  // The check of padding would fail for the same cause, and blame the padding.
  const mustSkipChecks = config.sequence_batching || (found && source.settings.padding);
  const how = mustSkipChecks ? 'set the parameter nereid.batching to "on"' : 'write `dynamic_batching { }`';
  const fix = `to batch it all the same, ${how}`;
  report.notice('unbatchable', at(config, 'max_batch_size'), problem, fix);
  return false;
}
