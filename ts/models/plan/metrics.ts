/** What a config says about its model's metrics. */

import type { DiagnosticCollector } from '../../base/diagnostic.js';
import { listInstances } from '../../config/instances.js';
import { at, type ModelConfig } from '../../config/schema.js';
import type { GpuInfo } from '../../native/addon.js';
import type { MetricsOptions } from '../../options/metrics.js';

export const FIRST_RESPONSE_FAMILY = 'nv_inference_first_response_histogram_ms';
const DEFAULT_BUCKETS_MS = [100, 500, 2000, 5000];

/**
 * A model's metric labels besides its name and version. Counts are per model, so one on several devices has no
 * `gpu_uuid`.
 */
export function metricLabels(
  config: ModelConfig,
  gpus: readonly GpuInfo[],
  report: DiagnosticCollector,
): Record<string, string> {
  const devices = new Set(listInstances(config.instance_group).map(({ gpu }) => gpu));
  const gpu = gpus.find(({ ordinal }) => devices.size === 1 && devices.has(ordinal));
  const labels: Record<string, string> = gpu ? { gpu_uuid: gpu.uuid } : {};
  for (const [tag, value] of config.metric_tags) {
    const label = `_${tag.replaceAll(/\W/g, '_').replace(/^_+/, '')}`;
    labels[label] = value;
    if (label === `_${tag}`) continue;
    const problem = `metric tag '${tag}' is not a Prometheus label name, and is written as ${label}`;
    report.warning('renamed-tag', at(config, 'metric_tags', tag), problem, 'use letters, digits and _');
  }
  return labels;
}

/** The bucket bounds of the first-response histogram, in seconds. Empty if histograms are off. */
export function planFirstResponseBounds(
  config: ModelConfig,
  options: MetricsOptions,
  report: DiagnosticCollector,
): number[] {
  let buckets = DEFAULT_BUCKETS_MS;
  for (const control of config.model_metrics?.metric_control ?? []) {
    const family = control.metric_identifier?.family;
    if (family === FIRST_RESPONSE_FAMILY) buckets = control.histogram_options?.buckets ?? buckets;
    else
      report.warning(
        'ignored',
        at(control),
        `the buckets of metric '${family}' cannot be set`,
        `only those of ${FIRST_RESPONSE_FAMILY} can`,
      );
  }
  if (!options.histogramLatencies) return [];
  return [...new Set(buckets.filter(Number.isFinite))].sort((a, b) => a - b).map((bound) => bound / 1000);
}
