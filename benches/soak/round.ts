/** One round of a soak: load, with every fault once, and then a quiet moment. */

import { setTimeout } from 'node:timers/promises';
import { holdsWithin } from '../program.js';
import { type Fault, PATIENCE_MS, type SoakContext } from './faults.js';
import { generateText } from './generation.js';
import { measureUsage, type ResourceUsage } from './growth.js';

/** The pause after a round, in which the server sees connections close and replaced workers end. */
const SETTLE_MS = 500;

export async function runRound(
  context: SoakContext,
  faults: readonly Fault[],
  seconds: number,
  rate: number,
): Promise<ResourceUsage> {
  const { server, repository, ledger, traffic, connections, below } = context;
  const started = performance.now();
  const length = Math.ceil(seconds * 1000);
  const over = new AbortController();
  const sleepUntil = (time: number) => setTimeout(Math.max(0, started + time - performance.now()));
  const flowing = Promise.all([
    traffic.flow(connections, rate, over.signal),
    repository.languageModel && generateText(server.ports.http, ledger, below, over.signal),
  ]);
  try {
    // One at a time, so that each error has one possible cause.
    for (const { at, cause } of faults.map((fault) => ({ ...fault, at: below(length) })).sort((a, b) => a.at - b.at)) {
      await sleepUntil(at);
      await patiently(cause());
    }
    await sleepUntil(length);
  } finally {
    over.abort();
    await patiently(flowing);
    await holdsWithin(PATIENCE_MS, () => ledger.openCount === 0 || server.status !== undefined);
    ledger.giveUp();
  }
  // A client that was dropped leaves its regions registered.
  await patiently(connections.http.post('/v2/systemsharedmemory/unregister', ''));
  connections.http.closeConnections();
  await setTimeout(SETTLE_MS);
  return measureUsage(server.pid);
}

function patiently(work: Promise<unknown>): Promise<unknown> {
  const limit = setTimeout(2 * PATIENCE_MS, undefined, { ref: false });
  return Promise.race([work, limit.then(() => Promise.reject(new Error('the server has stopped responding')))]);
}
