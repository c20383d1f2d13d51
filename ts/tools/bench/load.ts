/** Generates load at a fixed concurrency or a fixed arrival rate, and measures the result. */

import { setImmediate, setTimeout } from 'node:timers/promises';
import { messageOf } from '../../base/errors.js';

/** Sends request number `index`, counted from 0, and returns how many rows it had. */
export type IndexedRequestSender = (index: number) => Promise<number>;

/** Latency statistics in milliseconds. Each percentile is a latency that was observed, chosen by nearest rank. */
export type LatencyStats = Record<'mean' | 'p50' | 'p90' | 'p95' | 'p99' | 'max', number>;

/** The throughput, latency and errors of one period of load. */
export interface ThroughputAndLatency {
  /** The time from the start until the last response. */
  seconds: number;
  succeeded: number;
  failed: number;
  /** At a fixed rate, the requests that were still waiting for a free caller when the time was up. */
  unsent: number;
  /** The rows in the requests that succeeded. The rates and latencies below also count only those. */
  rows: number;
  requestsPerSecond: number;
  rowsPerSecond: number;
  latencyMs: LatencyStats | undefined;
  /** The first few distinct error messages, and how often each occurred. */
  errors: { message: string; count: number }[];
}

/** A source of time in milliseconds, which tests replace. */
export interface Clock {
  now(): number;
  /** Waits until `time`. It yields to the event loop even if that has passed. */
  sleepUntil(time: number): Promise<void>;
}

const MAX_MESSAGES = 5;
/** Node's timers fire up to this much late, which a fixed rate would count as the server's latency. */
const TIMER_ERROR_MS = 2;
const SHORT_SLEEP_MS = 0.03;
const NEVER_NOTIFIED = new Int32Array(new SharedArrayBuffer(4));

const REAL_CLOCK: Clock = {
  now: () => performance.now(),
  async sleepUntil(time) {
    const coarse = Math.floor(time - performance.now() - TIMER_ERROR_MS);
    await (coarse > 0 ? setTimeout(coarse) : setImmediate());
    while (performance.now() < time) {
      // Spinning would take a core from the model.
      Atomics.wait(NEVER_NOTIFIED, 0, 0, SHORT_SLEEP_MS);
      await setImmediate();
    }
  },
};

/** Runs a closed loop: each caller sends its next request when its last is answered, and sends at least one. */
export async function driveClosedLoop(
  callers: readonly IndexedRequestSender[],
  seconds: number,
  clock = REAL_CLOCK,
): Promise<ThroughputAndLatency> {
  const recorder = new LatencyRecorder(clock);
  const end = recorder.started + seconds * 1000;
  let next = 0;
  const loop = async (call: IndexedRequestSender) => {
    do {
      // A call that fails at once would otherwise starve the event loop.
      if (!(await recorder.time(call, next++, clock.now()))) await clock.sleepUntil(clock.now());
    } while (clock.now() < end);
  };
  await Promise.all(callers.map(loop));
  return recorder.summarize(0);
}

/**
 * Plans `rate` evenly spaced requests a second, and returns each to a caller that is free, the last used first.
 * Latency counts from the planned time, so a stall is charged to every request that it held up.
 */
export async function driveFixedRate(
  callers: readonly IndexedRequestSender[],
  rate: number,
  seconds: number,
  clock = REAL_CLOCK,
): Promise<ThroughputAndLatency> {
  const recorder = new LatencyRecorder(clock);
  const end = recorder.started + seconds * 1000;
  const planned = Math.max(1, Math.round(rate * seconds));
  const free = callers.toReversed();
  let onFree = () => {};
  const oneIsFreed = () =>
    new Promise<void>((resolve) => {
      onFree = resolve;
    });

  let sent = 0;
  for (; sent < planned; sent++) {
    const due = recorder.started + (sent * 1000) / rate;
    if (clock.now() < due) await clock.sleepUntil(due);
    if (free.length === 0) {
      await oneIsFreed();
      if (clock.now() >= end) break;
    }
    const call = free.pop() as IndexedRequestSender;
    void recorder.time(call, sent, due).then(() => {
      free.push(call);
      onFree();
    });
  }
  while (free.length < callers.length) await oneIsFreed();
  return recorder.summarize(planned - sent, planned / rate);
}

/** Records the latency or the error of each call. */
class LatencyRecorder {
  readonly started: number;
  readonly #clock: Clock;
  readonly #latencies: number[] = [];
  readonly #errors = new Map<string, number>();
  #rows = 0;
  #failed = 0;

  constructor(clock: Clock) {
    this.#clock = clock;
    this.started = clock.now();
  }

  /** Makes a call and records its latency, counted from `from`. Returns whether it succeeded. */
  async time(call: IndexedRequestSender, index: number, from: number): Promise<boolean> {
    try {
      const rows = await call(index);
      this.#latencies.push(this.#clock.now() - from);
      this.#rows += rows;
      return true;
    } catch (error) {
      const message = messageOf(error);
      const seen = this.#errors.get(message) ?? 0;
      if (seen > 0 || this.#errors.size < MAX_MESSAGES) this.#errors.set(message, seen + 1);
      this.#failed++;
      return false;
    }
  }

  summarize(unsent: number, leastSeconds = 0): ThroughputAndLatency {
    const seconds = Math.max((this.#clock.now() - this.started) / 1000, leastSeconds);
    const succeeded = this.#latencies.length;
    const rows = this.#rows;
    return {
      seconds,
      succeeded,
      failed: this.#failed,
      unsent,
      rows,
      requestsPerSecond: succeeded && succeeded / seconds,
      rowsPerSecond: rows && rows / seconds,
      latencyMs: succeeded > 0 ? percentiles(this.#latencies) : undefined,
      errors: [...this.#errors].map(([message, count]) => ({ message, count })),
    };
  }
}

function percentiles(latencies: readonly number[]): LatencyStats {
  const sorted = Float64Array.from(latencies).sort();
  const at = (percent: number) => sorted[Math.ceil((sorted.length * percent) / 100) - 1] as number;
  const mean = sorted.reduce((sum, latency) => sum + latency, 0) / sorted.length;
  return { mean, p50: at(50), p90: at(90), p95: at(95), p99: at(99), max: at(100) };
}
