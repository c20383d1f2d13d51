import { setTimeout as sleep } from 'node:timers/promises';
import { invalid } from '../../base/errors.js';
import type { Engine } from '../../native/engine.js';
import { chooseEvictions, decideOutOfMemory, mustAwaitDrain } from './policy/eviction.js';
import type { ResidentModelUsage } from './policy/residents.js';
import type { ModelRegistry } from './registry.js';

/** How long a load waits for the open streams of a model that it evicts, before it may go ahead beside them. */
const STREAM_GRACE_MS = 1000;

/** Unloads the models that the eviction policy chooses, to keep lazy mode within its memory budget. */
export class Evictor {
  readonly #budget: number;
  readonly #registry: ModelRegistry;
  readonly #engine: Engine;
  /** The sizes of evicted models that still have open streams, each under a promise that resolves when it is gone. */
  readonly #draining = new Map<Promise<void>, number>();

  constructor(budget: number, registry: ModelRegistry, engine: Engine) {
    this.#budget = budget;
    this.#registry = registry;
    this.#engine = engine;
  }

  /** Evicts other models until `bytes` for model `name` fit the budget. It throws if they cannot fit. */
  async makeRoom(name: string, bytes: number): Promise<void> {
    const { residents } = this.#registry;
    const excessBytes = residents.bytes - residents.bytesOf(name) + bytes - this.#budget;
    const evictions = chooseEvictions(this.#candidates(name), excessBytes);
    if (!evictions) {
      const problem = `model '${name}' needs ${bytes} bytes, and the budget of ${this.#budget} has no room for that`;
      throw invalid(`${problem}; raise --model-memory-byte-size`);
    }
    await Promise.all(evictions.map((other) => this.#evict(other)));
  }

  /** Frees more memory after a load of model `name` ran out. Returns false if there was none to free. */
  async freeMemory(name: string): Promise<boolean> {
    const decision = decideOutOfMemory(this.#candidates(name), [...this.#draining.values()]);
    if (decision.kind === 'fail') return false;
    await (decision.kind === 'evict' ? this.#evict(decision.name) : this.#nextDrained());
    return true;
  }

  /** Evicts a model, and resolves when the load that needs its memory may go on. */
  async #evict(name: string): Promise<void> {
    const { versions = [], serving } = this.#registry.get(name) ?? {};
    const canStream = [...versions].some(([, { config }]) => config.model_transaction_policy?.decoupled);
    const unloaded = this.#registry.withdraw(name, 'evicted');
    if (!canStream) return unloaded;
    const drained = unloaded.catch(() => {}).then(() => void this.#draining.delete(drained));
    this.#draining.set(drained, serving?.bytes ?? 0);
    await Promise.race([unloaded, sleep(STREAM_GRACE_MS, undefined, { ref: false })]);
    while (mustAwaitDrain([...this.#draining.values()], this.#budget)) await this.#nextDrained();
  }

  #nextDrained(): Promise<void> {
    return Promise.race(this.#draining.keys());
  }

  #candidates(except: string): Iterable<ResidentModelUsage> {
    return this.#registry.residents.inEvictionOrder(except, this.#engine.monitoring.lastUse);
  }
}
