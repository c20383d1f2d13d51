/**
 * An iterator over responses that are already on their way, so that the caller may reuse its arrays at once.
 * `produce` should stop when `left` aborts, which is when the caller stops iterating. Its failure surfaces on iteration.
 */
export function eagerStream<T>(
  produce: (emit: (value: T) => void, left: AbortSignal) => Promise<unknown>,
): AsyncIterableIterator<T> {
  const left = new AbortController();
  const ready: T[] = [];
  const waiting: (() => void)[] = [];
  const wake = () => {
    for (const resume of waiting.splice(0)) resume();
  };
  let end: { errors: unknown[] } | undefined;
  const finish = (...errors: unknown[]) => {
    end ??= { errors };
    wake();
  };
  const emit = (value: T) => {
    if (!end) ready.push(value);
    wake();
  };
  produce(emit, left.signal).then(() => finish(), finish);

  const iterator: AsyncIterableIterator<T> = {
    [Symbol.asyncIterator]: () => iterator,
    async next() {
      while (ready.length === 0 && !end) await new Promise<void>((resume) => waiting.push(resume));
      if (ready.length > 0) return { done: false, value: ready.shift() as T };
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
