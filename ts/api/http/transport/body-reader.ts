/** Finds where a request's body ends (RFC 9112, 6.3). Framing that a proxy could read differently is refused. */

import type { IncomingBody } from '../../../native/addon.js';
import { HttpError } from '../reply.js';
import type { DirectIo } from './direct-io.js';
import { overHeaderLimit, type Request } from './request.js';

const LINE_FEED = 0x0a;
const MAX_LINE_BYTES = 16 << 10;

/** The patterns of the lines that frame the chunks of a chunked body. */
const LINES = {
  size: /^([\da-f]{1,12})(?:[ \t]*;[\t -~\x80-\xff]*)?\r\n$/i,
  'chunk end': /^\r\n$/,
  trailer: /^(?:[\w!#$%&'*+.^`|~-]+:[\t -~\x80-\xff]*)?\r\n$/,
};

export class BodyReader {
  readonly #request: Request;
  readonly #direct: DirectIo | undefined;
  readonly #maxTrailerBytes: number;
  #trailerBytes = 0;
  /** The bytes still to come of the body, or of its current chunk. */
  #bytesLeft = 0;
  #nextLine: keyof typeof LINES | undefined;

  constructor(request: Request, direct: DirectIo | undefined, maxTrailerBytes: number) {
    this.#maxTrailerBytes = maxTrailerBytes;
    this.#request = request;
    this.#direct = direct;
    const { 'content-length': length, 'transfer-encoding': coding } = request.headers;
    if (coding === undefined) {
      if (length !== undefined && !/^\d{1,15}$/.test(length))
        throw new HttpError(400, `Content-Length must be one number of bytes, got '${length.slice(0, 40)}'`);
      this.#bytesLeft = Number(length ?? 0);
    } else if (length !== undefined || request.httpVersionMinor === 0) {
      throw new HttpError(400, 'Transfer-Encoding needs HTTP/1.1, and no Content-Length beside it');
    } else if (coding.toLowerCase() !== 'chunked') {
      throw new HttpError(501, 'Transfer-Encoding can only be chunked; to compress, use Content-Encoding');
    } else {
      this.#nextLine = 'size';
    }
  }

  get isDone(): boolean {
    return this.#bytesLeft === 0 && this.#nextLine === undefined;
  }

  /** Passes the body's data from `start` to the request. Returns the offset of the first byte that it did not use. */
  read(bytes: Buffer, start: number): number {
    let at = start;
    while (at < bytes.length && !this.isDone) {
      if (this.#bytesLeft > 0) {
        const chunk = bytes.subarray(at, at + this.#bytesLeft);
        this.#bytesLeft -= chunk.length;
        at += chunk.length;
        this.#request.onData?.(chunk);
        continue;
      }
      const end = bytes.indexOf(LINE_FEED, at) + 1;
      this.#checkLineLength((end || bytes.length) - at);
      if (end === 0) break;
      this.#takeLine(bytes.toString('latin1', at, end));
      at = end;
    }
    return at;
  }

  /** Reads on from the socket, during `onData`. If any bytes are left then, `read` has used all that it was given. */
  readDirectly(into: IncomingBody): number {
    const length = this.#bytesLeft > 0 ? (this.#direct?.read(into, this.#bytesLeft) ?? 0) : 0;
    this.#bytesLeft -= length;
    return length;
  }

  #checkLineLength(length: number): void {
    if (this.#nextLine !== 'trailer') {
      if (length > MAX_LINE_BYTES) throw this.#malformed();
    } else if (this.#trailerBytes + length > this.#maxTrailerBytes) {
      throw overHeaderLimit('trailers', this.#maxTrailerBytes);
    }
  }

  #takeLine(line: string): void {
    const kind = this.#nextLine as keyof typeof LINES;
    const match = LINES[kind].exec(line);
    if (!match) throw this.#malformed();
    if (kind === 'size') {
      this.#bytesLeft = Number.parseInt(match[1] as string, 16);
      this.#nextLine = this.#bytesLeft > 0 ? 'chunk end' : 'trailer';
    } else if (kind === 'chunk end') this.#nextLine = 'size';
    else if (line === '\r\n') this.#nextLine = undefined;
    else this.#trailerBytes += line.length;
  }

  #malformed(): HttpError {
    return new HttpError(400, `the chunked body is malformed where a ${this.#nextLine} line should be`);
  }
}
