/** Listens on an HTTP port. It only accepts connections, and hands each to a `ConnectionPool`. */

import { once } from 'node:events';
import { type AddressInfo, createServer, type Server, type Socket } from 'node:net';
import { NereidError } from '../../../base/errors.js';
import { type BindAddress, formatAddress } from '../../../service/address.js';
import { takeDescriptor } from './descriptor.js';

const BACKLOG = 4096;

/** How many connections past the limit are kept long enough to be told so. Any more are closed unanswered. */
const MAX_OVERFLOW = 256;

/** For port 0, how many ports to try in search of one that is free on both the IPv4 and the IPv6 address. */
const PORT_ATTEMPTS = 8;

/** Serves the connections that a listener accepts, on this thread or on worker threads. */
export interface ConnectionPool {
  started?: Promise<unknown>;
  /** The number of open connections. */
  readonly count: number;
  adopt(descriptor: number): void;
  stopKeepingAlive(): void;
  /** Resolves when every connection has had its answer and closed. */
  drain(): Promise<void>;
  abort?(): void;
  destroy(): void;
}

export class Listener {
  readonly #pool: ConnectionPool;
  readonly #overflow: ConnectionPool;
  readonly #maxConnections: number;
  readonly #servers: Server[] = [];
  #started: Promise<unknown> = Promise.resolve();

  /** `overflow` gets the connections past `maxConnections`, each for one request. */
  constructor(pool: ConnectionPool, overflow: ConnectionPool, maxConnections: number) {
    this.#pool = pool;
    this.#overflow = overflow;
    this.#maxConnections = maxConnections;
    overflow.stopKeepingAlive();
  }

  /** Opens the port, and resolves with its number. */
  listen(port: number, address: BindAddress): Promise<number> {
    const listening = this.#listen(port, address);
    this.#started = listening.catch(() => {});
    return listening;
  }

  stopKeepingAlive(): void {
    this.#pool.stopKeepingAlive();
  }

  async drain(): Promise<void> {
    this.stopKeepingAlive();
    await this.#started;
    this.#unbind();
    await Promise.all([this.#pool.drain(), this.#overflow.drain()]);
  }

  abort(): void {
    this.#pool.abort?.();
  }

  destroy(): void {
    this.#unbind();
    this.#pool.destroy();
    this.#overflow.destroy();
  }

  async #listen(port: number, { ip, optionalIp }: BindAddress): Promise<number> {
    await this.#pool.started;
    for (let attempts = port === 0 ? PORT_ATTEMPTS : 1; ; attempts--) {
      const bound = await this.#bind(ip, port);
      try {
        if (optionalIp) await this.#bind(optionalIp, bound);
        return bound;
      } catch (error) {
        if (!isInUse((error as Error).cause)) return bound;
        // Another program has this port on the second address, and clients of `localhost` might reach it instead.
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
    const pool = this.#pool.count < this.#maxConnections ? this.#pool : this.#overflow;
    if (pool === this.#overflow && pool.count >= MAX_OVERFLOW) {
      socket.destroy();
      return;
    }
    const descriptor = takeDescriptor(socket);
    if (descriptor !== null) pool.adopt(descriptor);
  }
}

function isInUse(error: unknown): boolean {
  return (error as NodeJS.ErrnoException | undefined)?.code === 'EADDRINUSE';
}
