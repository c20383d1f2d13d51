/** What a suite is given, and how it declines to run. */

import type { Plot } from '../ts/tools/bench/plot.js';
import type { Timing } from './compare.js';
import type { Processes } from './processes.js';
import type { Table } from './report.js';

export interface Options extends Timing {
  /** Values of `nereid.pad_buckets` to compare with the default. */
  padBuckets: string[];
  /** Picks the other servers by name. */
  peers: RegExp;
}

export interface Run extends Options {
  /** An empty folder. It and `processes` end with the suite. */
  scratch: string;
  processes: Processes;
  show(table: Table): void;
  /** Says what was left out, and why. */
  skip(what: string, reason: string): void;
  /** Fails the suite once it has run to its end. */
  miss(aim: string): void;
  plot(plot: Plot): void;
}

export type Suite = (run: Run) => Promise<void>;

/** This machine lacks something that the work needs. That skips it, where any other error fails the run. */
export class Unavailable extends Error {}

/** Gives nothing if `work` is unavailable, and reports that. */
export function unlessUnavailable<T>(run: Pick<Run, 'skip'>, what: string, work: Promise<T>): Promise<T | undefined> {
  return work.catch((error) => {
    if (!(error instanceof Unavailable)) throw error;
    run.skip(what, error.message);
    return undefined;
  });
}
