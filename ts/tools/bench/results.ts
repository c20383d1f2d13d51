/** What a benchmark found. `--json` writes it as it is, and docs/guides/benchmarking.md describes it. */

import type { TensorMetadata } from '../../protocol/types.js';
import type { Load } from './load.js';

/** Goes up when a member is removed or changes its meaning. */
export const FORMAT_VERSION = 1;

export type Mode = 'concurrency' | 'rate';

export interface Step extends Load {
  /** The callers, or the requests planned for each second. */
  level: number;
  /** Rows in each run of the model, if the server keeps statistics. */
  meanBatchSize: number | undefined;
  /** The thread that sends was busy throughout, so the model may be able to do more. */
  isSenderBound: boolean;
}

export interface Trial {
  maxBatchSize: number;
  /** In each instance group. */
  instances: number;
  /** The model's own config, unchanged. */
  isCurrent: boolean;
  steps: Step[];
  /** Why the model did not load so. */
  error?: string;
}

export interface Advice {
  summary: string;
  /** Lines for config.pbtxt, if other settings did better. */
  config?: string;
  trials: Trial[];
}

export interface ModelResult {
  name: string;
  platform: string;
  inputs: TensorMetadata[];
  notes: string[];
  steps: Step[];
  /** Sent to check and to warm up the model. */
  untimedRequests: number;
  advice?: Advice;
  /** Why it was not measured. */
  error?: string;
}

export interface Results {
  formatVersion: typeof FORMAT_VERSION;
  nereid: string;
  startedAt: string;
  target: string;
  /** The one that sent the requests. */
  machine: { cpu: string; cores: number; node: string };
  mode: Mode;
  secondsPerStep: number;
  latencyBudgetMs: number | undefined;
  models: ModelResult[];
}

/** Whether every request was answered, with p99 inside the budget. */
export function holds({ failed, unsent, latencyMs }: Step, budgetMs = Infinity): boolean {
  return failed + unsent === 0 && latencyMs !== undefined && latencyMs.p99 <= budgetMs;
}

/** Of those that hold, the one with the most throughput. */
export function bestStep(steps: readonly Step[], budgetMs: number | undefined): Step | undefined {
  return steps.filter((step) => holds(step, budgetMs)).sort((a, b) => b.rowsPerSecond - a.rowsPerSecond)[0];
}

export function describeLevel(mode: Mode, level: number): string {
  return mode === 'rate' ? `${level} requests/s` : `concurrency ${level}`;
}
