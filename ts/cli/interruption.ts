/** Ctrl-C and SIGTERM for a long command that writes to a repository. */

import { constants } from 'node:os';

const SIGNALS = ['SIGINT', 'SIGTERM', 'SIGHUP'] as const;

export function abortOnSignals(): AbortSignal {
  const stop = new AbortController();
  // The handlers stay installed, since one Ctrl-C arrives twice: from the terminal and from npx.
  for (const signal of SIGNALS) process.on(signal, () => stop.abort(signal));
  return stop.signal;
}

/** Returns the exit code of a command that `signal` has stopped. */
export function reportInterruption(signal: AbortSignal): number {
  console.error('stopped; the repository is as it was');
  return 128 + constants.signals[signal.reason as (typeof SIGNALS)[number]];
}
