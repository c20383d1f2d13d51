/** The request and response that the routes work with. Both `node:http` and Nereid's own transport provide them. */

import type { IncomingHttpHeaders, OutgoingHttpHeaders } from 'node:http';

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
}

export interface HttpResponse {
  readonly headersSent: boolean;
  readonly writableEnded: boolean;
  setHeader(name: string, value: string): void;
  writeHead(status: number, headers: OutgoingHttpHeaders): this;
  /** Holds writes back until `end`. */
  cork(): void;
  write(chunk: Buffer | string, onWritten?: (error?: Error | null) => void): unknown;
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
