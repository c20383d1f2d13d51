import { closed } from '../../base/errors.js';

/** Orders loads and unloads: each model's run one after another, and only `slots` loads are staged at once. */
export class LoadQueue {
  /** The last task queued for each model that has any. */
  readonly #lastTasks = new Map<string, Promise<unknown>>();
  readonly #slotWaiters: (() => void)[] = [];
  /** The number of free slots. It is negative while a lent slot has been taken back but is still in use. */
  #freeSlots: number;
  #isClosed = false;

  constructor(slots: number) {
    this.#freeSlots = slots;
  }

  /** Whether the model has a task that is queued or running. */
  isBusy(model: string): boolean {
    return this.#lastTasks.has(model);
  }

  /** Runs `task` once the model's earlier tasks have ended. It fails instead if the queue has closed by then. */
  run<T>(model: string, task: () => Promise<T>): Promise<T> {
    const result = (this.#lastTasks.get(model) ?? Promise.resolve()).then(() => this.#start(task));
    const forget = () => this.#lastTasks.get(model) === ended && this.#lastTasks.delete(model);
    const ended: Promise<unknown> = result.then(forget, forget);
    this.#lastTasks.set(model, ended);
    return result;
  }

  /** Runs `task` while it holds a load slot. It fails instead if the queue has closed by the time a slot is free. */
  async inSlot<T>(task: () => Promise<T>): Promise<T> {
    if (this.#freeSlots > 0) this.#freeSlots--;
    else await new Promise<void>((resolve) => this.#slotWaiters.push(resolve));
    try {
      return await this.#start(task);
    } finally {
      this.#releaseSlot();
    }
  }

  /** Frees the caller's slot while it waits for `task`, which may need a slot itself and would otherwise deadlock. */
  async lendSlot<T>(task: () => Promise<T>): Promise<T> {
    this.#releaseSlot();
    try {
      return await task();
    } finally {
      this.#freeSlots--;
    }
  }

  /** Refuses every task that has not started, and waits for those that have. */
  async close(): Promise<void> {
    this.#isClosed = true;
    while (this.#lastTasks.size > 0) await Promise.all(this.#lastTasks.values());
  }

  #start<T>(task: () => Promise<T>): Promise<T> {
    return this.#isClosed ? Promise.reject(closed()) : task();
  }

  #releaseSlot(): void {
    const next = this.#freeSlots < 0 ? undefined : this.#slotWaiters.shift();
    if (next) next();
    else this.#freeSlots++;
  }
}
