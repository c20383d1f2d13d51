/** This thread's connection to an engine: tickets become callbacks and promises, and failures become errors. */

import { closed, type ErrorCode, NereidError } from '../base/errors.js';
import { type Logger, SILENT } from '../base/logger.js';
import {
  addon,
  type Body,
  type Destination,
  type EngineOptions,
  type Failure,
  type LogMessage,
  type Port,
  type Question,
  type TraceRecord,
} from './addon.js';
import { releaseUnwanted } from './reply-reader.js';

export type Callback<T> = (error: NereidError | undefined, value: T) => void;

/** What the thread that created the engine does for all of them. */
export interface OwnerHooks {
  answer(question: Question): void;
  record(trace: TraceRecord): void;
}

/** What the port says of each delivery, besides 0 for a value. */
const [FAILURE, PART] = [1, 2];

/** In a longer turn, models work while the rest is read. */
const MAX_UNFLUSHED = 32;

function toError({ code, message }: Failure): NereidError {
  return new NereidError(code as ErrorCode, message);
}

export class Engine {
  readonly port: Port;
  hooks: OwnerHooks | undefined;
  readonly #logger: Logger;
  /** Not a Map, whose outgrown tables keep finished requests alive until a full collection. */
  readonly #pending: Record<number, Callback<never>> = Object.create(null);
  readonly #onPart: Record<number, (part: never) => void> = Object.create(null);
  readonly #holdsProcess: boolean;
  #pendingCount = 0;
  readonly #onIdle: (() => void)[] = [];
  readonly #detaching = new AbortController();
  #unflushed = 0;
  readonly #flush = () => {
    this.#unflushed = 0;
    this.port.flush();
  };

  private constructor(connect: (wake: () => void) => Port, logger: Logger, holdsProcess = true) {
    this.#holdsProcess = holdsProcess;
    this.port = connect(() => this.#drain());
    this.#logger = logger;
  }

  static create(options: EngineOptions, logger: Logger): Engine {
    return new Engine((wake) => addon().Port.create(options, wake), logger);
  }

  static attach(id: number, { holdsProcess = true } = {}): Engine {
    return new Engine((wake) => addon().Port.attach(id, wake), SILENT, holdsProcess);
  }

  /** Gives its ticket. The bodies that are read in one turn of the event loop reach their models together. */
  submit(to: Destination, body: Body | Uint8Array, jsonLength?: number): number {
    const ticket =
      body instanceof Uint8Array ? this.port.submitBytes(to, body, jsonLength) : this.port.submitBody(to, body);
    if (this.#unflushed++ === 0) setImmediate(this.#flush);
    else if (this.#unflushed % MAX_UNFLUSHED === 0) this.port.flush();
    return ticket;
  }

  /** `T` is what the port's method says of its ticket's value. The process stays alive while any ticket is awaited. */
  expect<T, Part = T>(ticket: number, callback: Callback<T>, onPart?: (part: Part) => void): void {
    if (this.isDetached) {
      queueMicrotask(() => callback(closed(), undefined as never));
      return;
    }
    if (this.#pendingCount++ === 0) this.port.holdEventLoop(this.#holdsProcess);
    this.#pending[ticket] = callback;
    if (onPart) this.#onPart[ticket] = onPart;
  }

  result<T = void>(ticket: number): Promise<T> {
    return new Promise((resolve, reject) =>
      this.expect<T>(ticket, (error, value) => (error ? reject(error) : resolve(value))),
    );
  }

  /** For the port's methods that answer at once, and throw a bare error with a code. */
  read<T>(ask: (port: Port) => T): T {
    try {
      return ask(this.port);
    } catch (error) {
      throw toError(error as Failure);
    }
  }

  /** The ticket's callback will not be called. */
  cancel(ticket: number): void {
    if (!this.#take(ticket)) return;
    this.port.cancel(ticket);
    this.#checkIdle();
  }

  /** Resolves when no ticket of this thread is awaited. */
  idle(): Promise<void> {
    return this.#pendingCount === 0 ? Promise.resolve() : new Promise((resolve) => this.#onIdle.push(resolve));
  }

  /** Lets go of the engine, failing whatever is still awaited. */
  detach(): void {
    this.port.detach();
    this.#detaching.abort();
    const error = new NereidError('UNAVAILABLE', 'the server closed before the request finished');
    for (const ticket of Object.keys(this.#pending)) this.#take(Number(ticket))?.(error, undefined as never);
    this.#checkIdle();
  }

  /** Aborts at `detach`. */
  get signal(): AbortSignal {
    return this.#detaching.signal;
  }

  get isDetached(): boolean {
    return this.signal.aborted;
  }

  #drain(): void {
    const results = this.port.drain();
    for (let index = 0; index < results.length; index += 3) {
      try {
        this.#deliver(results[index] as number, results[index + 1] as number, results[index + 2]);
      } catch (error) {
        // The owner's logger or middleware threw. It is theirs to see, but must not cost the other results.
        queueMicrotask(() => {
          throw error;
        });
      }
    }
    this.#checkIdle();
  }

  #deliver(ticket: number, kind: number, value: unknown): void {
    if (kind === PART) {
      (this.#onPart[ticket] ?? releaseUnwanted)(value as never);
      return;
    }
    const callback = this.#take(ticket);
    if (callback) {
      callback(kind === FAILURE ? toError(value as Failure) : undefined, value as never);
    } else if (ticket === addon().LOG_TICKET) {
      const { level, text } = value as LogMessage;
      this.#logger[level](text);
    } else if (ticket === addon().TRACE_TICKET) {
      this.hooks?.record(value as TraceRecord);
    } else if (ticket === addon().QUESTION_TICKET) {
      this.hooks?.answer(value as Question);
    } else {
      releaseUnwanted(value);
    }
  }

  #take(ticket: number): Callback<never> | undefined {
    const callback = this.#pending[ticket];
    if (!callback) return undefined;
    delete this.#pending[ticket];
    if (this.#onPart[ticket]) delete this.#onPart[ticket];
    this.#pendingCount--;
    return callback;
  }

  #checkIdle(): void {
    if (this.#pendingCount > 0) return;
    this.port.holdEventLoop(false);
    if (this.#onIdle.length > 0) for (const resolve of this.#onIdle.splice(0)) resolve();
  }
}
