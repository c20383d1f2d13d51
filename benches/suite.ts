/** The interface of a benchmark suite, and how one is skipped. */

import type { Plot } from '../ts/tools/bench/plot.js';
import type { Aim } from './aims.js';
import type { Timing } from './compare.js';
import type { Processes } from './processes.js';
import type { Table } from './report.js';

export interface Options extends Timing {
  /** Values of `nereid.pad_buckets` to compare with the default. */
  padBuckets: string[];
  /** Selects, by name, the other servers to compare with. */
  peers: RegExp;
  /** The command of a real Triton, to measure in place of the estimate. */
  triton?: string;
  /** The path of llama.cpp's own server, to compare generation with. */
  llamaServer?: string;
  /** The language model's weights, such as `Q8_0`, in place of 16 bits. */
  quantization?: string;
}

export interface Run extends Options {
  /** An empty folder, which is removed when the suite ends. */
  scratch: string;
  processes: Processes;
  show(table: Table): void;
  /** Reports a part of the suite that was skipped, and why. */
  skip(what: string, reason: string): void;
  /** Adds a figure and its target to the run's summary. Missing the target fails nothing. */
  aim(aim: Aim): void;
  /** Records a broken guarantee, which fails the suite once it has run to its end. */
  miss(problem: string): void;
  plot(plot: Plot): void;
}

export type Suite = (run: Run) => Promise<void>;

/** Thrown when this machine lacks something that the work needs. The work is skipped; any other error fails the run. */
export class Unavailable extends Error {}

/** Awaits `work`. If that throws `Unavailable`, it reports a skip and returns undefined. */
export function unlessUnavailable<T>(run: Pick<Run, 'skip'>, what: string, work: Promise<T>): Promise<T | undefined> {
  return work.catch((error) => {
    if (!(error instanceof Unavailable)) throw error;
    run.skip(what, error.message);
    return undefined;
  });
}
