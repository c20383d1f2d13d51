import { once } from 'node:events';
import { createServer, IncomingMessage, type RequestListener, type Server, type ServerResponse } from 'node:http';
import { type AddressInfo, Server as NetServer, type Socket } from 'node:net';
import type { Duplex } from 'node:stream';
import { NereidError } from '../errors.js';

const BACKLOG = 4096;
const DRAIN_CHECK_MS = 10;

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
    const options = { IncomingMessage: Request, keepAliveTimeout: 0, keepAlive: true, keepAliveInitialDelay: 60_000 };
    this.#server = createServer(options, (request, response) => {
      this.#connections.set(request.socket, response);
      if (!this.#keepsAlive) response.shouldKeepAlive = false;
      handle(request, response);
    });
    this.#server.on('connection', (socket) => {
      this.#connections.set(socket, undefined);
      socket.once('close', () => this.#connections.delete(socket));
    });
    if (!upgrade) return;
    this.#server.on('upgrade', (request, socket, head) => {
      this.#connections.delete(socket as Socket);
      upgrade(request, socket, head);
    });
  }

  async listen(port: number, host: string): Promise<AddressInfo> {
    this.#started = once(this.#server.listen({ port, host, backlog: BACKLOG }), 'listening');
    await this.#started.catch((cause: NodeJS.ErrnoException) => {
      const why =
        cause.code === 'EADDRINUSE' ? 'the port is in use; stop what holds it, or choose another' : cause.message;
      throw new NereidError('UNAVAILABLE', `cannot listen on ${host}:${port}: ${why}`, { cause });
    });
    return this.#server.address() as AddressInfo;
  }

  stopKeepingAlive(): void {
    this.#keepsAlive = false;
  }

  /** Stops accepting, and resolves when every connection has had its answer and closed. */
  async drain(): Promise<void> {
    this.stopKeepingAlive();
    await this.#started.catch(() => {});
    // Not the HTTP server's own `close`, which takes a reply that is still being sent for an idle connection.
    const closed = new Promise((resolve) => NetServer.prototype.close.call(this.#server, resolve));
    const closeIdle = () => {
      for (const [socket, response] of this.#connections) {
        if (!response || response.writableFinished) socket.destroy();
        else response.shouldKeepAlive = false;
      }
    };
    // The first check waits too, so that a request already on its way is read.
    const timer = setInterval(closeIdle, DRAIN_CHECK_MS);
    await closed;
    clearInterval(timer);
  }

  destroy(): void {
    for (const socket of this.#connections.keys()) socket.destroy();
    this.#server.close();
  }
}
