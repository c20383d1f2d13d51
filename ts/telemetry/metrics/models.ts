/** The metrics of one version of a model. */

import type { ServedModelInfo } from '../../models/control/registry.js';
import { FIRST_RESPONSE_FAMILY } from '../../models/plan/metrics.js';
import type {
  CountAndDuration,
  DurationQuantiles,
  GenerationStats,
  HistogramSnapshot,
  ModelStats,
} from '../../native/addon.js';
import type { MetricsOptions } from '../../options/metrics.js';
import {
  distribute,
  type ExpositionBuilder,
  type FormattedLabels,
  formatLabels,
  type HistogramData,
  withLabel,
} from './exposition.js';

export const REFUSALS = [
  'nereid_request_refusals_total',
  'Inference requests that were turned away, by reason.',
] as const;

/** Each of Triton's failure reasons, with the finer reasons of ours that it covers. */
const TRITON_REASONS = {
  REJECTED: ['queue_full', 'queue_timeout', 'closing'],
  CANCELED: ['cancelled'],
  BACKEND: ['model_error'],
  OTHER: ['invalid'],
};

const BATCH_BOUNDS = [1, 2, 4, 8, 16, 32, 64, 128, 256, 512, 1024];

export function addModel(
  out: ExpositionBuilder,
  stats: ModelStats,
  serving: ServedModelInfo,
  options: Required<MetricsOptions>,
): void {
  const labels = formatLabels({ model: stats.name, version: stats.version, ...serving.labels });
  const faults = new Map(stats.faults);
  out.counter('nv_inference_request_success', 'Inference requests that succeeded.', labels, stats.success.count);
  for (const [reason, ours] of Object.entries(TRITON_REASONS)) {
    const count = ours.reduce((sum, fault) => sum + (faults.get(fault) ?? 0), 0);
    out.counter(
      'nv_inference_request_failure',
      'Inference requests that failed.',
      // In Triton's order, which patterns in users' scripts rely on.
      formatLabels({ model: stats.name, reason, version: stats.version, ...serving.labels }),
      count,
    );
  }
  out.counter('nv_inference_count', 'Rows inferred, without those from the cache.', labels, stats.inferenceCount);
  out.counter('nv_inference_exec_count', 'Batches run.', labels, stats.executionCount);
  out.gauge('nv_inference_pending_request_count', 'Requests accepted and not yet started.', labels, stats.pending);
  out.gauge('nv_model_load_duration_secs', 'How long the model took to load.', labels, serving.loadSeconds);
  addLatencies(out, stats, labels, serving.caches, options);

  for (const reason of [...TRITON_REASONS.REJECTED, ...TRITON_REASONS.OTHER])
    out.counter(...REFUSALS, withLabel(labels, 'reason', reason), faults.get(reason));
  const latency = timed(stats.latency, stats.success);
  const queued = timed(stats.queueTime, stats.queue);
  out.histogram('nereid_request_duration_seconds', 'From the queue to the answer, for successes.', labels, latency);
  out.histogram('nereid_queue_duration_seconds', 'The wait in the queue, for successes.', labels, queued);
  for (const [reason, count] of stats.closings)
    out.counter(
      'nereid_batches_total',
      'Batches formed, by why each was no larger.',
      withLabel(labels, 'reason', reason),
      count,
    );
  const sizes = distribute(
    BATCH_BOUNDS,
    stats.batches.map(({ size, compute }) => [size, compute.infer.count]),
  );
  out.histogram('nereid_batch_size', 'Rows in each batch that ran.', labels, sizes);
  if (stats.generation) addGeneration(out, stats.generation, labels);
}

function addGeneration(out: ExpositionBuilder, stats: GenerationStats, labels: FormattedLabels): void {
  const firstToken = timed(stats.firstTokenTime, stats.firstToken);
  out.histogram('nereid_time_to_first_token_seconds', 'From the queue to the first token.', labels, firstToken);
  out.counter('nereid_prompt_tokens_total', 'Tokens in prompts, once for each choice.', labels, stats.promptTokens);
  out.counter('nereid_reused_tokens_total', 'Prompt tokens that were in the cache.', labels, stats.reusedTokens);
  out.counter('nereid_generated_tokens_total', 'Tokens generated.', labels, stats.generatedTokens);
  out.counter('nereid_preemptions_total', 'Sequences paused since the cache was full.', labels, stats.preemptions);
  out.gauge('nereid_running_sequences', 'Sequences that are being generated.', labels, stats.runningSequences);
  const { cacheTokens, activeCacheTokens: active, idleCacheTokens: reusable } = stats;
  for (const [state, tokens] of Object.entries({ active, reusable, free: cacheTokens - active - reusable }))
    out.gauge('nereid_kv_cache_tokens', "The cache's cells, by their use.", withLabel(labels, 'state', state), tokens);
}

function addLatencies(
  out: ExpositionBuilder,
  stats: ModelStats,
  labels: FormattedLabels,
  caches: boolean,
  options: Required<MetricsOptions>,
): void {
  const add = (
    counter: string,
    summary: string,
    what: string,
    total: CountAndDuration,
    part: keyof DurationQuantiles,
  ) => {
    const help = `Microseconds that requests spent ${what}.`;
    const sum = microseconds(total.ns);
    const recent = stats.recent?.[part];
    if (options.counterLatencies) out.counter(counter, help, labels, sum);
    if (!recent) return;
    out.summary(
      summary,
      help,
      labels,
      options.summaryQuantiles.map((quantile, index) => [quantile, microseconds(recent[index] ?? Number.NaN)]),
      total.count,
      sum,
    );
  };
  const stages = [
    ['request', 'in the server', stats.success, 'success'],
    ['queue', 'in the queue', stats.queue, 'queue'],
    ['compute_input', 'while their batch was copied in', stats.compute.input, 'input'],
    ['compute_infer', 'while their batch ran', stats.compute.infer, 'infer'],
    ['compute_output', 'while their batch was copied out', stats.compute.output, 'output'],
  ] as const;
  for (const [name, what, total, part] of stages)
    add(`nv_inference_${name}_duration_us`, `nv_inference_${name}_summary_us`, what, total, part);
  const lookups = [
    ['hit', 'hits', 'cacheHit'],
    ['miss', 'misses', 'cacheMiss'],
  ] as const;
  for (const [name, plural, part] of caches ? lookups : []) {
    out.counter(`nv_cache_num_${plural}_per_model`, `Response cache ${plural}.`, labels, stats[part].count);
    add(
      `nv_cache_${name}_duration_per_model`,
      `nv_cache_${name}_summary_per_model`,
      `on cache ${plural}`,
      stats[part],
      part,
    );
  }
  if (options.histogramLatencies) {
    const distribution = timed(stats.firstResponse, stats.success, 1000);
    out.histogram(FIRST_RESPONSE_FAMILY, 'Milliseconds until the first response.', labels, distribution);
  }
}

function microseconds(nanoseconds: number): number {
  return Math.floor(nanoseconds / 1000);
}

function timed({ bounds, counts }: HistogramSnapshot, { count, ns }: CountAndDuration, perSecond = 1): HistogramData {
  const scale = (seconds: number) => Number((seconds * perSecond).toPrecision(15));
  return { bounds: perSecond === 1 ? bounds : bounds.map(scale), counts, count, sum: scale(ns / 1e9) };
}
