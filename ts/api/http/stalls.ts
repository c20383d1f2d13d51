/** Finds clients that have stalled while sending or reading. One timer serves all of a thread's transfers. */

import type { Engine } from '../../native/engine.js';

const CHECK_MS = 250;
/** A client has stalled if, over this many checks, it reads under 1% of its unsent bytes. gRPC has the same rule. */
const STALL_CHECKS = 4;
/** The longer limit for a client that only holds up a model, since socket buffers can hide megabytes of progress. */
const STREAM_STALL_CHECKS = 40;
const PROGRESS_DIVISOR = 100;

/** The periodic checks. Each returns whether to call it again. */
const checks = new Set<() => boolean>();
let timer: NodeJS.Timeout | undefined;

/** Calls `check` four times a second, until it returns false. Adding it twice changes nothing. */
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

/** How a `SlowReaderGuard` asks whether its client holds up other requests, and disconnects it. */
export interface SlowReaderHooks {
  /** Whether the client is streaming from a model for which other requests are waiting. */
  blocksOthers?(): boolean;
  /** Closes the client's connection. */
  drop(): void;
}

/** Disconnects a client that has stopped reading, as soon as other requests need its memory or its model. */
export class SlowReaderGuard {
  readonly #engine: Engine;
  readonly #client: SlowReaderHooks;
  #unsentBytes = 0;
  /** The bytes that the client has read since it was last seen to keep up. */
  #sentBytes = 0;
  #slowChecks = 0;
  #isStopped = false;

  constructor(engine: Engine, client: SlowReaderHooks) {
    this.#engine = engine;
    this.#client = client;
  }

  addUnsent(bytes: number): void {
    if (this.#unsentBytes === 0 && !this.#isStopped) keepChecking(this.#check);
    this.#unsentBytes += bytes;
  }

  addSent(bytes: number): void {
    this.#unsentBytes -= bytes;
    this.#sentBytes += bytes;
  }

  stop(): void {
    this.#isStopped = true;
    stopChecking(this.#check);
  }

  readonly #check = (): boolean => {
    if (this.#unsentBytes === 0 || this.#sentBytes > this.#unsentBytes / PROGRESS_DIVISOR) {
      this.#sentBytes = this.#slowChecks = 0;
      return this.#unsentBytes > 0;
    }
    if (++this.#slowChecks <= STALL_CHECKS) return true;
    const blocksOthers = this.#slowChecks > STREAM_STALL_CHECKS && this.#client.blocksOthers?.();
    if (!blocksOthers && !this.#engine.requests.isResponseBudgetContended()) return true;
    this.#client.drop();
    return false;
  };
}
