/** Runs changes to one model one after another, and at most `limit` loads at once. */
export class Turns {
  readonly #latest = new Map<string, Promise<unknown>>();
  readonly #waiting: (() => void)[] = [];
  #free: number;

  constructor(limit: number) {
    this.#free = limit;
  }

  isBusy(model: string): boolean {
    return this.#latest.has(model);
  }

  run<T>(model: string, change: () => Promise<T>): Promise<T> {
    const result = (this.#latest.get(model) ?? Promise.resolve()).then(change);
    const forget = () => this.#latest.get(model) === ended && this.#latest.delete(model);
    const ended: Promise<unknown> = result.then(forget, forget);
    this.#latest.set(model, ended);
    return result;
  }

  async idle(): Promise<void> {
    while (this.#latest.size > 0) await Promise.all(this.#latest.values());
  }

  async inSlot<T>(change: () => Promise<T>): Promise<T> {
    if (this.#free > 0) this.#free--;
    else await new Promise<void>((resolve) => this.#waiting.push(resolve));
    try {
      return await change();
    } finally {
      this.#release();
    }
  }

  /** Frees a slot while its holder waits for `work`, which may need one itself. */
  async lendSlot<T>(work: () => Promise<T>): Promise<T> {
    this.#release();
    try {
      return await work();
    } finally {
      this.#free--;
    }
  }

  #release(): void {
    const next = this.#free < 0 ? undefined : this.#waiting.shift();
    if (next) next();
    else this.#free++;
  }
}
