import { setTimeout as sleep } from 'node:timers/promises';
import { Connection, type Handlers } from './connection.js';
import type { Host } from './listener.js';

const DRAIN_CHECK_MS = 10;
const PATIENCE_CHECK_MS = 1000;

/** One thread's connections. They can close without cutting off an answer, or waiting for an idle caller. */
export class Connections implements Host {
  readonly #handlers: Handlers;
  readonly #onClose: (() => void) | undefined;
  readonly #open = new Set<Connection>();
  #timer: NodeJS.Timeout | undefined;
  #keepsAlive = true;

  constructor(handlers: Handlers, onClose?: () => void) {
    this.#handlers = handlers;
    this.#onClose = onClose;
  }

  adopt(descriptor: number): void {
    const connection = new Connection(descriptor, this.#handlers, () => {
      this.#open.delete(connection);
      if (this.#open.size === 0) clearInterval(this.#timer);
      this.#onClose?.();
    });
    if (this.#open.size === 0) this.#timer = setInterval(() => this.#checkPatience(), PATIENCE_CHECK_MS).unref();
    this.#open.add(connection);
    if (!this.#keepsAlive) connection.stopKeepingAlive();
  }

  stopKeepingAlive(): void {
    this.#keepsAlive = false;
    for (const connection of this.#open) connection.stopKeepingAlive();
  }

  async drain(): Promise<void> {
    this.stopKeepingAlive();
    while (this.#open.size > 0) {
      // The first check waits too, so that a request already on its way is read.
      await sleep(DRAIN_CHECK_MS);
      for (const connection of this.#open) if (connection.isIdle) connection.destroy();
    }
  }

  destroy(): void {
    for (const connection of this.#open) connection.destroy();
  }

  #checkPatience(): void {
    const now = performance.now();
    for (const connection of this.#open) connection.checkPatience(now);
  }
}
