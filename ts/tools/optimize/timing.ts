/** Times served entries in@@rounds, and tells a lead from noise. */

import { invalid } from '../../base/errors.js';
import type { InferRequest } from '../../protocol/types.js';
import { WORTHWHILE_GAIN } from '../bench/advise.js';
import type { Goal, RoundTiming } from './results.js';
import type { ServingProcess } from './serving-process.js';

export interface TimingOptions {
  /** The callers under load. */
  concurrency: number;
  seconds: number;
  timeoutSeconds: number;
  step(name: string): void;
}

/** An entry to time. `fail` is told if it stops working, and it is then left out. */
export interface TimedEntry {
  serving: ServingProcess;
  rounds: RoundTiming[];
  fail(error: unknown): void;
}

const ROUNDS = 3;

/** Puts a model under load for a moment, so that one which cannot take it is found before the conversions. */
export async function checkLoad(
  serving: ServingProcess,
  requests: InferRequest[],
  { concurrency, timeoutSeconds }: TimingOptions,
): Promise<void> {
  await serving.call('setTimedRequests', requests);
  const [error] = (await serving.call('measure', concurrency, 0, timeoutSeconds)).errors;
  if (error) throw invalid(`the original fails under ${concurrency} callers: ${error.message}; lower --concurrency`);
}

/** Times each entry once in each round, so that a drift in the machine's speed hits all alike. */
export async function timeInRounds(
  entries: TimedEntry[],
  requests: InferRequest[],
  options: TimingOptions,
): Promise<void> {
  const { concurrency, seconds, timeoutSeconds, step } = options;
  const working = new Set(entries);
  const measure = async (serving: ServingProcess, level: number) => {
    const load = await serving.call('measure', level, seconds, timeoutSeconds);
    if (load.failed > 0) throw invalid(`${load.failed} requests failed under load: ${load.errors[0]?.message}`);
    return load;
  };
  const forEach = async (work: (entry: TimedEntry) => Promise<unknown>) => {
    for (const entry of working)
      await work(entry).catch((error) => {
        working.delete(entry);
        entry.fail(error);
      });
  };

  step('warming up');
  // This is when the server probes whether a model's rows may share a batch.
  await forEach(({ serving }) => serving.call('setTimedRequests', requests).then(() => measure(serving, concurrency)));
  for (let round = 1; round <= ROUNDS; round++) {
    step(`timing, round ${round} of ${ROUNDS}`);
    await forEach(async ({ serving, rounds }) => {
      const latencyMs = (await measure(serving, 1)).latencyMs?.p50 ?? Infinity;
      rounds.push({ latencyMs, rowsPerSecond: (await measure(serving, concurrency)).rowsPerSecond });
    });
  }
}

/** The figure of a timing that the goal wants high. */
export function speedOf({ latencyMs = Infinity, rowsPerSecond = 0 }: Partial<RoundTiming>, goal: Goal): number {
  return goal === 'latency' ? 1 / latencyMs : rowsPerSecond;
}

/** The fastest. A later one wins only if it is ahead in every round, and usually by a margin that noise does not give. */
export function findFastest<Timed extends { rounds: RoundTiming[] }>(first: Timed, others: Timed[], goal: Goal): Timed {
  const isClearlyFaster = (timed: Timed, than: Timed) => {
    const ratios = timed.rounds.map((timing, round) => speedOf(timing, goal) / speedOf(than.rounds[round] ?? {}, goal));
    return ratios.length === ROUNDS && Math.min(...ratios) > 1 && median(ratios) >= WORTHWHILE_GAIN;
  };
  return others.reduce((best, timed) => (isClearlyFaster(timed, best) ? timed : best), first);
}

export function median(values: number[]): number {
  return values.toSorted((a, b) => a - b)[values.length >> 1] ?? Number.NaN;
}
