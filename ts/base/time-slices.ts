/** Spreads long work over many turns of the event loop, so that requests are served in between. */

import { setImmediate as nextTurn } from 'node:timers/promises';

const SLICE_MS = 1;

let sliceEnd = 0;
/** The last slice that was asked for. Slices form a queue, so a turn has one however many jobs are running. */
let lastSlice: Promise<void> = Promise.resolve();

/**
 * Visits each item, and pauses whenever the thread's time slice is used up. An item is taken from `items` in the same
 * turn in which it is visited.
 */
export async function forEachInSlices<T>(items: Iterable<T>, visit: (item: T) => void): Promise<void> {
  for (const item of items) {
    visit(item);
    if (performance.now() >= sliceEnd) await nextSlice();
  }
}

/** Resolves in a later turn of the event loop, at the start of a time slice. */
export function nextSlice(): Promise<void> {
  lastSlice = lastSlice.then(async () => {
    await nextTurn();
    sliceEnd = performance.now() + SLICE_MS;
  });
  return lastSlice;
}
