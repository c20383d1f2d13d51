/** One timed turn of closed-loop load, with a sample of its replies checked once the clock has stopped. */

import { driveClosedLoop, type IndexedRequestSender, type ThroughputAndLatency } from '../ts/tools/bench/load.js';
import type { Figures } from './report.js';
import { cycle, relativeError, rowsOf, seeded, type Workload } from './workload.js';

/** Decodes a reply that was kept. */
export type KeptReply = () => Float32Array;

/** Sends the request of that number. Without `keep`, it may throw the reply away unread. */
export type Sender = (index: number, keep: boolean) => Promise<KeptReply | undefined>;

/** The CPU time that the server has used so far, in microseconds. */
export type CpuClock = () => number | Promise<number>;

const MOST_KEPT = 32;
const MOST_KEPT_BYTES = 32e6;

/** Runs one timed turn of load. It fails if any request does, or if a sampled reply is wrong. */
export async function takeTurn(
  senders: readonly Sender[],
  workload: Workload,
  seconds: number,
  cpuClock: CpuClock,
): Promise<Figures> {
  const room = Math.min(MOST_KEPT, Math.ceil(MOST_KEPT_BYTES / cycle(workload.answers, 0).byteLength));
  const rows = workload.requests.map(rowsOf);
  const below = seeded();
  const sample = new Map<number, { index: number; kept: KeptReply }>();
  const callers = senders.map((send) => async (index: number) => {
    // Reservoir sampling, so that every request is as likely to be checked, wherever it falls in a batch.
    const slot = index < room ? index : below(index + 1);
    const kept = await send(index, slot < room);
    if (kept && slot < room) sample.set(slot, { index, kept });
    return cycle(rows, index);
  });

  const before = await cpuClock();
  const load = await (workload.inWholePasses
    ? drivePasses(callers, rows.length, seconds)
    : driveClosedLoop(callers, seconds));
  const spent = (await cpuClock()) - before;

  if (load.failed > 0) throw new Error(`${load.failed} requests failed, the first with: ${load.errors[0]?.message}`);
  if (sample.size === 0) throw new Error('no reply was kept to check');
  for (const { index, kept } of sample.values()) check(workload, index, kept());
  return {
    rowsPerSecond: load.rowsPerSecond,
    cpuMicrosecondsPerRow: spent / load.rows,
    coresUsed: spent / 1e6 / load.seconds,
    p50Ms: load.latencyMs?.p50,
    p99Ms: load.latencyMs?.p99,
    maxMs: load.latencyMs?.max,
    rows: load.rows,
    checked: sample.size,
  };
}

/** Runs a closed loop that stops at the first multiple of `length` requests after the time is up. */
async function drivePasses(
  callers: IndexedRequestSender[],
  length: number,
  seconds: number,
): Promise<ThroughputAndLatency> {
  const end = performance.now() + 1000 * seconds;
  let next = 0;
  const loops = callers.map((call) => async () => {
    let rows = 0;
    while (next === 0 || next % length > 0 || performance.now() < end) rows += await call(next++);
    return rows;
  });
  return { ...(await driveClosedLoop(loops, 0)), latencyMs: undefined };
}

function check({ answers, tolerance, isPadded }: Workload, index: number, reply: Float32Array): void {
  const expected = cycle(answers, index);
  const error = relativeError(isPadded ? reply.subarray(0, expected.length) : reply, expected);
  if (error <= tolerance) return;
  const found = Number.isNaN(error) ? `${reply.length} values or a NaN` : `a relative error of ${error}`;
  throw new Error(`request ${index} got a wrong answer: expected ${expected.length} values, and got ${found}`);
}
