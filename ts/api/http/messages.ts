/** The request and response that the routes work with. Both `node:http` and Nereid's own transport provide them. */

import type { IncomingHttpHeaders, OutgoingHttpHeaders } from 'node:http';
import type { IncomingBody, LongReply } from '../../native/addon.js';

export interface HttpRequest {
  readonly method?: string | undefined;
  readonly url?: string | undefined;
  readonly headers: IncomingHttpHeaders;
  readonly readableDidRead?: boolean;
  /**
   * Each event takes one listener, which must be added before the handler returns. A chunk's memory is reused once its
   * listener has returned, or for the last chunk, once that of `end` has.
   */
  on(event: 'data', listener: (chunk: Buffer) => void): this;
  on(event: 'end' | 'error', listener: () => void): this;
  /**
   * Called from the `data` listener, reads the body's next bytes straight into `body`, as far as they have arrived, and
   * returns their number. They get no `data` event. Only Nereid's own transport has it.
   */
  readWithoutWaiting?: ((body: IncomingBody) => number) | undefined;
}

export interface HttpResponse {
  readonly headersSent: boolean;
  readonly writableEnded: boolean;
  readonly statusCode: number;
  /** Only `node:http` has it, where an app may have set headers first. */
  getHeader?(name: string): OutgoingHttpHeaders[string];
  setHeader(name: string, value: string): void;
  writeHead(status: number, headers: OutgoingHttpHeaders): this;
  /** Holds writes back until `end`. */
  cork(): void;
  write(chunk: Buffer | string, onWritten?: (error?: Error | null) => void): unknown;
  /**
   * Called after a `writeHead` with a `Content-Length`, writes as much of `reply` as the socket takes at once, and returns
   * whether that was all of it. Only Nereid's own transport has it.
   */
  writeWithoutWaiting?(reply: LongReply): boolean;
  end(chunk?: Buffer | string): void;
  end(text: string, encoding: 'latin1'): void;
  /** Closes the connection. */
  destroy(): void;
  /** `close` fires when the response has been written, or the client has disconnected. */
  on(event: 'close', listener: () => void): this;
  /** `drain` fires only under `node:http`, after a `write` that returned false. */
  on(event: 'drain', listener: () => void): this;
}

export type RequestHandler = (request: HttpRequest, response: HttpResponse) => void;
