import { expect, test } from 'vitest';
import { advise } from '../../../ts/tools/bench/advise.js';
import { changesFor, printChanges } from '../../../ts/tools/bench/candidates.js';
import type { LoadLevelResult } from '../../../ts/tools/bench/results.js';
import type { PartialModelConfigJson } from '../../../ts/tools/bench/target.js';
import { scale } from '../../support/onnx.js';
import { model, serve } from '../../support/repository.js';

const LEVELS = [1, 4, 16, 64];
const CONFIG = { max_batch_size: 1, instance_group: [{ name: 'm', kind: 'KIND_CPU', count: 1 }] };

interface Simulation {
  /** Multiplies the speed of each load, counted from 0. */
  luck?: (load: number) => number;
  largestBatch?: number;
}

/** A model on two cores whose batch takes 10 ms, and 1 ms more for each row. */
async function adviseOnSimulation(budgetMs: number, { luck = () => 1, largestBatch = Infinity }: Simulation = {}) {
  let [loaded, loads]: [PartialModelConfigJson, number] = [CONFIG, 0];
  const measure = async (level: number) => {
    const running = Math.min(loaded.instance_group[0].count, 2, level);
    const batch = Math.min(loaded.max_batch_size, level / running);
    const rowsPerSecond = (luck(loads) * 1000 * running * batch) / (10 + batch);
    return {
      level,
      rowsPerSecond,
      failed: 0,
      unsent: 0,
      latencyMs: { p99: (1000 * level) / rowsPerSecond },
    } as LoadLevelResult;
  };
  const reload = async (config: PartialModelConfigJson = CONFIG) => {
    if (config.max_batch_size > largestBatch) throw new Error('the engine takes at most 4');
    [loaded, loads] = [config, loads + 1];
  };
  const runner = { measure, schedule: { mode: 'concurrency', levels: LEVELS } as never };
  const steps = await Promise.all(LEVELS.map(measure));
  return advise({ runner, config: CONFIG, reload, steps, budgetMs, requestRows: 1, cores: 2 });
}

test('suggests the most throughput that fits the budget', async () => {
  // Two batches of 8 take 18 ms. With 64 callers, no setting is under 42 ms.
  const { config, summary } = await adviseOnSimulation(30);
  expect(config).toBe('max_batch_size: 16\ninstance_group [{ kind: KIND_CPU count: 2 }]');
  expect(summary).toContain('does 889 rows/s at concurrency 16, with a p99 of 18 ms');
});

test('goes on past settings that do not load', async () => {
  const { config, trials } = await adviseOnSimulation(30, { largestBatch: 4 });
  expect(config).toContain('max_batch_size: 4\n');
  expect(trials.filter(({ error }) => error).map(({ maxBatchSize }) => maxBatchSize)).toEqual([16, 64]);
});

test('says how near the model comes to a budget that nothing meets', async () => {
  const { config, summary } = await adviseOnSimulation(5);
  expect(config).toBeUndefined();
  expect(summary).toContain('misses the budget: its lowest p99 is 11 ms. No other setting meets it either');
});

test('does not suggest what was only lucky', async () => {
  const { config, summary } = await adviseOnSimulation(11.5, { luck: (load) => (load === 1 ? 1.2 : 1) });
  expect(config).toBeUndefined();
  expect(summary).toContain('did better once, but not when both were measured again');
});

test("the pasted lines load as the settings that were measured, and keep the user's queue policy", async () => {
  const written = `max_batch_size: 32 instance_group { kind: KIND_CPU count: 1 }
    dynamic_batching { preferred_batch_size: [32] max_queue_delay_microseconds: 900 priority_levels: 2
      default_priority_level: 1 priority_queue_policy { key: 2 value { max_queue_size: 7 } } }`;
  const configOf = async (text: string) => (await serve(model('m', scale(2), text))).get('/v2/models/m/config');
  const pasted = printChanges(changesFor(await configOf(written), { maxBatchSize: 4, instances: 3 }));
  expect(await configOf(pasted)).toMatchObject({
    max_batch_size: 4,
    instance_group: [{ kind: 'KIND_CPU', count: 3 }],
    dynamic_batching: { max_queue_delay_microseconds: 0, priority_queue_policy: { 2: { max_queue_size: 7 } } },
  });
});
