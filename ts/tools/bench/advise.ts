/** Finds, by measuring them, the settings with the most throughput inside a latency budget. */

import { LoadError, messageOf } from '../../base/errors.js';
import {
  batchSizesToTry,
  changesFor,
  currentSettings,
  instanceCountsToTry,
  printChanges,
  type TuningCandidate,
} from './candidates.js';
import {
  bestStep,
  describeLevel,
  type LoadLevelResult,
  meetsBudget,
  type TuningAdvice,
  type TuningTrial,
} from './results.js';
import type { LoadGenerator } from './runner.js';
import type { PartialModelConfigJson } from './target.js';
import { showNumber } from './text.js';

/** What the search for better settings needs. */
export interface TuningContext {
  runner: Pick<LoadGenerator, 'measure' | 'schedule'>;
  config: PartialModelConfigJson | undefined;
  /** Reloads the model with this config, or else with its own. Undefined for a remote server. */
  reload: ((config?: PartialModelConfigJson) => Promise<void>) | undefined;
  /** The measurements of the model with its current config. */
  steps: LoadLevelResult[];
  budgetMs: number;
  requestRows: number;
  cores: number;
}

/** The least throughput ratio that counts as better. Two runs of one config can differ by less. */
export const WORTHWHILE_GAIN = 1.1;

export async function advise(tuning: TuningContext): Promise<TuningAdvice> {
  const { config, reload, steps, budgetMs } = tuning;
  const currentOutcome = describeOutcome(tuning, steps);
  if (!reload || !config) {
    const fix =
      "Other settings would mean reloading the server's model; to have them measured, run this on its machine with --model-repository.";
    return { summary: `As it is served, the model ${currentOutcome}. ${fix}`, trials: [] };
  }
  if (config.ensemble_scheduling) {
    const members = new Set(config.ensemble_scheduling.step?.map(({ model_name }) => model_name));
    const fix = `It has no batches or instances of its own; measure its members: ${[...members].join(', ')}.`;
    return { summary: `The ensemble ${currentOutcome}. ${fix}`, trials: [] };
  }

  const trials = await search(tuning, config, reload);
  const current = trials[0] as TuningTrial;
  const winner = bestTrial(trials, budgetMs);
  const keep = (why: string) => ({ summary: `The config as it is ${currentOutcome}. ${why}`, trials });
  if (!bestStep(winner.steps, budgetMs))
    return keep('No other setting meets it either; try a smaller input, or a faster runtime or device.');
  if (winner === current) return keep('Keep it: no other setting did clearly better.');

  // The best of several noisy trials is partly luck, so both are measured once more, from the same level.
  const changes = changesFor(config, winner);
  const repeat = async (trial: TuningTrial, loaded?: PartialModelConfigJson) => {
    await reload(loaded);
    return searchLevels(tuning, bestStep(winner.steps, budgetMs)?.level, `confirming ${describeSettings(trial)}`);
  };
  const before = await repeat(current);
  const after = await repeat(winner, { ...config, ...changes });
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

export function describeSettings({ maxBatchSize, instances, isCurrent }: TuningTrial): string {
  const settings = `max_batch_size ${maxBatchSize}, ${instances} instance${instances === 1 ? '' : 's'}`;
  return isCurrent ? `${settings} (as it is)` : settings;
}

/** Tries batch sizes, and then instance counts with the best of those. The first trial is the current config. */
async function search(
  tuning: TuningContext,
  config: PartialModelConfigJson,
  reload: (config: PartialModelConfigJson) => Promise<void>,
): Promise<TuningTrial[]> {
  const { budgetMs, requestRows, runner } = tuning;
  const trials: TuningTrial[] = [{ ...currentSettings(config), isCurrent: true, steps: tuning.steps }];
  const attempt = async (candidate: TuningCandidate) => {
    const from = bestStep(bestTrial(trials, budgetMs).steps, budgetMs)?.level;
    const trial: TuningTrial = { ...candidate, isCurrent: false, steps: [] };
    try {
      await reload({ ...config, ...changesFor(config, candidate) });
      trial.steps = await searchLevels(tuning, from, `trying ${describeSettings(trial)}`);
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

/** Measures load levels from `from`: upwards while the latency budget is met, or else downwards until it is. */
async function searchLevels(
  { runner, budgetMs }: TuningContext,
  from: number | undefined,
  purpose: string,
): Promise<LoadLevelResult[]> {
  const { levels } = runner.schedule;
  const start = from ?? (levels[0] as number);
  const steps = [await runner.measure(start, purpose)];
  const isInside = meetsBudget(steps[0] as LoadLevelResult, budgetMs);
  for (const level of isInside ? levels.filter((it) => it > start) : levels.filter((it) => it < start).reverse()) {
    const step = await runner.measure(level, purpose);
    steps.push(step);
    if (meetsBudget(step, budgetMs) !== isInside) break;
  }
  return steps.sort((a, b) => a.level - b.level);
}

/** The trial with the most throughput. A later one wins only if it is clearly better than an earlier one. */
function bestTrial(trials: readonly TuningTrial[], budgetMs: number): TuningTrial {
  return trials.reduce((best, trial) => (isClearlyBetter(trial.steps, best.steps, budgetMs) ? trial : best));
}

function isClearlyBetter(
  steps: readonly LoadLevelResult[],
  than: readonly LoadLevelResult[],
  budgetMs: number,
): boolean {
  const throughput = (taken: readonly LoadLevelResult[]) => bestStep(taken, budgetMs)?.rowsPerSecond ?? 0;
  return throughput(steps) > throughput(than) * WORTHWHILE_GAIN;
}

function describeOutcome({ runner, budgetMs }: TuningContext, steps: readonly LoadLevelResult[]): string {
  const best = bestStep(steps, budgetMs);
  if (best) {
    const level = describeLevel(runner.schedule.mode, best.level);
    return `does ${showNumber(best.rowsPerSecond)} rows/s at ${level}, with a p99 of ${showNumber(best.latencyMs?.p99)} ms`;
  }
  const lowest = Math.min(...steps.flatMap((step) => (meetsBudget(step) ? (step.latencyMs?.p99 ?? []) : [])));
  return `misses the budget: ${lowest < Infinity ? `its lowest p99 is ${showNumber(lowest)} ms` : 'it left requests unanswered'}`;
}
