/** An HTTP port. It only accepts, and a host serves the connections. */

import { once } from 'node:events';
import { type AddressInfo, createServer, type Server, type Socket } from 'node:net';
import { NereidError } from '../../../base/errors.js';
import { type BindAddress, formatAddress } from '../../../service/address.js';
import { takeDescriptor } from './descriptor.js';

const BACKLOG = 4096;

/** So many connections past the limit are kept for a moment. Any more are closed unanswered. */
const MAX_SURPLUS = 256;

/** How many free ports are tried for one that is free on the second address too. */
const PORT_ATTEMPTS = 8;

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
  readonly #servers: Server[] = [];
  #started: Promise<unknown> = Promise.resolve();

  /** `surplus` gets the connections past `maxConnections`, each for one request. */
  constructor(host: Host, surplus: Host, maxConnections: number) {
    this.#host = host;
    this.#surplus = surplus;
    this.#maxConnections = maxConnections;
    surplus.stopKeepingAlive();
  }

  /** Gives the port's number. */
  listen(port: number, address: BindAddress): Promise<number> {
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
    this.#unbind();
    await Promise.all([this.#host.drain(), this.#surplus.drain()]);
  }

  abort(): void {
    this.#host.abort?.();
  }

  destroy(): void {
    this.#unbind();
    this.#host.destroy();
    this.#surplus.destroy();
  }

  async #listen(port: number, { ip, optionalIp }: BindAddress): Promise<number> {
    await this.#host.started;
    for (let attempts = port === 0 ? PORT_ATTEMPTS : 1; ; attempts--) {
      const bound = await this.#bind(ip, port);
      try {
        if (optionalIp) await this.#bind(optionalIp, bound);
        return bound;
      } catch (error) {
        if (!isInUse((error as Error).cause)) return bound;
        // Callers of `localhost` would reach whatever holds it.
        if (attempts === 1) throw error;
        this.#unbind();
      }
    }
  }

  async #bind(host: string, port: number): Promise<number> {
    const server = createServer({ pauseOnConnect: true }, (socket) => this.#accept(socket));
    this.#servers.push(server);
    await once(server.listen({ port, host, backlog: BACKLOG }), 'listening').catch((cause: Error) => {
      const why = isInUse(cause) ? 'the port is in use; stop what holds it, or choose another' : cause.message;
      throw new NereidError('UNAVAILABLE', `cannot listen on ${formatAddress(host, port)}: ${why}`, { cause });
    });
    // An accept that fails, as when descriptors run out, costs only that connection.
    server.on('error', () => {});
    return (server.address() as AddressInfo).port;
  }

  #unbind(): void {
    for (const server of this.#servers.splice(0)) server.close();
  }

  #accept(socket: Socket): void {
    const host = this.#host.count < this.#maxConnections ? this.#host : this.#surplus;
    if (host === this.#surplus && host.count >= MAX_SURPLUS) {
      socket.destroy();
      return;
    }
    const descriptor = takeDescriptor(socket);
    if (descriptor !== null) host.adopt(descriptor);
  }
}

function isInUse(error: unknown): boolean {
  return (error as NodeJS.ErrnoException | undefined)?.code === 'EADDRINUSE';
}
