import type { Socket } from 'node:net';
import { setTimeout as sleep } from 'node:timers/promises';
import type { TlsOptions } from '../../../options/tls.js';
import { Connection, type HeaderSizeAndTimeouts, type RequestHandlers } from './connection.js';
import type { ConnectionPool } from './listener.js';
import { TlsAcceptor } from './tls.js';

const DRAIN_CHECK_MS = 10;
const TIMEOUT_CHECK_MS = 250;

export type ConnectionSettings = HeaderSizeAndTimeouts & { tls?: TlsOptions | undefined };

/** One thread's HTTP connections. They can be drained without cutting off an answer, or waiting for an idle caller. */
export class ThreadConnectionPool implements ConnectionPool {
  /** The number of connections, including those still in a TLS handshake. */
  count = 0;
  readonly #handlers: RequestHandlers;
  readonly #settings: ConnectionSettings;
  readonly #handshakes: TlsAcceptor | undefined;
  readonly #onClose: (() => void) | undefined;
  readonly #open = new Set<Connection>();
  #timer: NodeJS.Timeout | undefined;
  #keepsAlive = true;

  constructor(handlers: RequestHandlers, settings: ConnectionSettings, onClose?: () => void) {
    const { tls, headerTimeoutSecs } = settings;
    this.#handlers = handlers;
    this.#settings = settings;
    this.#handshakes = tls && new TlsAcceptor(tls, headerTimeoutSecs * 1000, (socket) => this.#serve(socket));
    this.#onClose = onClose;
  }

  adopt(descriptor: number): void {
    const onClose = () => {
      this.count--;
      this.#onClose?.();
    };
    this.count++;
    if (this.#handshakes) this.#handshakes.begin(descriptor, onClose);
    else this.#serve(descriptor, onClose);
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
    this.#handshakes?.destroy();
  }

  destroy(): void {
    for (const connection of this.#open) connection.destroy();
    this.#handshakes?.destroy();
  }

  #serve(link: number | Socket, onClose?: () => void): void {
    const connection = new Connection(link, this.#handlers, this.#settings, () => {
      this.#open.delete(connection);
      if (this.#open.size === 0) clearInterval(this.#timer);
      onClose?.();
    });
    if (this.#open.size === 0) this.#timer = setInterval(() => this.#checkTimeout(), TIMEOUT_CHECK_MS).unref();
    this.#open.add(connection);
    if (!this.#keepsAlive) connection.stopKeepingAlive();
  }

  #checkTimeout(): void {
    const now = performance.now();
    for (const connection of this.#open) connection.checkTimeout(now);
  }
}
