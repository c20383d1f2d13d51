import { AbortError } from './errors.js';

const LISTENERS = new WeakMap<AbortSignal, Set<() => void>>();

/**
 * Calls `listener` when the signal aborts, and returns a function that unsubscribes it. All share one event listener,
 * since a signal may serve a thousand calls, and Node would warn of a leak.
 */
export function onAbort(signal: AbortSignal | undefined, listener: () => void): () => void {
  if (!signal) return nothing;
  const known = LISTENERS.get(signal);
  const listeners = known ?? new Set();
  if (!known) {
    LISTENERS.set(signal, listeners);
    signal.addEventListener('abort', () => {
      for (const each of listeners) each();
    });
  }
  listeners.add(listener);
  return () => listeners.delete(listener);
}

/** Starts `work`, and settles as it does, or with an `AbortError` as soon as the signal aborts. */
export function untilAborted<T>(signal: AbortSignal | undefined, work: () => Promise<T>): Promise<T> {
  if (!signal) return work();
  return new Promise((resolve, reject) => {
    if (signal.aborted) throw new AbortError(signal.reason);
    const unsubscribe = onAbort(signal, () => reject(new AbortError(signal.reason)));
    work().then(resolve, reject).finally(unsubscribe);
  });
}

/** Runs `work` with a signal that aborts when either of two does. `AbortSignal.any` would leak on a long-lived one. */
export async function withEitherSignal<T>(
  callers: AbortSignal | undefined,
  own: AbortSignal,
  work: (signal: AbortSignal) => Promise<T>,
): Promise<T> {
  if (callers?.aborted) throw new AbortError(callers.reason);
  const combined = new AbortController();
  const unsubscribe = onAbort(callers, () => combined.abort(callers?.reason));
  onAbort(own, () => combined.abort());
  return work(combined.signal).finally(unsubscribe);
}

function nothing(): void {}
