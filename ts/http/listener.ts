import { once } from 'node:events';
import { createServer, IncomingMessage, type RequestListener, type Server, type ServerResponse } from 'node:http';
import { type AddressInfo, Server as NetServer, type Socket } from 'node:net';
import type { Duplex } from 'node:stream';
import { setTimeout as sleep } from 'node:timers/promises';
import { NereidError } from '../errors.js';

const BACKLOG = 4096;
const DRAIN_CHECK_MS = 10;
const TCP_KEEP_ALIVE_MS = 60_000;

/** Node would hand every `Upgrade` to the WebSocket side, such as the `h2c` that Java's client adds to plain requests. */
class Request extends IncomingMessage {
  declare asksToUpgrade: boolean;

  get upgrade(): boolean {
    return this.asksToUpgrade && this.headers.upgrade?.toLowerCase() === 'websocket';
  }

  set upgrade(value: boolean) {
    this.asksToUpgrade = value;
  }
}

export type Upgrade = (request: IncomingMessage, socket: Duplex, head: Buffer) => void;

export async function bind(server: NetServer, port: number, host: string): Promise<AddressInfo> {
  await once(server.listen({ port, host, backlog: BACKLOG }), 'listening').catch((cause: NodeJS.ErrnoException) => {
    const why =
      cause.code === 'EADDRINUSE' ? 'the port is in use; stop what holds it, or choose another' : cause.message;
    throw new NereidError('UNAVAILABLE', `cannot listen on ${host}:${port}: ${why}`, { cause });
  });
  return server.address() as AddressInfo;
}

/** An HTTP port that can close without cutting off an answer, or waiting for an idle connection. */
export class Listener {
  readonly #server: Server;
  /** Each connection's latest response. */
  readonly #connections = new Map<Socket, ServerResponse | undefined>();
  #started: Promise<unknown> = Promise.resolve();
  #keepsAlive = true;

  /** A socket that is given to `upgrade` is its to close. */
  constructor(handle: RequestListener, upgrade?: Upgrade) {
    // Triton's clients count on idle connections staying open. TCP's own keep-alive finds the dead ones.
    this.#server = createServer({ IncomingMessage: Request, keepAliveTimeout: 0 }, (request, response) => {
      this.#connections.set(request.socket, response);
      if (!this.#keepsAlive) response.shouldKeepAlive = false;
      handle(request, response);
    });
    this.#server.on('connection', (socket) => {
      this.#connections.set(socket.setNoDelay().setKeepAlive(true, TCP_KEEP_ALIVE_MS), undefined);
      socket.once('close', () => this.#connections.delete(socket));
    });
    if (!upgrade) return;
    this.#server.on('upgrade', (request, socket, head) => {
      this.#connections.delete(socket as Socket);
      upgrade(request, socket, head);
    });
  }

  listen(port: number, host: string): Promise<AddressInfo> {
    const listening = bind(this.#server, port, host);
    this.#started = listening.catch(() => {});
    return listening;
  }

  /** Instead of `listen`, for connections that another thread accepts. */
  serveAdopted(): void {
    // That is when Node starts to enforce its time limits on requests.
    this.#server.emit('listening');
  }

  adopt(socket: Socket): void {
    this.#server.emit('connection', socket);
  }

  stopKeepingAlive(): void {
    this.#keepsAlive = false;
  }

  /** Stops accepting, and resolves when every connection has had its answer and closed. */
  async drain(): Promise<void> {
    this.stopKeepingAlive();
    await this.#started;
    // Not the HTTP server's own `close`, which takes a reply that is still being sent for an idle connection.
    NetServer.prototype.close.call(this.#server);
    while (this.#connections.size > 0) {
      // The first check waits too, so that a request already on its way is read.
      await sleep(DRAIN_CHECK_MS);
      for (const [socket, response] of this.#connections) {
        if (!response || response.writableFinished) socket.destroy();
        else response.shouldKeepAlive = false;
      }
    }
  }

  destroy(): void {
    for (const socket of this.#connections.keys()) socket.destroy();
    this.#server.close();
  }
}
