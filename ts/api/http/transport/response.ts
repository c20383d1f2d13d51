/** Writes one response to a socket. A short one is a single write of a string. */

import { type OutgoingHttpHeaders, STATUS_CODES } from 'node:http';
import type { Socket } from 'node:net';
import type { LongReply } from '../../../native/addon.js';
import { REQUEST_ID, SERVER_TIMING } from '../call-record.js';
import type { HttpResponse } from '../messages.js';
import type { DirectIo } from './direct-io.js';
import type { Request } from './request.js';

const NO_CONTENT = 204;
const NOT_IN_HEADERS = /[^\t -~\x80-\xff]/;

export class Response implements HttpResponse {
  headersSent = false;
  writableEnded = false;
  statusCode = 200;
  keepsAlive: boolean;
  readonly #socket: Socket;
  readonly #direct: DirectIo | undefined;
  readonly #request: Request | undefined;
  readonly #onWritten: () => void;
  /** The part of the response's head that has not been written yet. */
  #head = '';
  #hasBody = true;
  #isChunked = false;
  /** The listeners for `close`, or undefined once the response has closed. */
  #onClose: (() => void)[] | undefined = [];

  /** `request` is undefined for the error response to a request that could not be parsed. */
  constructor(
    socket: Socket,
    direct: DirectIo | undefined,
    request: Request | undefined,
    keepsAlive: boolean,
    onWritten: () => void,
  ) {
    this.#socket = socket;
    this.#direct = direct;
    this.#request = request;
    this.keepsAlive = keepsAlive;
    this.#onWritten = onWritten;
  }

  setHeader(name: string, value: string): void {
    this.#head += headerLine(name, value);
  }

  writeHead(status: number, headers: OutgoingHttpHeaders): this {
    let head = (status === 200 ? 'HTTP/1.1 200 OK\r\n' : `HTTP/1.1 ${status} ${STATUS_CODES[status]}\r\n`) + this.#head;
    for (const name in headers) head += headerLine(name, headers[name]);
    this.#hasBody = status !== NO_CONTENT && this.#request?.method !== 'HEAD';
    if (this.#hasBody && headers['Content-Length'] === undefined) {
      // HTTP/1.0 has no chunks, so there the connection's end is the body's.
      this.#isChunked = this.#request?.httpVersionMinor === 1;
      if (this.#isChunked) head += 'Transfer-Encoding: chunked\r\n';
      else this.keepsAlive = false;
    }
    this.#head = head + dateLine() + (this.keepsAlive ? 'Connection: keep-alive\r\n\r\n' : 'Connection: close\r\n\r\n');
    this.statusCode = status;
    this.headersSent = true;
    return this;
  }

  cork(): void {
    if (this.#isOpen) this.#socket.cork();
  }

  write(chunk: Buffer | string, onWritten?: (error?: Error | null) => void): void {
    if (!this.#isOpen) return;
    const bytes = !this.#hasBody ? Buffer.alloc(0) : typeof chunk === 'string' ? Buffer.from(chunk) : chunk;
    // An empty chunk would end the body.
    const isFramed = this.#isChunked && bytes.length > 0;
    this.#socket.cork();
    this.#writeText(isFramed ? `${bytes.length.toString(16)}\r\n` : '');
    this.#socket.write(bytes, onWritten);
    if (isFramed) this.#writeText('\r\n');
    this.#socket.uncork();
  }

  writeWithoutWaiting(reply: LongReply): boolean {
    if (!this.#isOpen || !this.#direct) return false;
    this.#head = this.#direct.write(this.#head, reply);
    return reply.byteLength() === 0;
  }

  end(chunk?: Buffer | string, encoding?: 'latin1'): void {
    if (!this.#isOpen) return;
    const socket = this.#socket;
    if ((encoding || chunk === undefined) && this.#hasBody && !this.#isChunked) {
      this.#writeText((chunk as string | undefined) ?? '');
    } else {
      socket.cork();
      if (chunk !== undefined) this.write(encoding ? Buffer.from(chunk as string, encoding) : chunk);
      this.#writeText(this.#isChunked ? '0\r\n\r\n' : '');
    }
    while (socket.writableCorked > 0) socket.uncork();
    this.writableEnded = true;
    if (socket.writableLength === 0) this.#finish();
    else socket.write('', () => this.#finish());
  }

  destroy(): void {
    this.#socket.destroy();
  }

  on(event: 'close' | 'drain', listener: () => void): this {
    if (event !== 'close') return this;
    if (this.#onClose) this.#onClose.push(listener);
    else queueMicrotask(listener);
    return this;
  }

  /** Ends all writing and fires `close`. Call it only when no write of lent memory is in progress. */
  close(): void {
    const listeners = this.#onClose ?? [];
    this.#onClose = undefined;
    for (const listener of listeners) listener();
  }

  get #isOpen(): boolean {
    return !this.writableEnded && this.#onClose !== undefined;
  }

  #writeText(latin1: string): void {
    const text = this.#head + latin1;
    this.#head = '';
    const rest = text && this.#direct && this.#socket.writableCorked === 0 ? this.#direct.write(text) : text;
    if (rest) this.#socket.write(rest, 'latin1');
  }

  #finish(): void {
    this.close();
    this.#onWritten();
  }
}

function headerLine(name: string, value: OutgoingHttpHeaders[string]): string {
  if (value === undefined) return '';
  // Every inference has these two, and `CallRecord` makes them valid.
  const isValid = typeof value === 'number' || name === REQUEST_ID || name === SERVER_TIMING;
  if (!isValid && NOT_IN_HEADERS.test(String(value)))
    throw new TypeError(`the header ${name} has a character that HTTP forbids`);
  return `${name}: ${value}\r\n`;
}

let date = { second: 0, line: '' };

function dateLine(): string {
  const second = Math.floor(Date.now() / 1000);
  if (second !== date.second) date = { second, line: `Date: ${new Date(second * 1000).toUTCString()}\r\n` };
  return date.line;
}
