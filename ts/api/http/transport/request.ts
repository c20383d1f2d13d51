/** An HTTP request's line and headers, parsed in Rust by httparse. */

import type { IncomingHttpHeaders } from 'node:http';
import { messageOf, reasonOf } from '../../../base/errors.js';
import type { IncomingBody } from '../../../native/addon.js';
import { commonHeaders, maxHeaders, parseHead } from '../../../native/codecs.js';
import type { HttpRequest } from '../messages.js';
import { HttpError } from '../reply.js';

const TLS_HANDSHAKE = 0x16;

/** An empty prototype, so that headers inherit no `constructor`. With no prototype at all, V8 would make them slow. */
const EMPTY_PROTOTYPE = Object.create(null);

/** A target in absolute form, as a client sends it to a proxy: its authority, and the rest. */
const ABSOLUTE_TARGET = /^https?:\/\/([^/?#]*)\/?(.*)$/i;

let spans: Uint32Array | undefined;
let commonNames: string[] | undefined;

export class Request implements HttpRequest {
  readonly method: string;
  readonly url: string;
  readonly httpVersionMinor: number;
  readonly headers: IncomingHttpHeaders = Object.create(EMPTY_PROTOTYPE);
  readonly headLength: number;
  onData: ((chunk: Buffer) => void) | undefined;
  onEnd: (() => void) | undefined;
  onError: (() => void) | undefined;
  readWithoutWaiting: ((body: IncomingBody) => number) | undefined;

  /** Parses a request's head. Returns undefined if `bytes` do not hold all of it yet. */
  static read(bytes: Buffer, maxHeadBytes: number): Request | undefined {
    spans ??= new Uint32Array(6 + 4 * maxHeaders());
    let length: number;
    try {
      length = parseHead(bytes, spans);
    } catch (error) {
      throw explain(bytes, error);
    }
    if ((length || bytes.length) > maxHeadBytes) throw overHeaderLimit('line and headers', maxHeadBytes);
    return length === 0 ? undefined : new Request(bytes.toString('latin1', 0, length), spans);
  }

  private constructor(head: string, spans: Uint32Array) {
    this.headLength = head.length;
    this.httpVersionMinor = spans[0] as number;
    this.method = head.slice(spans[2], spans[3]);
    this.url = head.slice(spans[4], spans[5]);
    commonNames ??= commonHeaders();
    for (let at = 6, left = spans[1] as number; left > 0; at += 4, left--) {
      const start = spans[at] as number;
      const end = spans[at + 1];
      const name = end === 0 ? (commonNames[start] as string) : head.slice(start, end).toLowerCase();
      const value = head.slice(spans[at + 2], spans[at + 3]);
      const earlier = this.headers[name];
      this.headers[name] = earlier === undefined ? value : `${earlier}, ${value}`;
    }
    checkHost(this.headers.host, this.httpVersionMinor);
    const absolute = this.url[0] === '/' ? null : ABSOLUTE_TARGET.exec(this.url);
    if (!absolute) return;
    const [, authority = '', rest] = absolute;
    if (!authority || authority.includes('@')) throw new HttpError(400, "the request's URL needs a host, and no user");
    // The target's host overrides the header (RFC 9112, 3.2.2).
    this.headers.host = authority;
    this.url = `/${rest}`;
  }

  get keepsAlive(): boolean {
    const { connection } = this.headers;
    if (this.httpVersionMinor === 0) return connection !== undefined && /\bkeep-alive\b/i.test(connection);
    return connection === undefined || !/\bclose\b/i.test(connection);
  }

  /** Whether it asks to upgrade to a WebSocket. Other upgrades, such as the `h2c` of Java's client, are ignored. */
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

export function overHeaderLimit(what: string, limit: number): HttpError {
  return new HttpError(431, `the request's ${what} exceed ${limit} bytes; raise the limit with --http-max-header-size`);
}

/** RFC 9112, 3.2. A proxy in front could go by another of two hosts. */
function checkHost(host: string | undefined, httpVersionMinor: number): void {
  if (host === undefined && httpVersionMinor > 0) throw new HttpError(400, 'an HTTP/1.1 request needs a Host header');
  // Repeated headers were joined with a comma and a space.
  if (host?.includes(' ')) throw new HttpError(400, `Host must be one name, got '${host.slice(0, 100)}'`);
}

function explain(bytes: Buffer, error: unknown): HttpError {
  if (reasonOf(error) === 'too-many-headers') return new HttpError(431, `the request has over ${maxHeaders()} headers`);
  if (bytes[0] === TLS_HANDSHAKE)
    return new HttpError(400, 'this port has no TLS; use http://, or start it with --http-use-ssl');
  if (bytes.toString('latin1', 0, 12) === 'PRI * HTTP/2')
    return new HttpError(400, 'this port speaks HTTP/1.1; a gRPC client needs the gRPC port');
  return new HttpError(400, `the request is not valid HTTP/1.1: ${messageOf(error)}`);
}
