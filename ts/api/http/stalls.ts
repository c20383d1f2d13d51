/** Finds the callers that have stalled, sending or reading. One timer serves all of a thread's transfers. */

import type { Engine } from '../../native/engine.js';

const CHECK_MS = 250;
/** A reader has stalled if it takes less than a hundredth of what waits for it in so many checks. gRPC's rule is the same. */
const STALL_CHECKS = 4;
/** The same, where only its model is needed. Buffers hide a steady reader's progress for megabytes at a time. */
const STREAM_STALL_CHECKS = 40;
const PROGRESS_DIVISOR = 100;

/** Each gives whether to call it again. */
const checks = new Set<() => boolean>();
let timer: NodeJS.Timeout | undefined;

/** Calls `check` four times a second, until it gives false. Asking again meanwhile changes nothing. */
export function keepChecking(check: () => boolean): void {
  checks.add(check);
  timer ??= setInterval(runChecks, CHECK_MS).unref();
}

export function stopChecking(check: () => boolean): void {
  checks.delete(check);
}

function runChecks(): void {
  for (const check of checks) if (!check()) checks.delete(check);
  if (checks.size > 0) return;
  clearInterval(timer);
  timer = undefined;
}

export interface Reader {
  /** Whether it has a stream from a model for which other callers wait. */
  blocksOthers?(): boolean;
  /** Closes its connection. */
  drop(): void;
}

/** Drops a reader that has stalled, as soon as others need its memory or its model. */
export class ReaderWatch {
  readonly #engine: Engine;
  readonly #reader: Reader;
  #unsentBytes = 0;
  /** Since it last kept pace. */
  #takenBytes = 0;
  #slowChecks = 0;
  #isStopped = false;

  constructor(engine: Engine, reader: Reader) {
    this.#engine = engine;
    this.#reader = reader;
  }

  addUnsent(bytes: number): void {
    if (this.#unsentBytes === 0 && !this.#isStopped) keepChecking(this.#check);
    this.#unsentBytes += bytes;
  }

  addTaken(bytes: number): void {
    this.#unsentBytes -= bytes;
    this.#takenBytes += bytes;
  }

  stop(): void {
    this.#isStopped = true;
    stopChecking(this.#check);
  }

  readonly #check = (): boolean => {
    if (this.#unsentBytes === 0 || this.#takenBytes > this.#unsentBytes / PROGRESS_DIVISOR) {
      this.#takenBytes = this.#slowChecks = 0;
      return this.#unsentBytes > 0;
    }
    if (++this.#slowChecks <= STALL_CHECKS) return true;
    const blocksOthers = this.#slowChecks > STREAM_STALL_CHECKS && this.#reader.blocksOthers?.();
    if (!blocksOthers && !this.#engine.requests.isResponseRoomNeeded()) return true;
    this.#reader.drop();
    return false;
  };
}
