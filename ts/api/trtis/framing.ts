/** How the old API frames a call over HTTP: its outcome is the header `NV-Status`, and every failure is a 400. */

import type { OutgoingHttpHeaders } from 'node:http';
import { codeOf, messageOf } from '../../base/errors.js';
import type { EncodedReply, LegacyRequestHeaders } from '../../native/addon.js';
import { legacyStatus } from '../../native/codecs.js';
import type { FrontEndSettings } from '../../service/shared-settings.js';
import type { InferHttpFraming } from '../http/infer.js';
import type { HttpRequest, HttpResponse } from '../http/messages.js';
import { HttpError } from '../http/reply.js';
import { readInferHeader } from './header.js';

type ResponseHeaderFormat = LegacyRequestHeaders['format'];

/** Converts a route's reply to the protobuf message called `message`. */
export type ProtobufReplyEncoder = (message: string, format: ResponseHeaderFormat) => Promise<ArrayBuffer>;

const CONTENT_TYPES: Record<ResponseHeaderFormat, string> = {
  binary: 'application/octet-stream',
  json: 'application/json',
  text: 'text/plain',
};

/** Reads and writes the old API's headers for one request. */
export class TrtisHttpFraming implements InferHttpFraming {
  readonly #request: HttpRequest;
  readonly #settings: FrontEndSettings;
  readonly #format: ResponseHeaderFormat;
  /** The inference request's id, which an error response echoes too. */
  #id: string | undefined;

  constructor(request: HttpRequest, settings: FrontEndSettings) {
    const { url = '', headers } = request;
    const [, named] = /[?&]format=(binary|json|text)(?:&|$)/.exec(url) ?? [];
    this.#request = request;
    this.#settings = settings;
    this.#format =
      (named as ResponseHeaderFormat | undefined) ?? (headers.accept === CONTENT_TYPES.json ? 'json' : 'text');
  }

  read(): ReturnType<InferHttpFraming['read']> {
    const text = String(this.#request.headers['nv-inferrequest'] ?? '');
    const header = readInferHeader(Buffer.from(text, 'latin1').toString(), this.#settings.maxNestingDepth);
    this.#id = header.id;
    const format = this.#format === 'binary' ? 'binary' : 'text';
    return { jsonLength: 0, legacy: { header: JSON.stringify(header), format } };
  }

  headers({ legacyHeader }: EncodedReply): OutgoingHttpHeaders {
    return { ...this.#status(), 'NV-InferResponse': legacyHeader, 'Content-Type': CONTENT_TYPES.binary };
  }

  /** Sends `reply`, a `ProtobufReplyEncoder`, as the protobuf message called `message`. With no name the body is empty. */
  async send(response: HttpResponse, message: string | undefined, reply: unknown): Promise<void> {
    const body = Buffer.from(
      message ? await (reply as ProtobufReplyEncoder)(message, this.#format) : new ArrayBuffer(0),
    );
    const headers = { ...this.#status(), 'Content-Type': CONTENT_TYPES[this.#format], 'Content-Length': body.length };
    response.writeHead(200, headers).end(body);
  }

  fail(response: HttpResponse, error: unknown): void {
    if (response.headersSent) return;
    const isHttp = error instanceof HttpError;
    const headers = {
      ...this.#status({ code: isHttp ? 'INVALID_ARG' : codeOf(error), message: messageOf(error) }),
      ...(this.#id && { 'NV-InferResponse': `id: ${this.#id}` }),
      'Content-Length': 0,
    };
    response.writeHead(isHttp && error.status === 405 ? 405 : 400, headers).end();
  }

  #status(failure?: { code: string; message: string }): OutgoingHttpHeaders {
    return { 'NV-Status': legacyStatus(this.#settings.id, failure) };
  }
}
