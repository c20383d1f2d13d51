/** Decides which models lazy mode evicts to keep within its memory budget. */

/** A loaded model that counts against the memory budget. */
export interface ResidentModel {
  name: string;
  /** The estimated size of the model's weights. */
  bytes: number;
  /** When the model last ran, in milliseconds since the epoch. Infinite while it has requests. */
  lastUsed: number;
  /** Whether the model came with its load request, so that it could not be loaded again after an eviction. */
  isPinned: boolean;
}

/** What to do after a load ran out of memory: evict a model or wait for one to drain and then retry, or give up. */
export type OutOfMemoryDecision = { kind: 'evict'; name: string } | { kind: 'wait' } | { kind: 'fail' };

/** Half of the GPUs' memory, or of the host's if there is no GPU. The rest is for activations, pools and runtimes. */
export function defaultBudget(gpuBytes: readonly number[], hostBytes: number): number {
  return Math.floor((gpuBytes.length > 0 ? sum(gpuBytes) : hostBytes) / 2);
}

/**
 * The models to evict, least recently used first, so that `bytes` more fit. Undefined if they cannot be made to fit.
 */
export function chooseEvictions(
  residents: readonly ResidentModel[],
  bytes: number,
  budget: number,
): string[] | undefined {
  let excess = sum(residents.map((resident) => resident.bytes)) + bytes - budget;
  const chosen: string[] = [];
  for (const resident of inEvictionOrder(residents)) {
    if (excess <= 0) break;
    chosen.push(resident.name);
    excess -= resident.bytes;
  }
  return excess <= 0 ? chosen : undefined;
}

/** The budget counts estimates, so a load that fits it can still run out of memory. */
export function decideOutOfMemory(
  residents: readonly ResidentModel[],
  drainingBytes: readonly number[],
): OutOfMemoryDecision {
  const [oldest] = inEvictionOrder(residents);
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

function inEvictionOrder(residents: readonly ResidentModel[]): ResidentModel[] {
  // Two infinite times differ by NaN.
  return residents.filter(({ isPinned }) => !isPinned).sort((a, b) => a.lastUsed - b.lastUsed || 0);
}

function sum(values: readonly number[]): number {
  return values.reduce((total, value) => total + value, 0);
}
