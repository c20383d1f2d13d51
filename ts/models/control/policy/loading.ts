/** Decides whether a request to load a model does any work, and when a failed load may be retried. */

import type { LoadBackoffState, ModelControlState } from './state.js';

/** The back-off after a first failed load. It doubles with each failure, since every retry may evict other models. */
const FIRST_BACKOFF_MS = 10_000;
const MAX_BACKOFF_MS = 600_000;

/**
 * The condition under which a load goes ahead.
 * - `lazily`: only if the model is not serving, and is not backing off after a failure.
 * - `if-changed`: unless the model already serves from the same files.
 * - `always`: even if nothing has changed.
 */
export type LoadCondition = 'lazily' | 'if-changed' | 'always';

/** `keep` leaves the model serving as it is, and `repeat-error` answers with the error of its last load. */
export type LoadDecision = 'load' | 'keep' | 'repeat-error';

/** Whether a load is already satisfied, whatever the model's folder holds, so that the folder need not be read. */
export function isSatisfied(model: ModelControlState | undefined, when: LoadCondition): boolean {
  return when === 'lazily' && model?.serving !== undefined;
}

/** `fingerprint` is the current one of the model's folder, or undefined if the request brings a config or files. */
export function decideLoad(
  model: ModelControlState | undefined,
  when: LoadCondition,
  fingerprint: string | undefined,
  now: number,
): LoadDecision {
  if (when === 'always') return 'load';
  if (isSatisfied(model, when)) return 'keep';
  if (when === 'lazily' && isBackingOff(model, fingerprint, now)) return 'repeat-error';
  const served = model?.serving?.fingerprint ?? model?.serving?.overriddenFingerprint;
  return fingerprint && fingerprint === served ? 'keep' : 'load';
}

/** Whether these same files failed to load too recently to be tried again. */
export function isBackingOff(
  model: ModelControlState | undefined,
  fingerprint: string | undefined,
  now: number,
): boolean {
  const failure = model?.failure;
  if (!failure || failure.fingerprint !== fingerprint) return false;
  return now - failure.at < Math.min(FIRST_BACKOFF_MS * 2 ** (failure.count - 1), MAX_BACKOFF_MS);
}

/** The failure to record for a load that has just failed. Changed files start the back-off afresh. */
export function nextFailure(
  model: ModelControlState | undefined,
  failed: Omit<LoadBackoffState, 'count'>,
): LoadBackoffState {
  const previous = model?.failure;
  return { ...failed, count: previous && previous.fingerprint === failed.fingerprint ? previous.count + 1 : 1 };
}

/** Whether a model may have a version. One that was never loaded may have any. */
export function mayHaveVersion(knownVersions: readonly string[], version: string | undefined): boolean {
  return version === undefined || knownVersions.length === 0 || knownVersions.includes(version);
}
