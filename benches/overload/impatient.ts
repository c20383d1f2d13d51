/** More load than a model can serve, from callers that time out and leave. */

import { setTimeout } from 'node:timers/promises';
import { type Figures, median } from '../report.js';
import { type OverloadHarness, openLoop } from './harness.js';

export const TIMEOUT_MS = 300;

/** The number of callers that measure capacity, which is enough to fill every batch. */
const CAPACITY_CALLERS = 12;
/** The first part of the load, which is not counted: any queue order does well until waits reach the timeout. */
const UNCOUNTED_SHARE = 0.25;
/** The server has recovered once this many calls in a row have normal latency. */
const CALLS_IN_A_ROW = 3;
const normal = (loneMs: number) => 1.5 * loneMs + 10;
const LONGEST_RECOVERY_MS = 5000;

/** Measures the model's capacity, and then sends it `times` as many requests as that. */
export async function overwhelm(
  harness: OverloadHarness,
  model: string,
  times: number,
  seconds: number,
): Promise<Figures> {
  const patient = harness.patient(model);
  const lone: number[] = [];
  while (lone.length < CALLS_IN_A_ROW) lone.push(await time(patient));
  const capacity = await measureCapacity(patient, seconds / 4);

  return harness.watch(seconds, async () => {
    const started = performance.now();
    const sent: number[] = [];
    const answered: number[] = [];
    const call = async () => {
      sent.push(performance.now());
      if (await harness.call(model, TIMEOUT_MS)) answered.push(performance.now());
      return 1;
    };
    const [, recoveryMs] = await Promise.all([
      openLoop(call, times * capacity, seconds),
      setTimeout(1000 * seconds).then(() => measureRecovery(patient, normal(median(lone)))),
    ]);
    const from = started + 1000 * seconds * UNCOUNTED_SHARE;
    const to = started + 1000 * seconds;
    const overCapacity = (moments: number[]) =>
      (1000 * moments.filter((at) => at > from && at <= to).length) / (to - from) / capacity;
    return {
      capacityPerSecond: capacity,
      offeredRatio: overCapacity(sent),
      usefulPercent: 100 * overCapacity(answered),
      recoveryMs,
    };
  });
}

/**
 * Measures requests a second over whole rounds of the callers. The first and last may have partial batches, and are
 * left out.
 */
async function measureCapacity(call: () => Promise<number>, seconds: number): Promise<number> {
  const moments: number[] = [];
  const end = performance.now() + 1000 * seconds;
  const keepCalling = async () => {
    while (performance.now() < end || moments.length < 3 * CAPACITY_CALLERS) {
      await call();
      moments.push(performance.now());
    }
  };
  await Promise.all(Array.from({ length: CAPACITY_CALLERS }, keepCalling));
  const turns = Math.floor(moments.length / CAPACITY_CALLERS) - 2;
  const [first, last] = [moments[CAPACITY_CALLERS], moments[(1 + turns) * CAPACITY_CALLERS]] as [number, number];
  return (1000 * turns * CAPACITY_CALLERS) / (last - first);
}

async function measureRecovery(call: () => Promise<number>, normalMs: number): Promise<number> {
  const started = performance.now();
  let recoveryMs = 0;
  for (let inARow = 0; inARow < CALLS_IN_A_ROW && recoveryMs < LONGEST_RECOVERY_MS; ) {
    inARow = (await time(call)) <= normalMs ? inARow + 1 : 0;
    if (inARow === 0) recoveryMs = performance.now() - started;
  }
  return recoveryMs;
}

async function time(call: () => Promise<unknown>): Promise<number> {
  const started = performance.now();
  await call();
  return performance.now() - started;
}
