/** Finds, by measuring them, the settings with the most throughput inside a latency budget. */

import { LoadError, messageOf } from '../../base/errors.js';
import {
  batchSizesToTry,
  type Candidate,
  changesFor,
  currentSettings,
  instanceCountsToTry,
  printChanges,
} from './candidates.js';
import { type Advice, bestStep, describeLevel, holds, type Step, type Trial } from './results.js';
import type { Runner } from './runner.js';
import type { ConfigJson } from './target.js';
import { showNumber } from './text.js';

export interface Tuning {
  runner: Pick<Runner, 'measure' | 'schedule'>;
  config: ConfigJson | undefined;
  /** With this config, or else the model's own. Absent for a remote server. */
  reload: ((config?: ConfigJson) => Promise<void>) | undefined;
  /** The sweep of the model as it is. */
  steps: Step[];
  budgetMs: number;
  requestRows: number;
  cores: number;
}

/** A smaller gain is within what two runs of one config differ by. */
const WORTHWHILE_GAIN = 1.1;

export async function advise(tuning: Tuning): Promise<Advice> {
  const { config, reload, steps, budgetMs } = tuning;
  const asItIs = describeOutcome(tuning, steps);
  if (!reload || !config) {
    const fix =
      "Other settings would mean reloading the server's model; to have them measured, run this on its machine with --model-repository.";
    return { summary: `As it is served, the model ${asItIs}. ${fix}`, trials: [] };
  }
  if (config.ensemble_scheduling) {
    const members = new Set(config.ensemble_scheduling.step?.map(({ model_name }) => model_name));
    const fix = `It has no batches or instances of its own; measure its members: ${[...members].join(', ')}.`;
    return { summary: `The ensemble ${asItIs}. ${fix}`, trials: [] };
  }

  const trials = await search(tuning, config, reload);
  const [current, winner] = [trials[0] as Trial, bestTrial(trials, budgetMs)];
  const keep = (why: string) => ({ summary: `The config as it is ${asItIs}. ${why}`, trials });
  if (!bestStep(winner.steps, budgetMs))
    return keep('No other setting meets it either; try a smaller input, or a faster runtime or device.');
  if (winner === current) return keep('Keep it: no other setting did clearly better.');

  // The best of several noisy trials is partly luck, so both are measured once more, from the same level.
  const changes = changesFor(config, winner);
  const repeat = async (trial: Trial, loaded?: ConfigJson) => {
    await reload(loaded);
    return climb(tuning, bestStep(winner.steps, budgetMs)?.level, `confirming ${describeSettings(trial)}`);
  };
  const [before, after] = [await repeat(current), await repeat(winner, { ...config, ...changes })];
  if (!isClearlyBetter(after, before, budgetMs))
    return keep(`Keep it: ${describeSettings(winner)} did better once, but not when both were measured again.`);
  const limit =
    winner.maxBatchSize < current.maxBatchSize
      ? ' If a caller may send more rows than max_batch_size, set the parameter nereid.split too.'
      : '';
  return {
    summary: `With the lines below in place of its own in config.pbtxt, the model ${describeOutcome(tuning, after)}. As it is, it ${describeOutcome(tuning, before)}.${limit}`,
    config: printChanges(changes),
    trials,
  };
}

export function describeSettings({ maxBatchSize, instances, isCurrent }: Trial): string {
  const settings = `max_batch_size ${maxBatchSize}, ${instances} instance${instances === 1 ? '' : 's'}`;
  return isCurrent ? `${settings} (as it is)` : settings;
}

/** Batch sizes first, then instance counts with the best of those. The first trial is the config as it is. */
async function search(
  tuning: Tuning,
  config: ConfigJson,
  reload: (config: ConfigJson) => Promise<void>,
): Promise<Trial[]> {
  const { budgetMs, requestRows, runner } = tuning;
  const trials: Trial[] = [{ ...currentSettings(config), isCurrent: true, steps: tuning.steps }];
  const attempt = async (candidate: Candidate) => {
    const from = bestStep(bestTrial(trials, budgetMs).steps, budgetMs)?.level;
    const trial: Trial = { ...candidate, isCurrent: false, steps: [] };
    try {
      await reload({ ...config, ...changesFor(config, candidate) });
      trial.steps = await climb(tuning, from, `trying ${describeSettings(trial)}`);
    } catch (error) {
      const diagnostic =
        error instanceof LoadError ? error.diagnostics.find(({ severity }) => severity === 'error') : undefined;
      trial.error = diagnostic?.message ?? messageOf(error);
    }
    trials.push(trial);
  };
  const { mode, levels } = runner.schedule;
  const rowsInFlight = mode === 'rate' ? Infinity : requestRows * Math.max(...levels);
  for (const maxBatchSize of batchSizesToTry(config, requestRows, rowsInFlight))
    await attempt({ ...currentSettings(config), maxBatchSize });
  const { maxBatchSize } = bestTrial(trials, budgetMs);
  for (const instances of instanceCountsToTry(config, tuning.cores)) await attempt({ maxBatchSize, instances });
  return trials;
}

/** From a level, up while the budget holds, or else down until it does. */
async function climb({ runner, budgetMs }: Tuning, from: number | undefined, purpose: string): Promise<Step[]> {
  const { levels } = runner.schedule;
  const start = from ?? (levels[0] as number);
  const steps = [await runner.measure(start, purpose)];
  const isInside = holds(steps[0] as Step, budgetMs);
  for (const level of isInside ? levels.filter((it) => it > start) : levels.filter((it) => it < start).reverse()) {
    const step = await runner.measure(level, purpose);
    steps.push(step);
    if (holds(step, budgetMs) !== isInside) break;
  }
  return steps.sort((a, b) => a.level - b.level);
}

/** A later trial has to be clearly better than an earlier one. */
function bestTrial(trials: readonly Trial[], budgetMs: number): Trial {
  return trials.reduce((best, trial) => (isClearlyBetter(trial.steps, best.steps, budgetMs) ? trial : best));
}

function isClearlyBetter(steps: readonly Step[], than: readonly Step[], budgetMs: number): boolean {
  const throughput = (taken: readonly Step[]) => bestStep(taken, budgetMs)?.rowsPerSecond ?? 0;
  return throughput(steps) > throughput(than) * WORTHWHILE_GAIN;
}

function describeOutcome({ runner, budgetMs }: Tuning, steps: readonly Step[]): string {
  const best = bestStep(steps, budgetMs);
  if (best) {
    const level = describeLevel(runner.schedule.mode, best.level);
    return `does ${showNumber(best.rowsPerSecond)} rows/s at ${level}, with a p99 of ${showNumber(best.latencyMs?.p99)} ms`;
  }
  const lowest = Math.min(...steps.flatMap((step) => (holds(step) ? (step.latencyMs?.p99 ?? []) : [])));
  return `misses the budget: ${lowest < Infinity ? `its lowest p99 is ${showNumber(lowest)} ms` : 'it left requests unanswered'}`;
}
