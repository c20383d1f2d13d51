/**
 * Wraps `read` so that one run goes on at a time. The callers who arrive during a run share the next one, since the
 * result of this one may be older than their call.
 */
export function shareRuns<T>(read: () => Promise<T>): () => Promise<T> {
  let running: Promise<unknown> = Promise.resolve();
  let next: Promise<T> | undefined;
  const start = () => {
    next = undefined;
    return read();
  };
  return () => {
    if (!next) {
      next = running.then(start);
      // This keeps neither the result nor the error.
      running = next.then(ignore, ignore);
    }
    return next;
  };
}

function ignore(): void {}
