/** Decides what poll mode does about each model. A change is acted on once two polls in a row have seen it. */

import { isBackingOff } from './loading.js';
import type { ModelControlState } from './state.js';

/** How long a changed folder must stay the same before it is loaded, unless the poll interval is shorter. */
const SETTLE_MS = 3000;

/** The longest delay that a Node timer takes. */
const MAX_DELAY_MS = 2 ** 31 - 1;

/** Stands for the fingerprint of a folder that has been removed. */
export const REMOVED = 'removed';

/** What one poll finds out about a model. */
export interface ModelPollObservation {
  /** The fingerprint of the model's folder, or `REMOVED`. */
  fingerprint: string;
  /** The fingerprint that the previous poll saw, if its decision was `wait`. */
  pendingFingerprint: string | undefined;
  /** Whether a load or unload of the model is queued or running. */
  isBusy: boolean;
}

/** `wait` means that the folder has changed, and that the next poll must see whether it is still changing. */
export type PollDecision = 'ignore' | 'wait' | 'load' | 'unload';

export function decidePoll(
  model: ModelControlState | undefined,
  seen: ModelPollObservation,
  now: number,
): PollDecision {
  const isTried = seen.fingerprint === model?.triedFingerprint && !isStorageRetryDue(model, now);
  if (seen.isBusy || isTried) return 'ignore';
  if (seen.fingerprint !== seen.pendingFingerprint) return 'wait';
  return seen.fingerprint === REMOVED ? 'unload' : 'load';
}

/** Unchanged files are retried only after an object store's error, since any other error would just repeat. */
function isStorageRetryDue(model: ModelControlState, now: number): boolean {
  const { failure } = model;
  return Boolean(failure?.isStorageError) && !isBackingOff(model, failure?.fingerprint, now);
}

/** The models that a poll checks: those that have a folder or were loaded from one, limited to `selected` if given. */
export function modelsToPoll(
  folderNames: readonly string[],
  models: readonly ModelControlState[],
  selected: readonly string[] | undefined,
): string[] {
  const fromFolders = models.filter(({ triedFingerprint }) => triedFingerprint).map(({ name }) => name);
  const wanted = selected && new Set(selected);
  return [...new Set([...folderNames, ...fromFolders])].filter((name) => wanted?.has(name) ?? true);
}

/** The time until the next poll, which comes early while a change is waiting to settle. */
export function pollDelayMs(intervalMs: number, hasPendingChanges: boolean): number {
  return Math.min(intervalMs, hasPendingChanges ? SETTLE_MS : MAX_DELAY_MS);
}
