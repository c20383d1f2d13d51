import { setImmediate } from 'node:timers/promises';
import { describe, expect, test } from 'vitest';
import { type Clock, driveClosedLoop, driveFixedRate, type IndexedRequestSender } from '../../ts/tools/bench/load.js';

/** Jumps from one deadline to the next. */
class SimulatedClock implements Clock {
  #time = 0;
  readonly #sleepers: { time: number; wake(): void }[] = [];

  now(): number {
    return this.#time;
  }

  sleepUntil(time: number): Promise<void> {
    return new Promise((wake) => this.#sleepers.push({ time, wake }));
  }

  /** A caller whose request `index` takes `cost(index)`, and which notes when each was sent. */
  caller(cost: (index: number) => number, sent: number[] = []): IndexedRequestSender {
    return async (index) => {
      sent.push(this.#time);
      await this.sleepUntil(this.#time + cost(index));
      return 2;
    };
  }

  async run<T>(work: Promise<T>): Promise<T> {
    for (let step = 0; step < 10_000; step++) {
      await setImmediate();
      const next = this.#sleepers.sort((a, b) => a.time - b.time).shift();
      if (!next) return work;
      this.#time = Math.max(this.#time, next.time);
      next.wake();
    }
    throw new Error('the load did not end');
  }
}

describe('a fixed rate', () => {
  test('sends on schedule while earlier requests are unanswered', async () => {
    const [clock, sent] = [new SimulatedClock(), [] as number[]];
    const callers = Array(8).fill(clock.caller(() => 350, sent));
    const load = await clock.run(driveFixedRate(callers, 10, 0.5, clock));
    expect(sent).toEqual([0, 100, 200, 300, 400]);
    expect(load).toMatchObject({ succeeded: 5, rows: 10, unsent: 0, seconds: 0.75, latencyMs: { p50: 350, max: 350 } });
  });

  test('charges a stall to every request that it held up', async () => {
    const [clock, sent] = [new SimulatedClock(), [] as number[]];
    const caller = clock.caller((index) => (index === 0 ? 350 : 10), sent);
    const load = await clock.run(driveFixedRate([caller], 10, 0.5, clock));
    expect(sent).toEqual([0, 350, 360, 370, 400]);
    // 350, 260, 170, 80 and 10. From the actual send, four of them would be 10.
    expect(load.latencyMs).toMatchObject({ mean: 174, p50: 170, max: 350 });
    expect(load.requestsPerSecond).toBe(10);
  });

  test('counts what it had no room to send, instead of running on', async () => {
    const clock = new SimulatedClock();
    const load = await clock.run(driveFixedRate([clock.caller(() => 400)], 100, 1, clock));
    expect(load).toMatchObject({ succeeded: 3, unsent: 97, seconds: 1.2 });
  });
});

describe('a closed loop', () => {
  test('gives percentiles by nearest rank', async () => {
    const clock = new SimulatedClock();
    const load = await clock.run(driveClosedLoop([clock.caller((index) => 100 - index)], 5.05, clock));
    expect(load.latencyMs).toEqual({ mean: 50.5, p50: 50, p90: 90, p95: 95, p99: 99, max: 100 });
    expect(load.rowsPerSecond).toBeCloseTo(200 / 5.05);
  });

  test('counts failures, and times none of them', async () => {
    const clock = new SimulatedClock();
    const refused: IndexedRequestSender = (index) =>
      clock
        .caller(() => 10)(index)
        .then(() => Promise.reject(new Error('full')));
    const load = await clock.run(driveClosedLoop([clock.caller(() => 50), refused], 0.1, clock));
    expect(load).toMatchObject({ succeeded: 2, failed: 10, requestsPerSecond: 20, latencyMs: { mean: 50 } });
    expect(load.errors).toEqual([{ message: 'full', count: 10 }]);
  });
});
