import { onAbort } from '../base/abort.js';
import { AbortError, type NereidError } from '../base/errors.js';

const FIRST_DELAY_MS = 100;
const MAX_DELAY_MS = 5000;

const HARMLESS = new WeakSet<object>();

/** Marks a failure after which the call cannot have had any effect. */
export function harmless(error: NereidError): NereidError {
  HARMLESS.add(error);
  return error;
}

/** Tries again after harmless failures only, each time waiting up to twice as long. */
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
      if (tries === retries || !HARMLESS.has(error as object)) throw error;
    }
    // At random, so that callers who were refused together do not return together.
    await sleep(Math.min(FIRST_DELAY_MS * 2 ** tries, MAX_DELAY_MS) * (1 + Math.random()), signal);
  }
}

function sleep(milliseconds: number, signal: AbortSignal | undefined): Promise<void> {
  return new Promise((resolve) => {
    const wake = () => {
      clearTimeout(timer);
      forget();
      resolve();
    };
    const [timer, forget] = [setTimeout(wake, signal?.aborted ? 0 : milliseconds), onAbort(signal, wake)];
  });
}
