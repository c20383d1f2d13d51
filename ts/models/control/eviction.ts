/** Lazy mode's policy: which models make way for another. */

import { setTimeout as sleep } from 'node:timers/promises';
import type { Gpu } from '../../native/addon.js';
import { usableMemory } from '../../options/limits.js';

export interface Resident {
  name: string;
  bytes: number;
  /** In milliseconds since the epoch. Infinite while requests wait for it. */
  lastUsed: number;
  /** It could not be loaded again as it is, having come with a load request. */
  isPinned: boolean;
}

/** How long a load waits for the streams of a model that it evicts. */
const STREAM_GRACE_MS = 1000;

/**
 * Evicted models that still have streams open. A stream may never end, so a load goes ahead beside them, as long as
 * they take no more than the budget once again.
 */
export class DrainingModels {
  readonly #bytes = new Map<Promise<void>, number>();

  /** Resolves when the load may go on. `unloaded` resolves when the model, of so many `bytes`, is gone. */
  async add(unloaded: Promise<void>, bytes: number, budget: number): Promise<void> {
    const gone = unloaded.catch(() => {}).then(() => void this.#bytes.delete(gone));
    this.#bytes.set(gone, bytes);
    await Promise.race([unloaded, sleep(STREAM_GRACE_MS, undefined, { ref: false })]);
    while ([...this.#bytes.values()].reduce((sum, each) => sum + each, 0) > budget) await this.next();
  }

  /** Resolves when one is gone. There is no promise if none is draining. */
  next(): Promise<void> | undefined {
    return this.#bytes.size > 0 ? Promise.race(this.#bytes.keys()) : undefined;
  }
}

/** The rest is left to activations, pools and the runtimes themselves. */
export function defaultBudget(gpus: readonly Gpu[]): number {
  return Math.floor((gpus.length > 0 ? gpus.reduce((sum, gpu) => sum + gpu.memoryBytes, 0) : usableMemory()) / 2);
}

/** Those that may be evicted, from the least recently used. */
export function evictable(residents: readonly Resident[]): Resident[] {
  return residents.filter(({ isPinned }) => !isPinned).sort((a, b) => a.lastUsed - b.lastUsed || 0);
}

/** The fewest to evict so that `bytes` more fit the budget, or undefined if no number would do. */
export function chooseEvictions(residents: readonly Resident[], bytes: number, budget: number): string[] | undefined {
  let excess = residents.reduce((sum, resident) => sum + resident.bytes, bytes - budget);
  const chosen: string[] = [];
  for (const resident of evictable(residents)) {
    if (excess <= 0) break;
    chosen.push(resident.name);
    excess -= resident.bytes;
  }
  return excess <= 0 ? chosen : undefined;
}
