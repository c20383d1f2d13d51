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

function nothing(): void {}
