/** One HTTP/1.1 connection. It serves a request at a time, and reads meanwhile, to notice a disconnect. */

import { Socket, type SocketConstructorOpts } from 'node:net';
import type { Duplex } from 'node:stream';
import type { Limits } from '../../../options/limits.js';
import { chooseCallId, REQUEST_ID } from '../call-record.js';
import type { HttpRequest, RequestHandler } from '../messages.js';
import { HttpError, sendError } from '../reply.js';
import { BodyReader } from './body-reader.js';
import { takeDescriptor } from './descriptor.js';
import { DirectIo } from './direct-io.js';
import { Request } from './request.js';
import { Response } from './response.js';

/** What a connection hands its requests to. */
export interface RequestHandlers {
  http: RequestHandler;
  /** Handles a WebSocket upgrade, and takes over closing the socket. */
  upgrade?: (request: HttpRequest, socket: Duplex, head: Buffer) => void;
}

export type HeaderSizeAndTimeouts = Pick<Limits, 'httpMaxHeaderSize' | 'headerTimeoutSecs' | 'bodyTimeoutSecs'>;

/** The buffer that all of a thread's connections read into. */
const READ_BUFFER = Buffer.allocUnsafeSlow(64 << 10);

const CARRIAGE_RETURN = 0x0d;
const LINE_FEED = 0x0a;

const TCP_KEEP_ALIVE_MS = 60_000;

const CLOSE_SECONDS = 5;

/** What a connection is waiting for the client to do: send a head or a body, read the answer, or close. */
type AwaitedClientAction = 'head' | 'body' | 'answer' | 'close';

export class Connection {
  readonly #socket: Socket;
  readonly #direct: DirectIo | undefined;
  readonly #handlers: RequestHandlers;
  readonly #limits: HeaderSizeAndTimeouts;
  readonly #onClose: () => void;
  /** Bytes that were received and not yet parsed: part of a line, or pipelined requests. */
  #unread: Buffer | undefined;
  /** The request whose body is being read. */
  #reading: { request: Request; body: BodyReader } | undefined;
  /** The response in progress, until it has been written. */
  #response: Response | undefined;
  #awaited: { what: AwaitedClientAction; since: number } | undefined;
  /** How many bytes the kernel had accepted at the last check, if more were waiting to be written. */
  #takenBytes: number | undefined;
  #isConsuming = false;
  #keepsAlive = true;
  /** Whether the connection is closing, so that further input is dropped. */
  #isEnding = false;
  #isUpgraded = false;

  /**
   * `link` is a file descriptor, or a TLS socket. `onClose` is called once, and after an upgrade only when the
   * WebSocket has closed.
   */
  constructor(link: number | Socket, handlers: RequestHandlers, limits: HeaderSizeAndTimeouts, onClose: () => void) {
    this.#handlers = handlers;
    this.#limits = limits;
    this.#onClose = onClose;
    const callback = (length: number) => this.#receive(READ_BUFFER.subarray(0, length));
    this.#socket =
      typeof link === 'number'
        ? new Socket({ fd: link, onread: { buffer: READ_BUFFER, callback } } as SocketConstructorOpts)
        : link.on('data', (chunk) => this.#receive(chunk) || link.pause());
    this.#direct = typeof link === 'number' ? new DirectIo(this.#socket, link) : undefined;
    this.#await('head');
    this.#socket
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
    return !this.#response && !this.#unread && !this.#isUpgraded;
  }

  stopKeepingAlive(): void {
    this.#keepsAlive = false;
    if (this.#response && !this.#response.headersSent) this.#response.keepsAlive = false;
  }

  /** Ends the connection if the client has taken too long. */
  checkTimeout(now: number): void {
    if (!this.#awaited || this.#awaited.what === 'answer') this.#watchReading();
    if (!this.#awaited) return;
    const { what, since } = this.#awaited;
    const { headerTimeoutSecs, bodyTimeoutSecs } = this.#limits;
    const seconds = what === 'close' ? CLOSE_SECONDS : what === 'head' ? headerTimeoutSecs : bodyTimeoutSecs;
    if (now - since < seconds * 1000) return;
    // A client that has sent nothing gets no 408, which it would take for the answer to its next request.
    if (what === 'body' || (what === 'head' && this.#unread)) {
      const fix = `raise the limit with --${what === 'head' ? 'header' : 'body'}-timeout-secs`;
      this.#refuse(new HttpError(408, `the request's ${what} took over ${seconds} s to arrive; ${fix}`));
    } else {
      this.destroy();
    }
  }

  destroy(): void {
    this.#socket.destroy();
  }

  /** Runs the timeout for reading a response, and restarts it whenever the client has read some more. */
  #watchReading(): void {
    const { writableLength } = this.#socket;
    const taken = this.#response && writableLength > 0 ? this.#socket.bytesWritten - writableLength : undefined;
    if (taken !== this.#takenBytes) this.#awaited = undefined;
    this.#takenBytes = taken;
    if (taken !== undefined) this.#await('answer');
  }

  /** Parses newly received bytes. Returns whether to go on reading. */
  #receive(fresh: Buffer): boolean {
    const bytes = this.#unread ? Buffer.concat([this.#unread, fresh]) : fresh;
    this.#consume(bytes);
    if (this.#unread && bytes === fresh) this.#unread = Buffer.from(this.#unread);
    return this.#canBuffer;
  }

  get #canBuffer(): boolean {
    return !this.#response || (this.#unread?.length ?? 0) < READ_BUFFER.length;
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
          const request = rest && !this.#response && Request.read(rest, this.#limits.httpMaxHeaderSize);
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
      this.#isEnding = this.#isUpgraded = true;
      const socket = this.#release();
      if (socket) upgrade(request, socket, Buffer.from(bytes.subarray(bodyStart)));
      return;
    }
    const body = new BodyReader(request, this.#direct, this.#limits.httpMaxHeaderSize);
    this.#reading = { request, body };
    request.readWithoutWaiting = (into) => body.readDirectly(into);
    const keepsAlive = this.#keepsAlive && request.keepsAlive;
    const waits = request.waitsToContinue;
    // A client that waits for 100 Continue and is refused may still send the body, so the connection must then close.
    const response = new Response(this.#socket, this.#direct, request, keepsAlive && !waits, this.#onAnswered);
    this.#response = response;
    http(request, response);
    if (!waits || response.headersSent) return;
    response.keepsAlive = keepsAlive;
    this.#socket.write('HTTP/1.1 100 Continue\r\n\r\n');
  }

  /** Hands the connection over as a socket for `ws`. A plain one is made anew, since ours emits no `data` events. */
  #release(): Socket | undefined {
    if ('encrypted' in this.#socket) return this.#socket.removeAllListeners('data');
    const fd = takeDescriptor(this.#socket);
    if (fd === null) return undefined;
    this.#socket.removeAllListeners('close');
    return new Socket({ fd }).on('close', this.#onClose);
  }

  readonly #onAnswered = () => {
    if (this.#awaited?.what === 'answer') this.#awaited = undefined;
    const keepsAlive = this.#response?.keepsAlive;
    this.#response = undefined;
    if (!keepsAlive) {
      this.#end();
    } else if (this.#unread && !this.#isConsuming) {
      this.#consume(this.#unread);
      if (this.#canBuffer) this.#socket.resume();
    }
  };

  /** Answers a request that cannot be parsed, and closes, since the start of the next request is unknown. */
  #refuse(error: HttpError): void {
    const response = this.#response;
    if (response?.headersSent) {
      // A response has already begun, so it becomes the connection's last.
      this.#isEnding = true;
      this.#awaited = undefined;
      response.keepsAlive = false;
      return;
    }
    const isAnswered = this.#reading && !response;
    const headers = this.#reading?.request.headers;
    this.#abandon();
    if (!isAnswered) {
      const refusal = new Response(this.#socket, this.#direct, undefined, false, () => {});
      refusal.setHeader(REQUEST_ID, chooseCallId(headers));
      sendError(refusal, error);
    }
    this.#end();
  }

  /** Half-closes, and reads until the client closes. Closing with bytes unread would send a reset, and lose the answer. */
  #end(): void {
    this.#isEnding = true;
    this.#await('close');
    this.#socket.end().resume();
  }

  #abandon(): void {
    const reading = this.#reading;
    const response = this.#response;
    this.#isEnding = true;
    this.#reading = this.#response = undefined;
    response?.close();
    reading?.request.onError?.();
  }

  #await(what: AwaitedClientAction): void {
    if (this.#awaited?.what !== what) this.#awaited = { what, since: performance.now() };
  }
}
