/** Validates a config, apart from its tensors and instances. Messages keep Triton's wording, which tools match on. */

import type { DiagnosticCollector, Location } from '../base/diagnostic.js';
import { validateEnsemble } from './ensemble.js';
import {
  at,
  type ModelConfig,
  type ModelDynamicBatching,
  type ModelSequenceBatching,
  type ModelSequenceBatchingControl,
} from './schema.js';

type ErrorReporter = (location: Location | undefined, problem: string, fix?: string) => void;

export function validateConfig(config: ModelConfig, report: DiagnosticCollector): void {
  const { name, max_batch_size, dynamic_batching, sequence_batching, ensemble_scheduling } = config;
  const fail: ErrorReporter = (location, problem, fix) =>
    report.error('invalid-config', location, `${problem} for ${name}`, fix);
  if (max_batch_size < 0)
    fail(
      at(config, 'max_batch_size'),
      "'max_batch_size' must be non-negative value",
      'write `max_batch_size: 0` for a model that does not batch, or the most rows that a batch may have',
    );
  if (dynamic_batching) validateDynamicBatching(dynamic_batching, fail);
  validateEnsemble(config, report);
  if (sequence_batching) validateSequenceBatching(sequence_batching, fail);
  if ((config.platform === 'ensemble') !== Boolean(ensemble_scheduling)) {
    const problem = ensemble_scheduling
      ? `ensemble scheduling cannot be set for model '${name}' whose platform is not ensemble`
      : `ensemble scheduling must be set for ensemble ${name} whose platform is ensemble`;
    report.error('invalid-config', at(config, 'platform'), problem);
  }
  if (config.response_cache?.enable && (sequence_batching || config.model_transaction_policy?.decoupled)) {
    const problem = `Response Cache does not currently support model ${name}, which is stateful or decoupled`;
    report.error('invalid-config', at(config, 'response_cache'), problem, 'remove `response_cache`');
  }
  for (const control of config.model_metrics?.metric_control ?? []) {
    if (!control.metric_identifier) fail(at(control), "metric control must specify 'metric_identifier'");
    else if (!control.metric_identifier.family)
      fail(at(control, 'metric_identifier'), "metric identifier must specify non-empty 'family'");
    if (!control.histogram_options) fail(at(control), "metric control must specify 'histogram_options'");
    else if (control.histogram_options.buckets.length === 0)
      fail(at(control, 'histogram_options'), "histogram options must specify non-empty 'buckets'");
  }
}

/** Checks `preferred_batch_size`. It runs after completion, which may raise `max_batch_size`. */
export function validatePreferredSizes(config: ModelConfig, report: DiagnosticCollector): void {
  const batching = config.dynamic_batching ?? config.sequence_batching?.oldest;
  const subject = config.dynamic_batching
    ? 'dynamic batching preferred size'
    : 'sequence batching preferred batch size';
  const fitting = batching?.preferred_batch_size.filter((size) => size > 0 && size <= config.max_batch_size) ?? [];
  batching?.preferred_batch_size.forEach((size, index) => {
    if (size > 0 && size <= config.max_batch_size) return;
    const problem = `${subject} must be ${size > 0 ? '<= max batch size' : 'positive'} for ${config.name}`;
    report.error(
      'invalid-config',
      at(batching, 'preferred_batch_size', index),
      `${problem}: it is ${size}, and max_batch_size is ${config.max_batch_size}`,
      fitting.length > 0
        ? `write \`preferred_batch_size: [${fitting.join(', ')}]\`, or raise max_batch_size`
        : 'remove `preferred_batch_size`, or raise max_batch_size',
    );
  });
}

function validateDynamicBatching(batching: ModelDynamicBatching, fail: ErrorReporter): void {
  const { priority_levels: levels, default_queue_policy, priority_queue_policy } = batching;
  const isOutside = (level: bigint) => levels > 0n && (level < 1n || level > levels);
  if (isOutside(batching.default_priority_level)) {
    fail(
      at(batching, 'default_priority_level'),
      `default priority level must be in range [1, ${levels}]`,
      'set `default_priority_level`; 1 is the highest',
    );
  }
  for (const level of [...priority_queue_policy.keys()].filter(isOutside)) {
    fail(
      at(batching, 'priority_queue_policy', level),
      `priority queue policy must have priority level in range [1, ${levels}]`,
    );
  }
  if (!batching.preserve_ordering) return;
  if (levels > 1n)
    fail(at(batching, 'priority_levels'), "Only one priority level is allowed when 'preserve_ordering' is true");
  for (const policy of [default_queue_policy, ...priority_queue_policy.values()]) {
    if (policy?.timeout_action !== 'DELAY' || policy.default_timeout_microseconds === 0n) continue;
    fail(
      at(policy, 'timeout_action'),
      "Queue policy can not have DELAY as timeout action when 'preserve_ordering' is true",
    );
  }
}

function validateSequenceBatching({ control_input, direct }: ModelSequenceBatching, fail: ErrorReporter): void {
  const names = new Set<string>();
  const kinds = new Set<string>();
  for (const input of control_input) {
    if (!input.name) fail(at(input), 'sequence batching control tensor must have a name');
    else if (names.has(input.name))
      fail(
        at(input, 'name'),
        `sequence batching control tensor '${input.name}' is specified for multiple control kinds`,
      );
    names.add(input.name);
    for (const control of input.control) {
      if (kinds.has(control.kind))
        fail(at(control, 'kind'), `sequence batching specifies multiple ${control.kind} tensors`);
      kinds.add(control.kind);
      const problem = controlProblem(control);
      if (problem) fail(at(control), `sequence batching ${problem} for ${control.kind}`);
    }
  }
  if (direct && !(direct.minimum_slot_utilization >= 0 && direct.minimum_slot_utilization <= 1)) {
    fail(
      at(direct, 'minimum_slot_utilization'),
      'sequence batching minimum slot utilization must be in range (0.0, 1.0]',
    );
  }
}

function controlProblem(control: ModelSequenceBatchingControl): string | undefined {
  const lists = [control.int32_false_true, control.fp32_false_true, control.bool_false_true].filter(
    (list) => list.length > 0,
  );
  const choices = "'int32_false_true', 'fp32_false_true' or 'bool_false_true'";
  if (control.kind === 'CONTROL_SEQUENCE_CORRID') {
    if (lists.length > 0) return `must not specify ${choices}`;
    return /^TYPE_(U?INT(32|64)|STRING)$/.test(control.data_type)
      ? undefined
      : 'has an unexpected data type for control';
  }
  if (lists.length !== 1) return `must specify either ${choices}`;
  return lists[0]?.length === 2 ? undefined : 'control must have exactly 2 entries';
}
