/** Lazy mode's policy: which models make way for another. */

import { usableMemory } from '../limits.js';
import type { Gpu } from '../native/addon.js';

export interface Resident {
  name: string;
  bytes: number;
  /** In milliseconds since the epoch. Infinite while requests wait for it. */
  lastUsed: number;
  /** It could not be loaded again as it is, having come with a load request. */
  isPinned: boolean;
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
