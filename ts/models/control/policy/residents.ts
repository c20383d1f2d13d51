/** Keeps the loaded models in order of their last use, so that an eviction need not ask about every one. */

import { partitionPoint } from '../../../base/sorted.js';

/** A loaded model that counts against the memory budget. */
export interface ResidentModelUsage {
  readonly name: string;
  /** The estimated size of the model's weights. */
  readonly bytes: number;
  /** The latest time at which the model is known to have loaded or run, in milliseconds since the epoch. */
  lastUsed: number;
  /** Whether the model came with its load request, so that it could not be loaded again after an eviction. */
  readonly isPinned: boolean;
}

/** The loaded models that count against the memory budget, in the order of eviction. */
export class ResidentModelLru {
  readonly #byName = new Map<string, ResidentModelUsage>();
  /** The models that are not pinned, by `lastUsed` and then by name. */
  readonly #order: ResidentModelUsage[] = [];
  #bytes = 0;

  /** The size of all the models. */
  get bytes(): number {
    return this.#bytes;
  }

  /** Adds a model, in place of any of the same name. One that takes no memory is left out. */
  set(model: ResidentModelUsage): void {
    this.delete(model.name);
    if (model.bytes === 0) return;
    this.#byName.set(model.name, model);
    this.#bytes += model.bytes;
    if (!model.isPinned) this.#order.splice(this.#rankOf(model), 0, model);
  }

  delete(name: string): void {
    const model = this.#byName.get(name);
    if (!model) return;
    this.#byName.delete(name);
    this.#bytes -= model.bytes;
    if (!model.isPinned) this.#order.splice(this.#rankOf(model), 1);
  }

  bytesOf(name: string): number {
    return this.#byName.get(name)?.bytes ?? 0;
  }

  /**
   * The models that may be evicted for model `except`, least recently used first. `lastUseOf` gives a model's current
   * time, which is infinite while it has requests. Times only advance, so only a model at the front has to be asked.
   * No model may be added or deleted during the iteration.
   */
  *inEvictionOrder(except: string, lastUseOf: (name: string) => number): Generator<ResidentModelUsage, undefined> {
    const asked = new Set<ResidentModelUsage>();
    const busy: ResidentModelUsage[] = [];
    for (let rank = 0; rank < this.#order.length; ) {
      const model = this.#order[rank] as ResidentModelUsage;
      const lastUsed = asked.has(model) ? model.lastUsed : lastUseOf(model.name);
      asked.add(model);
      if (lastUsed > model.lastUsed && lastUsed !== Infinity) {
        this.#order.splice(rank, 1);
        model.lastUsed = lastUsed;
        this.#order.splice(this.#rankOf(model), 0, model);
        continue;
      }
      rank++;
      if (model.name === except) continue;
      if (lastUsed === Infinity) busy.push(model);
      else yield model;
    }
    yield* busy.sort((a, b) => (a.name < b.name ? -1 : 1));
  }

  #rankOf({ name, lastUsed }: ResidentModelUsage): number {
    return partitionPoint(
      this.#order,
      (other) => other.lastUsed < lastUsed || (other.lastUsed === lastUsed && other.name < name),
    );
  }
}
