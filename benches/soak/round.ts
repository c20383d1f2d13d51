/** One round of a soak: load, with every fault once, and then a quiet moment. */

import { setTimeout } from 'node:timers/promises';
import { holdsWithin } from '../program.js';
import { type Fault, PATIENCE_MS, type Scene } from './faults.js';
import { type Holdings, measureHoldings } from './growth.js';

/** For the server to see connections close, and for replaced workers to end. */
const SETTLE_MS = 500;

export async function runRound(
  scene: Scene,
  faults: readonly Fault[],
  seconds: number,
  rate: number,
): Promise<Holdings> {
  const { server, ledger, traffic, lines, below } = scene;
  const [started, length, over] = [performance.now(), Math.ceil(seconds * 1000), new AbortController()];
  const sleepUntil = (time: number) => setTimeout(Math.max(0, started + time - performance.now()));
  const flowing = traffic.flow(lines, rate, over.signal);
  try {
    // One at a time, so that each error has one possible cause.
    for (const { at, cause } of faults.map((fault) => ({ ...fault, at: below(length) })).sort((a, b) => a.at - b.at)) {
      await sleepUntil(at);
      await patiently(cause());
    }
    await sleepUntil(length);
  } finally {
    over.abort();
    await flowing;
    await holdsWithin(PATIENCE_MS, () => ledger.openCount === 0 || server.status !== undefined);
    ledger.giveUp();
  }
  // A client that was dropped leaves its regions registered.
  await patiently(lines.http.post('/v2/systemsharedmemory/unregister', ''));
  lines.http.hangUp();
  await setTimeout(SETTLE_MS);
  return measureHoldings(server.pid);
}

function patiently(work: Promise<unknown>): Promise<unknown> {
  const limit = setTimeout(2 * PATIENCE_MS, undefined, { ref: false });
  return Promise.race([work, limit.then(() => Promise.reject(new Error('the server has stopped responding')))]);
}
