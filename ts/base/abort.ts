const LISTENERS = new WeakMap<AbortSignal, Set<() => void>>();

/**
 * Calls `listener` when the signal aborts, and gives a function that undoes this. A signal gets one listener of ours,
 * since one may well end a thousand calls, which Node would take for a leak.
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

function nothing(): void {}
