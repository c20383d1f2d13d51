/** One HTTP/1.1 connection. It serves a request at a time, and reads meanwhile, to notice a caller who leaves. */

import { Socket, type SocketConstructorOpts } from 'node:net';
import type { Duplex } from 'node:stream';
import type { Handler, HttpRequest } from '../messages.js';
import { HttpError, sendError } from '../reply.js';
import { BodyReader } from './body-reader.js';
import { takeDescriptor } from './descriptor.js';
import { Request } from './request.js';
import { Response } from './response.js';

export interface Handlers {
  http: Handler;
  /** The socket is its to close. */
  upgrade?: (request: HttpRequest, socket: Duplex, head: Buffer) => void;
}

/** All of a thread's connections read into this. */
const READ_BUFFER = Buffer.allocUnsafeSlow(64 << 10);

const [CARRIAGE_RETURN, LINE_FEED] = [0x0d, 0x0a];

const TCP_KEEP_ALIVE_MS = 60_000;

/** How long a caller may take over each. */
const PATIENCE_MS = { head: 60_000, body: 300_000, close: 5000 };

export class Connection {
  readonly #socket: Socket;
  readonly #handlers: Handlers;
  readonly #onClose: () => void;
  /** Part of a line, or requests that were sent ahead. */
  #unread: Buffer | undefined;
  /** Set until its body has been read. */
  #reading: { request: Request; body: BodyReader } | undefined;
  /** Set until it has been written. */
  #response: Response | undefined;
  #awaited: { what: keyof typeof PATIENCE_MS; since: number } | undefined;
  #isConsuming = false;
  #keepsAlive = true;
  /** What comes from now on is dropped. */
  #isEnding = false;

  /** `onClose` is called once, and after an upgrade only when the WebSocket has closed. */
  constructor(descriptor: number, handlers: Handlers, onClose: () => void) {
    this.#handlers = handlers;
    this.#onClose = onClose;
    const callback = (length: number) => this.#receive(READ_BUFFER.subarray(0, length));
    this.#socket = new Socket({ fd: descriptor, onread: { buffer: READ_BUFFER, callback } } as SocketConstructorOpts)
      .setNoDelay()
      // Triton's clients count on idle connections staying open. This finds the dead ones.
      .setKeepAlive(true, TCP_KEEP_ALIVE_MS)
      .on('error', () => {})
      .on('end', () => this.#response?.writableEnded || this.#socket.destroy())
      .on('close', () => {
        this.#abandon();
        onClose();
      });
  }

  get isIdle(): boolean {
    return !this.#response && !this.#unread;
  }

  stopKeepingAlive(): void {
    this.#keepsAlive = false;
    if (this.#response && !this.#response.headersSent) this.#response.keepsAlive = false;
  }

  /** Ends it if the caller has taken too long. */
  checkPatience(now: number): void {
    if (!this.#awaited || now - this.#awaited.since < PATIENCE_MS[this.#awaited.what]) return;
    const { what } = this.#awaited;
    if (what === 'close') this.destroy();
    else this.#refuse(new HttpError(408, `the request's ${what} took over ${PATIENCE_MS[what] / 1000} s to arrive`));
  }

  destroy(): void {
    this.#socket.destroy();
  }

  /** Gives whether to go on reading. */
  #receive(fresh: Buffer): boolean {
    const bytes = this.#unread ? Buffer.concat([this.#unread, fresh]) : fresh;
    this.#consume(bytes);
    if (this.#unread && bytes === fresh) this.#unread = Buffer.from(this.#unread);
    return (this.#unread?.length ?? 0) < READ_BUFFER.length;
  }

  #consume(bytes: Buffer): void {
    let at = 0;
    this.#isConsuming = true;
    try {
      while (!this.#isEnding) {
        if (this.#reading) {
          const { request, body } = this.#reading;
          at = body.read(bytes, at);
          if (!body.isDone) break;
          this.#reading = this.#awaited = undefined;
          request.onEnd?.();
        } else {
          // Some clients end a body with a line break, which begins no request.
          while (bytes[at] === CARRIAGE_RETURN || bytes[at] === LINE_FEED) at++;
          const rest = at === 0 ? bytes : at < bytes.length && bytes.subarray(at);
          const request = rest && !this.#response && Request.read(rest);
          if (!request) break;
          at += request.headLength;
          this.#begin(request, bytes, at);
        }
      }
    } catch (error) {
      if (!(error instanceof HttpError)) throw error;
      this.#refuse(error);
    } finally {
      this.#isConsuming = false;
      this.#unread = at < bytes.length && !this.#isEnding ? bytes.subarray(at) : undefined;
    }
    if (this.#isEnding) return;
    if (this.#reading) this.#await('body');
    else if (this.#unread && !this.#response) this.#await('head');
  }

  #begin(request: Request, bytes: Buffer, bodyStart: number): void {
    this.#awaited = undefined;
    const { http, upgrade } = this.#handlers;
    if (upgrade && request.asksForWebSocket) {
      this.#isEnding = true;
      // A socket that reads into a buffer of ours emits no data, so `ws` needs another.
      const fd = takeDescriptor(this.#socket);
      if (fd === null) return;
      this.#socket.removeAllListeners('close');
      upgrade(request, new Socket({ fd }).on('close', this.#onClose), Buffer.from(bytes.subarray(bodyStart)));
      return;
    }
    this.#reading = { request, body: new BodyReader(request) };
    const [keepsAlive, waits] = [this.#keepsAlive && request.keepsAlive, request.waitsToContinue];
    // One who waits and is refused at once may or may not send the body, so nothing can follow it.
    const response = new Response(this.#socket, request, keepsAlive && !waits, this.#onAnswered);
    this.#response = response;
    http(request, response);
    if (!waits || response.headersSent) return;
    response.keepsAlive = keepsAlive;
    this.#socket.write('HTTP/1.1 100 Continue\r\n\r\n');
  }

  readonly #onAnswered = () => {
    const keepsAlive = this.#response?.keepsAlive;
    this.#response = undefined;
    if (!keepsAlive) {
      this.#end();
    } else if (this.#unread && !this.#isConsuming) {
      this.#consume(this.#unread);
      if ((this.#unread?.length ?? 0) < READ_BUFFER.length) this.#socket.resume();
    }
  };

  /** For what cannot be read, after which nobody knows where the next request would begin. */
  #refuse(error: HttpError): void {
    const response = this.#response;
    if (response?.headersSent) {
      // Its answer is on its way, and is the last.
      [this.#isEnding, this.#awaited, response.keepsAlive] = [true, undefined, false];
      return;
    }
    const isAnswered = this.#reading && !response;
    this.#abandon();
    if (!isAnswered) sendError(new Response(this.#socket, undefined, false, () => {}), error);
    this.#end();
  }

  /** It reads on until the caller closes, since closing with bytes unread would reset the connection under the answer. */
  #end(): void {
    this.#isEnding = true;
    this.#await('close');
    this.#socket.end().resume();
  }

  #abandon(): void {
    const [reading, response] = [this.#reading, this.#response];
    this.#isEnding = true;
    this.#reading = this.#response = undefined;
    response?.close();
    reading?.request.onError?.();
  }

  #await(what: keyof typeof PATIENCE_MS): void {
    if (this.#awaited?.what !== what) this.#awaited = { what, since: performance.now() };
  }
}
