/** Decides which models lazy mode evicts to keep within its memory budget. */

import type { ResidentModelUsage } from './residents.js';

/** What to do after a load ran out of memory: evict a model or wait for one to drain and then retry, or give up. */
export type OutOfMemoryDecision = { kind: 'evict'; name: string } | { kind: 'wait' } | { kind: 'fail' };

/** Half of the GPUs' memory, or of the host's if there is no GPU. The rest is for activations, pools and runtimes. */
export function defaultBudget(gpuBytes: readonly number[], hostBytes: number): number {
  return Math.floor((gpuBytes.length > 0 ? sum(gpuBytes) : hostBytes) / 2);
}

/**
 * The models to evict so that `excessBytes` are freed, from the front of `candidates`, which is read no further than
 * needed. Undefined if they all do not free enough.
 */
export function chooseEvictions(candidates: Iterable<ResidentModelUsage>, excessBytes: number): string[] | undefined {
  if (excessBytes <= 0) return [];
  const chosen: string[] = [];
  let freed = 0;
  for (const { name, bytes } of candidates) {
    chosen.push(name);
    freed += bytes;
    if (freed >= excessBytes) return chosen;
  }
  return undefined;
}

/** The budget counts estimates, so a load that fits it can still run out of memory. */
export function decideOutOfMemory(
  candidates: Iterable<ResidentModelUsage>,
  drainingBytes: readonly number[],
): OutOfMemoryDecision {
  const [oldest] = candidates;
  if (oldest) return { kind: 'evict', name: oldest.name };
  return { kind: drainingBytes.length > 0 ? 'wait' : 'fail' };
}

/**
 * Whether a load must wait for evicted models that still have open streams. A stream may never end, so loads go ahead
 * until such models together take more than a second budget.
 */
export function mustAwaitDrain(drainingBytes: readonly number[], budget: number): boolean {
  return sum(drainingBytes) > budget;
}

function sum(values: readonly number[]): number {
  return values.reduce((total, value) => total + value, 0);
}
