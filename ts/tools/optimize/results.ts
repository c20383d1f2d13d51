/** What `nereid optimize` found. `--json` writes it as it is, and docs/guides/optimizing.md describes it. */

import type { AgreementTask } from '../bench/agreement.js';

/** The version of the JSON report and of an entry's record. It goes up when a member goes, or changes its meaning. */
export const FORMAT_VERSION = 1;

/** What the winner is chosen for. */
export const GOALS = ['throughput', 'latency'] as const;
export type Goal = (typeof GOALS)[number];

/** A model's speed in one round. */
export interface RoundTiming {
  /** The median latency of one caller. */
  latencyMs: number;
  /** The throughput under load. */
  rowsPerSecond: number;
}

/** One form of the model. Its figures are missing from where it failed. */
export interface CandidateResult extends Partial<RoundTiming> {
  id: string;
  format: string;
  precision: string;
  /** An `accepted` candidate could have won, and a `rejected` one could not. */
  status: 'accepted' | 'rejected' | 'failed';
  /** Why it was rejected, or failed. */
  reason?: string;
  /** The size of its model files. */
  bytes?: number;
  /** How far its answers are the original's, from 0 to 1. */
  agreement?: number;
  /** The largest relative error of the converted model's own outputs. */
  outputError?: number;
  /** The share of labelled samples that it gets right. */
  accuracy?: number;
  /** How many times faster than the original it is, by the goal. */
  speedUp?: number;
  rounds: RoundTiming[];
  notes: string[];
  /** The versions of the Python packages that converted it. */
  tools: Record<string, string>;
}

export interface OptimizeResults {
  formatVersion: typeof FORMAT_VERSION;
  nereid: string;
  startedAt: string;
  machine: { cpu: string; cores: number; gpus: string[] };
  model: string;
  /** The model that was converted: `model` itself, or a member of that ensemble. */
  converted: string;
  task: AgreementTask;
  goal: Goal;
  /** The largest share of answers that may change. */
  maxLoss: number;
  samples: { areReal: boolean; calibration: number; judged: number };
  concurrency: number;
  secondsPerStep: number;
  notes: string[];
  /** The original is the first. */
  candidates: CandidateResult[];
  /** The `id` of the winner. */
  winner: string;
  /** The entry that `--output` wrote: its folder, its candidate's `id`, and the settings that were changed for it. */
  written?: { folder: string; id: string; tuning: string | undefined };
}
