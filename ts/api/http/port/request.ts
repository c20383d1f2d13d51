/** A request's head, which httparse reads. */

import type { IncomingHttpHeaders } from 'node:http';
import { messageOf } from '../../../base/errors.js';
import { maxHeaders, parseHead } from '../../../native/codecs.js';
import type { HttpRequest } from '../messages.js';
import { HttpError } from '../reply.js';

const TLS_HANDSHAKE = 0x16;

/** Headers inherit no `constructor` or `__proto__` from it. With no prototype at all, V8 would make them slow. */
const NOTHING = Object.create(null);

let spans: Uint32Array | undefined;

export class Request implements HttpRequest {
  readonly method: string;
  readonly url: string;
  readonly httpVersionMinor: number;
  readonly headers: IncomingHttpHeaders = Object.create(NOTHING);
  readonly headLength: number;
  onData: ((chunk: Buffer) => void) | undefined;
  onEnd: (() => void) | undefined;
  onError: (() => void) | undefined;

  /** Gives nothing until `bytes` hold a whole head. */
  static read(bytes: Buffer, maxHeadBytes: number): Request | undefined {
    spans ??= new Uint32Array(6 + 4 * maxHeaders());
    let length: number;
    try {
      length = parseHead(bytes, spans);
    } catch (error) {
      throw explain(bytes, messageOf(error));
    }
    if ((length || bytes.length) > maxHeadBytes) {
      const problem = `the request's line and headers exceed ${maxHeadBytes} bytes`;
      throw new HttpError(431, `${problem}; raise the limit with --http-max-header-size`);
    }
    return length === 0 ? undefined : new Request(bytes.toString('latin1', 0, length), spans);
  }

  private constructor(head: string, spans: Uint32Array) {
    this.headLength = head.length;
    this.httpVersionMinor = spans[0] as number;
    this.method = head.slice(spans[2], spans[3]);
    this.url = head.slice(spans[4], spans[5]);
    for (let at = 6, left = spans[1] as number; left > 0; at += 4, left--) {
      const name = head.slice(spans[at], spans[at + 1]).toLowerCase();
      const value = head.slice(spans[at + 2], spans[at + 3]);
      const earlier = this.headers[name];
      this.headers[name] = earlier === undefined ? value : `${earlier}, ${value}`;
    }
  }

  get keepsAlive(): boolean {
    const { connection } = this.headers;
    if (this.httpVersionMinor === 0) return connection !== undefined && /\bkeep-alive\b/i.test(connection);
    return connection === undefined || !/\bclose\b/i.test(connection);
  }

  /** Other offers are passed over, such as the `h2c` that Java's client adds to plain requests. */
  get asksForWebSocket(): boolean {
    const { upgrade, connection = '' } = this.headers;
    return upgrade?.toLowerCase() === 'websocket' && /\bupgrade\b/i.test(connection);
  }

  get waitsToContinue(): boolean {
    return this.headers.expect?.toLowerCase() === '100-continue' && this.httpVersionMinor > 0;
  }

  on(event: 'data' | 'end' | 'error', listener: (chunk: Buffer) => void): this {
    if (event === 'data') this.onData = listener;
    else if (event === 'end') this.onEnd = listener as () => void;
    else this.onError = listener as () => void;
    return this;
  }
}

function explain(bytes: Buffer, cause: string): HttpError {
  if (cause === 'too many headers') return new HttpError(431, `the request has over ${maxHeaders()} headers`);
  if (bytes[0] === TLS_HANDSHAKE)
    return new HttpError(400, 'this port has no TLS; use http://, or start it with --http-use-ssl');
  if (bytes.toString('latin1', 0, 12) === 'PRI * HTTP/2')
    return new HttpError(400, 'this port speaks HTTP/1.1; a gRPC client needs the gRPC port');
  return new HttpError(400, `the request is not valid HTTP/1.1: ${cause}`);
}
