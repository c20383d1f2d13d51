/** Answers a web `Request` with the router, which is written for Node's requests and responses. */

import type { IncomingHttpHeaders, OutgoingHttpHeaders } from 'node:http';
import { AbortError, invalid } from '../../base/errors.js';
import type { HttpRequest, HttpResponse, RequestHandler } from './messages.js';

const NO_CONTENT = 204;

/** How much of a response may wait unread before its writer is held back. */
const BUFFERED_BYTES = 64 << 10;

/** `prefix` is the start of the path that is the app's, and not the API's. */
export function answerWebRequest(handle: RequestHandler, request: Request, prefix: string): Promise<Response> {
  return new Promise((resolve, reject) => {
    if (typeof request?.headers?.entries !== 'function') throw invalid('fetch takes a Request');
    const { signal } = request;
    if (signal.aborted) throw new AbortError(signal.reason);
    const incoming = new WebRequestAdapter(request, prefix);
    const outgoing = new WebResponseAdapter(request.method !== 'HEAD', resolve, reject);
    const abort = () => outgoing.destroy(new AbortError(signal.reason));
    signal.addEventListener('abort', abort);
    outgoing.on('close', () => {
      signal.removeEventListener('abort', abort);
      incoming.stop();
    });
    handle(incoming, outgoing);
    incoming.read().catch((error) => outgoing.destroy(error));
  });
}

class WebRequestAdapter implements HttpRequest {
  readonly method: string;
  readonly url: string;
  readonly headers: IncomingHttpHeaders;
  readonly readableDidRead: boolean;
  readonly #request: Request;
  readonly #listeners: Partial<Record<'data' | 'end' | 'error', (chunk: Buffer) => void>> = {};
  #reader: ReadableStreamDefaultReader<Uint8Array> | undefined;
  #isStopped = false;

  constructor(request: Request, prefix: string) {
    const { host, pathname, search } = new URL(request.url);
    const root = prefix.replace(/\/$/, '');
    if (pathname !== root && !pathname.startsWith(`${root}/`))
      throw invalid(`the path ${pathname.slice(0, 200)} does not start with the prefix ${prefix}`);
    this.#request = request;
    this.method = request.method;
    this.url = (pathname.slice(root.length) || '/') + search;
    // The body of a `Response` is taken to be decoded: `json()` does not inflate it, and Next.js drops `Content-Encoding`.
    this.headers = { host, ...Object.fromEntries(request.headers.entries()), 'accept-encoding': 'identity' };
    this.readableDidRead = request.bodyUsed;
  }

  on(event: 'data' | 'end' | 'error', listener: (chunk: Buffer) => void): this {
    this.#listeners[event] = listener;
    return this;
  }

  /** Passes the body to the listeners, if the route has any. */
  async read(): Promise<void> {
    const { data, end } = this.#listeners;
    if (!data || this.#isStopped) return;
    // Nothing holds an app's own `Request` to the length that it declares, as a parser does on a socket.
    const declared = this.headers['content-length'];
    let received = 0;
    this.#reader = this.#request.body?.getReader();
    for (let next = await this.#reader?.read(); next?.value; next = await this.#reader?.read()) {
      const { buffer, byteOffset, byteLength } = next.value;
      received += byteLength;
      if (byteLength > 0 && !this.#isStopped) data(Buffer.from(buffer, byteOffset, byteLength));
    }
    this.#reader = undefined;
    if (this.#isStopped) return;
    if (declared !== undefined && received !== Number(declared))
      throw invalid(`the request's Content-Length is ${declared}, but its body has ${received} bytes`);
    (end as (() => void) | undefined)?.();
  }

  /** Stops reading a body whose request has been answered or abandoned. */
  stop(): void {
    this.#isStopped = true;
    this.#reader?.cancel().catch(() => {});
    (this.#listeners.error as (() => void) | undefined)?.();
  }
}

class WebResponseAdapter implements HttpResponse {
  headersSent = false;
  writableEnded = false;
  statusCode = 200;
  readonly #headers = new Headers();
  readonly #respond: (response: Response) => void;
  readonly #reject: (error: unknown) => void;
  readonly #onDrain: (() => void)[] = [];
  /** The callbacks of the writes that wait for the reader to catch up. */
  readonly #unread: (() => void)[] = [];
  /** The listeners for `close`, or undefined once the response has closed. */
  #onClose: (() => void)[] | undefined = [];
  #hasBody: boolean;
  #body: ReadableStreamDefaultController<Uint8Array> | undefined;

  constructor(hasBody: boolean, respond: (response: Response) => void, reject: (error: unknown) => void) {
    this.#hasBody = hasBody;
    this.#respond = respond;
    this.#reject = reject;
  }

  setHeader(name: string, value: string): void {
    this.#headers.set(name, value);
  }

  writeHead(status: number, headers: OutgoingHttpHeaders): this {
    for (const [name, value] of Object.entries(headers)) if (value !== undefined) this.setHeader(name, String(value));
    this.headersSent = true;
    this.statusCode = status;
    this.#hasBody &&= status !== NO_CONTENT;
    this.#respond(new Response(this.#hasBody ? this.#openBody() : null, { status, headers: this.#headers }));
    return this;
  }

  cork(): void {}

  write(chunk: Buffer | string, onWritten?: () => void): boolean {
    if (!this.#onClose) return false;
    if (chunk.length > 0) this.#body?.enqueue(typeof chunk === 'string' ? Buffer.from(chunk) : chunk);
    const hasRoom = (this.#body?.desiredSize ?? 1) > 0;
    if (onWritten && hasRoom) queueMicrotask(onWritten);
    else if (onWritten) this.#unread.push(onWritten);
    return hasRoom;
  }

  end(chunk?: Buffer | string, encoding?: 'latin1'): void {
    if (!this.#onClose) return;
    if (chunk !== undefined) this.write(encoding ? Buffer.from(chunk as string, encoding) : chunk);
    this.writableEnded = true;
    this.#body?.close();
    this.#close();
  }

  destroy(error: unknown = new Error('the response was dropped, since it was not being read')): void {
    if (!this.#onClose) return;
    this.#reject(error);
    this.#body?.error(error);
    this.#close();
  }

  on(event: 'close' | 'drain', listener: () => void): this {
    if (event === 'drain') this.#onDrain.push(listener);
    else if (this.#onClose) this.#onClose.push(listener);
    else queueMicrotask(listener);
    return this;
  }

  #openBody(): ReadableStream<Uint8Array> {
    const source = {
      start: (controller: ReadableStreamDefaultController<Uint8Array>) => {
        this.#body = controller;
      },
      // A stream calls this from inside a write, which must return first.
      pull: () =>
        queueMicrotask(() => {
          if ((this.#body?.desiredSize ?? 0) <= 0 || !this.#onClose) return;
          for (const listener of [...this.#unread.splice(0), ...this.#onDrain]) listener();
        }),
      cancel: () => this.#close(),
    };
    return new ReadableStream(source, new ByteLengthQueuingStrategy({ highWaterMark: BUFFERED_BYTES }));
  }

  #close(): void {
    const listeners = this.#onClose ?? [];
    this.#onClose = undefined;
    for (const listener of listeners) listener();
  }
}
