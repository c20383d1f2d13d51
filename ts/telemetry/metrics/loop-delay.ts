import { channel } from 'node:diagnostics_channel';

/** The time between samples: short enough to catch any stall that matters, and long enough to leave a server idle. */
const PERIOD_MS = 100;

/** Carries the samples of the HTTP threads, from their listener to the metrics. */
export const THREAD_DELAYS = channel('nereid:http-thread-delay');

/** Reports how late a timer fires on this thread, until the timer is cleared. */
export function sampleLoopDelay(report: (seconds: number) => void): NodeJS.Timeout {
  let last = performance.now();
  const sample = () => {
    const now = performance.now();
    report(Math.max(now - last - PERIOD_MS, 0) / 1000);
    last = now;
  };
  return setInterval(sample, PERIOD_MS).unref();
}
