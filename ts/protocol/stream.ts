import type { InferResponse } from './types.js';

/** `onTaken` is called when the caller gets the value. */
export type Emit<T> = (value: T, onTaken?: () => void) => void;

/** As when a decoupled model only says that it has finished. */
export function isEmpty({ outputs, parameters }: InferResponse): boolean {
  return !parameters && Object.keys(outputs).length === 0;
}

/**
 * An iterator over responses that are already on their way, so that the caller may reuse its arrays at once.
 * `produce` should stop when `left` aborts, which is when the caller stops iterating. Its failure surfaces on iteration.
 */
export function eagerStream<T>(
  produce: (emit: Emit<T>, left: AbortSignal) => Promise<unknown>,
): AsyncIterableIterator<T> {
  const left = new AbortController();
  const ready: Parameters<Emit<T>>[] = [];
  const waiting: (() => void)[] = [];
  const wake = () => {
    for (const resume of waiting.splice(0)) resume();
  };
  let end: { errors: unknown[] } | undefined;
  const finish = (...errors: unknown[]) => {
    end ??= { errors };
    wake();
  };
  const emit: Emit<T> = (...emitted) => {
    if (!end) ready.push(emitted);
    wake();
  };
  produce(emit, left.signal).then(() => finish(), finish);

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
      [ready.length, end] = [0, { errors: [] }];
      left.abort();
      wake();
      return { done: true, value: undefined };
    },
  };
  return iterator;
}
