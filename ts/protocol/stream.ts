import type { InferResponse } from './types.js';

/** Adds a value to a stream. `onTaken` is called when the consumer reads it. */
export type EmitFn<T> = (value: T, onTaken?: () => void) => void;

/** Whether a response has no content, as when a decoupled model only signals that it has finished. */
export function isEmpty({ outputs, parameters }: InferResponse): boolean {
  return !parameters && Object.keys(outputs).length === 0;
}

/**
 * An async iterator whose producer starts at once and not on the first read, so that the caller may reuse its arrays at once.
 * `produce` should stop when `stopped` aborts, as it does when the caller stops iterating. Its error is thrown on iteration.
 */
export function eagerStream<T>(
  produce: (emit: EmitFn<T>, stopped: AbortSignal) => Promise<unknown>,
): AsyncIterableIterator<T> {
  const stopped = new AbortController();
  const ready: Parameters<EmitFn<T>>[] = [];
  const waiting: (() => void)[] = [];
  const wake = () => {
    for (const resume of waiting.splice(0)) resume();
  };
  let end: { errors: unknown[] } | undefined;
  const finish = (...errors: unknown[]) => {
    end ??= { errors };
    wake();
  };
  const emit: EmitFn<T> = (...emitted) => {
    if (!end) ready.push(emitted);
    wake();
  };
  produce(emit, stopped.signal).then(() => finish(), finish);

  const iterator: AsyncIterableIterator<T> = {
    [Symbol.asyncIterator]: () => iterator,
    async next() {
      while (ready.length === 0 && !end) await new Promise<void>((resume) => waiting.push(resume));
      const emitted = ready.shift();
      emitted?.[1]?.();
      if (emitted) return { done: false, value: emitted[0] };
      if (end?.errors.length) throw end.errors.pop();
      return { done: true, value: undefined };
    },
    async return() {
      ready.length = 0;
      end = { errors: [] };
      stopped.abort();
      wake();
      return { done: true, value: undefined };
    },
  };
  return iterator;
}
