/** An HTTP port. It only accepts, and a host serves the connections. */

import { once } from 'node:events';
import { type AddressInfo, createServer } from 'node:net';
import { NereidError } from '../../errors.js';
import { takeDescriptor } from './descriptor.js';

const BACKLOG = 4096;

/** So many connections past the limit are kept for a moment. Any more are closed unanswered. */
const MAX_SURPLUS = 256;

export interface Host {
  started?: Promise<unknown>;
  /** Of its connections. */
  readonly count: number;
  adopt(descriptor: number): void;
  stopKeepingAlive(): void;
  /** Resolves when every connection has had its answer and closed. */
  drain(): Promise<void>;
  abort?(): void;
  destroy(): void;
}

export class Listener {
  readonly #host: Host;
  readonly #surplus: Host;
  readonly #maxConnections: number;
  readonly #server = createServer({ pauseOnConnect: true }, (socket) => {
    const host = this.#host.count < this.#maxConnections ? this.#host : this.#surplus;
    if (host === this.#surplus && host.count >= MAX_SURPLUS) return void socket.destroy();
    const descriptor = takeDescriptor(socket);
    if (descriptor !== null) host.adopt(descriptor);
  });
  #started: Promise<unknown> = Promise.resolve();

  /** `surplus` gets the connections past `maxConnections`, each for one request. */
  constructor(host: Host, surplus: Host, maxConnections: number) {
    this.#host = host;
    this.#surplus = surplus;
    this.#maxConnections = maxConnections;
    surplus.stopKeepingAlive();
  }

  listen(port: number, address: string): Promise<AddressInfo> {
    const listening = this.#listen(port, address);
    this.#started = listening.catch(() => {});
    return listening;
  }

  stopKeepingAlive(): void {
    this.#host.stopKeepingAlive();
  }

  async drain(): Promise<void> {
    this.stopKeepingAlive();
    await this.#started;
    this.#server.close();
    await Promise.all([this.#host.drain(), this.#surplus.drain()]);
  }

  abort(): void {
    this.#host.abort?.();
  }

  destroy(): void {
    this.#server.close();
    this.#host.destroy();
    this.#surplus.destroy();
  }

  async #listen(port: number, host: string): Promise<AddressInfo> {
    await this.#host.started;
    const listening = once(this.#server.listen({ port, host, backlog: BACKLOG }), 'listening');
    await listening.catch((cause: NodeJS.ErrnoException) => {
      const why =
        cause.code === 'EADDRINUSE' ? 'the port is in use; stop what holds it, or choose another' : cause.message;
      throw new NereidError('UNAVAILABLE', `cannot listen on ${host}:${port}: ${why}`, { cause });
    });
    // An accept that fails, as when descriptors run out, costs only that connection.
    this.#server.on('error', () => {});
    return this.#server.address() as AddressInfo;
  }
}
