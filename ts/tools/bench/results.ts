/** What a benchmark found. `--json` writes it as it is, and docs/guides/benchmarking.md describes it. */

import type { TensorMetadata } from '../../protocol/types.js';
import type { Agreement } from './agreement.js';
import type { ThroughputAndLatency } from './load.js';

/** The version of the JSON report. It goes up when a member is removed or changes its meaning. */
export const FORMAT_VERSION = 1;

/** How load is set: by the number of concurrent callers, or by requests per second. */
export type LoadMode = 'concurrency' | 'rate';

/** The measurements at one level of load. */
export interface LoadLevelResult extends ThroughputAndLatency {
  /** The number of concurrent callers, or of requests planned for each second. */
  level: number;
  /** The mean number of rows in each run of the model, if the server keeps statistics. */
  meanBatchSize: number | undefined;
  /** Set if the sending thread was busy throughout, so that the model may be able to do more. */
  isSenderBound: boolean;
}

/** The measurements of a model with one batch size and instance count. */
export interface TuningTrial {
  maxBatchSize: number;
  /** The number of instances in each instance group. */
  instances: number;
  /** Set for the trial of the model's own config, unchanged. */
  isCurrent: boolean;
  steps: LoadLevelResult[];
  /** Why the model failed to load with these settings. */
  error?: string;
}

/** The settings recommended for a latency budget, and the trials behind them. */
export interface TuningAdvice {
  summary: string;
  /** Lines for config.pbtxt, if other settings did better. */
  config?: string;
  trials: TuningTrial[];
}

export interface ModelBenchResult {
  name: string;
  platform: string;
  inputs: TensorMetadata[];
  notes: string[];
  steps: LoadLevelResult[];
  /** How many requests were sent to check and warm up the model, and not timed. */
  untimedRequests: number;
  advice?: TuningAdvice;
  /** How its answers compare with those of the first model, if they can be compared. */
  agreement?: Agreement;
  /** Why the model could not be measured. */
  error?: string;
}

/** The whole report of one `nereid bench` run. */
export interface BenchResults {
  formatVersion: typeof FORMAT_VERSION;
  nereid: string;
  startedAt: string;
  target: string;
  /** The machine that sent the requests. */
  machine: { cpu: string; cores: number; node: string };
  mode: LoadMode;
  secondsPerStep: number;
  latencyBudgetMs: number | undefined;
  models: ModelBenchResult[];
}

/** Whether every request was answered, with p99 inside the budget. */
export function meetsBudget({ failed, unsent, latencyMs }: LoadLevelResult, budgetMs = Infinity): boolean {
  return failed + unsent === 0 && latencyMs !== undefined && latencyMs.p99 <= budgetMs;
}

/** Of the steps that meet the budget, the one with the most throughput. */
export function bestStep(steps: readonly LoadLevelResult[], budgetMs: number | undefined): LoadLevelResult | undefined {
  return steps.filter((step) => meetsBudget(step, budgetMs)).sort((a, b) => b.rowsPerSecond - a.rowsPerSecond)[0];
}

export function describeLevel(mode: LoadMode, level: number): string {
  return mode === 'rate' ? `${level} requests/s` : `concurrency ${level}`;
}
