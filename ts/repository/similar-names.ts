/** Narrows the search for the name that a typo stands for, so that its cost does not grow with the repository. */

import { partitionPoint } from '../base/sorted.js';
import { plainSpelling } from '../base/suggest.js';
import { forEachInSlices } from '../base/time-slices.js';

/** How many names are taken from each sort order. A repository with no more than this is searched whole. */
const NEIGHBOURS = 256;

/** A name's place in the list, under its key in one sort order. */
interface SortEntry {
  key: string;
  position: number;
}

/** A typo leaves the start of a name intact, or its end, so the name is close by in one of these two sort orders. */
const SORT_KEYS = [plainSpelling, (name: string) => [...plainSpelling(name)].reverse().join('')];

/** Finds the few names that a misspelt one may stand for. */
export class SimilarNameIndex {
  readonly #names: readonly string[];
  #orders: Promise<SortEntry[]>[] | undefined;

  constructor(names: readonly string[]) {
    this.#names = names;
  }

  /** Whether these are the names that it searches. */
  covers(names: readonly string[]): boolean {
    return names.length === this.#names.length && names.every((name, position) => name === this.#names[position]);
  }

  /** The names that start or end most like `word`, in the order of the list. */
  async around(word: string): Promise<string[]> {
    this.#orders ??= SORT_KEYS.map((keyOf) => this.#sortBy(keyOf));
    const orders = await Promise.all(this.#orders);
    const entries = SORT_KEYS.flatMap((keyOf, index) => neighbours(orders[index] ?? [], keyOf(word)));
    const positions = new Set(entries.map(({ position }) => position));
    return [...positions].sort((a, b) => a - b).map((position) => this.#names[position] as string);
  }

  async #sortBy(keyOf: (name: string) => string): Promise<SortEntry[]> {
    const order: SortEntry[] = [];
    await forEachInSlices(this.#names.entries(), ([position, name]) => {
      const key = keyOf(name);
      order.splice(rankOf(order, key), 0, { key, position });
    });
    return order;
  }
}

function neighbours(order: readonly SortEntry[], key: string): SortEntry[] {
  const start = Math.max(Math.min(rankOf(order, key) - NEIGHBOURS / 2, order.length - NEIGHBOURS), 0);
  return order.slice(start, start + NEIGHBOURS);
}

function rankOf(order: readonly SortEntry[], key: string): number {
  return partitionPoint(order, (entry) => entry.key < key);
}
