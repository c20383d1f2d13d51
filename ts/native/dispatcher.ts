/** Delivers the results of this thread's calls into an engine: tickets become callbacks and promises. */

import { closed, NereidError } from '../base/errors.js';
import type { Logger } from '../base/logger.js';
import type { AsyncCallTicket, ControlPlaneCall, EngineHandle, Failure, LogMessage, TraceRecord } from './addon.js';
import { toError } from './errors.js';
import { addon } from './loader.js';
import { releaseUnwanted } from './reply-reader.js';

/** Receives a call's result. `value` is meaningful only when there is no error. */
export type ErrorFirstCallback<T> = (error: NereidError | undefined, value: T) => void;

/** What the thread that created the engine does on behalf of all threads. */
export interface OwnerThreadHooks {
  answer(call: ControlPlaneCall): void;
  record(trace: TraceRecord): void;
}

type AnyMethod = (...args: unknown[]) => unknown;
type AnyTicket = AsyncCallTicket<unknown, unknown>;
type MethodsReturning<Result> = {
  [Name in keyof EngineHandle]: EngineHandle[Name] extends (...args: never) => Result ? Name : never;
}[keyof EngineHandle];
type AsyncMethodName = MethodsReturning<AnyTicket>;
type SyncMethodName = Exclude<keyof EngineHandle, AsyncMethodName>;

/** The addon declares Rust's `()` as `undefined`. */
type ResultPromise<T> = [T] extends [undefined] ? Promise<void> : Promise<T>;

/** The same methods, each returning a promise of its ticket's result. */
export type PromisifiedMethods<Methods> = {
  [Name in keyof Methods]: Methods[Name] extends (...args: infer Args) => AsyncCallTicket<infer T, unknown>
    ? (...args: Args) => ResultPromise<T>
    : never;
};

/** The kinds of delivery that `EngineHandle.drain` gives. A final value has none. */
const FAILURE = 1;
const PART = 2;

/**
 * The callbacks that await a ticket. They are cleared when it ends, since a Map's outgrown tables keep their values
 * alive until a full collection.
 */
interface Callbacks {
  onEnd: ErrorFirstCallback<never> | undefined;
  onPart: ((part: never) => void) | undefined;
}

/** Holds this thread's handle to the engine, and routes each result to the callback that awaits its ticket. */
export class EngineCallDispatcher {
  readonly handle: EngineHandle;
  hooks: OwnerThreadHooks | undefined;
  readonly #logger: Logger;
  readonly #pending = new Map<number, Callbacks>();
  readonly #holdsProcess: boolean;
  readonly #onIdle: (() => void)[] = [];
  readonly #detaching = new AbortController();

  constructor(connect: (wake: () => void) => EngineHandle, logger: Logger, holdsProcess: boolean) {
    this.#holdsProcess = holdsProcess;
    this.handle = connect(() => this.#drain());
    this.#logger = logger;
  }

  /** The handle's named methods that return a ticket, as functions that return a promise. */
  asyncMethods<Name extends AsyncMethodName>(...names: Name[]): PromisifiedMethods<Pick<EngineHandle, Name>> {
    return this.#wrap(names, (method) => (...args) => {
      try {
        return this.result(method(...args) as AnyTicket);
      } catch (error) {
        return Promise.reject(toError(error as Failure));
      }
    });
  }

  /** The handle's named methods that answer at once, as functions that throw `NereidError`s. */
  syncMethods<Name extends SyncMethodName>(...names: Name[]): Pick<EngineHandle, Name> {
    return this.#wrap(names, (method) => (...args) => {
      try {
        return method(...args);
      } catch (error) {
        throw toError(error as Failure);
      }
    });
  }

  #wrap<Group>(names: (keyof EngineHandle)[], wrap: (method: AnyMethod) => AnyMethod): Group {
    const { handle } = this;
    return Object.fromEntries(names.map((name) => [name, wrap((handle[name] as AnyMethod).bind(handle))])) as Group;
  }

  /** Calls `onPart` for each streamed part, then `callback`. The process stays alive while any ticket is awaited. */
  expect<T, Part>(
    ticket: AsyncCallTicket<T, Part>,
    callback: ErrorFirstCallback<T>,
    onPart?: (part: Part) => void,
  ): void {
    if (this.isDetached) {
      queueMicrotask(() => callback(closed(), undefined as never));
      return;
    }
    if (this.#pending.size === 0) this.handle.holdEventLoop(this.#holdsProcess);
    this.#pending.set(ticket, { onEnd: callback, onPart });
  }

  result<T>(ticket: AsyncCallTicket<T, unknown>): Promise<T> {
    return new Promise((resolve, reject) =>
      this.expect(ticket, (error, value) => (error ? reject(error) : resolve(value))),
    );
  }

  /** Cancels a call. Its callback will not be called. */
  cancel(ticket: number): void {
    if (!this.#take(ticket)) return;
    this.handle.cancel(ticket);
    this.#checkIdle();
  }

  /** Resolves when no ticket of this thread is awaited. */
  idle(): Promise<void> {
    return this.#pending.size === 0 ? Promise.resolve() : new Promise((resolve) => this.#onIdle.push(resolve));
  }

  /** Lets go of the engine, failing whatever is still awaited. */
  detach(): void {
    this.handle.detach();
    this.#detaching.abort();
    const error = new NereidError('UNAVAILABLE', 'the server closed before the request finished');
    for (const ticket of [...this.#pending.keys()]) this.#take(ticket)?.(error, undefined as never);
    this.#checkIdle();
  }

  /** A signal that aborts at `detach`. */
  get signal(): AbortSignal {
    return this.#detaching.signal;
  }

  get isDetached(): boolean {
    return this.signal.aborted;
  }

  #drain(): void {
    const results = this.handle.drain();
    for (let index = 0; index < results.length; index += 3) {
      try {
        this.#deliver(results[index] as number, results[index + 1] as number | undefined, results[index + 2]);
      } catch (error) {
        // The owner's logger or middleware threw. It is theirs to see, but must not cost the other results.
        queueMicrotask(() => {
          throw error;
        });
      }
    }
    this.#checkIdle();
  }

  #deliver(ticket: number, kind: number | undefined, value: unknown): void {
    if (kind === PART) {
      (this.#pending.get(ticket)?.onPart ?? releaseUnwanted)(value as never);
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
    } else if (ticket === addon().OWNER_CALL_TICKET) {
      this.hooks?.answer(value as ControlPlaneCall);
    } else {
      releaseUnwanted(value);
    }
  }

  #take(ticket: number): ErrorFirstCallback<never> | undefined {
    const callbacks = this.#pending.get(ticket);
    if (!callbacks) return undefined;
    const { onEnd } = callbacks;
    this.#pending.delete(ticket);
    callbacks.onEnd = callbacks.onPart = undefined;
    return onEnd;
  }

  #checkIdle(): void {
    if (this.#pending.size > 0) return;
    this.handle.holdEventLoop(false);
    if (this.#onIdle.length > 0) for (const resolve of this.#onIdle.splice(0)) resolve();
  }
}
