import { onAbort } from '../base/abort.js';
import { AbortError, type NereidError } from '../base/errors.js';

const FIRST_DELAY_MS = 100;
const MAX_DELAY_MS = 5000;

const RETRYABLE = new WeakSet<object>();

/** Marks an error as safe to retry: the call had no effect, or is idempotent. */
export function markRetryable(error: NereidError): NereidError {
  RETRYABLE.add(error);
  return error;
}

/** Runs `attempt`, and retries with exponential backoff after errors that are marked as retryable. */
export async function withRetries<T>(
  retries: number,
  signal: AbortSignal | undefined,
  attempt: () => Promise<T>,
): Promise<T> {
  for (let tries = 0; ; tries++) {
    if (signal?.aborted) throw new AbortError(signal.reason);
    try {
      return await attempt();
    } catch (error) {
      if (tries === retries || !RETRYABLE.has(error as object)) throw error;
    }
    // The jitter keeps callers that were rejected together from retrying together.
    await sleep(Math.min(FIRST_DELAY_MS * 2 ** tries, MAX_DELAY_MS) * (1 + Math.random()), signal);
  }
}

function sleep(milliseconds: number, signal: AbortSignal | undefined): Promise<void> {
  return new Promise((resolve) => {
    const wake = () => {
      clearTimeout(timer);
      unsubscribe();
      resolve();
    };
    const timer = setTimeout(wake, signal?.aborted ? 0 : milliseconds);
    const unsubscribe = onAbort(signal, wake);
  });
}
