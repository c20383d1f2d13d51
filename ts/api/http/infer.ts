/** The inference routes: the body goes to the engine as bytes, and the reply comes back as bytes. */

import type { OutgoingHttpHeaders } from 'node:http';
import { codeOf, invalid } from '../../base/errors.js';
import type { EncodedReply, IncomingBody, LegacyRequestHeaders } from '../../native/addon.js';
import { ReplyReader } from '../../native/reply-reader.js';
import { createBody, type EncodedRequestInfo } from '../../native/requests.js';
import type { ProtocolService } from '../../service/service.js';
import { readBytes } from './body.js';
import { RequestBodyLimiter } from './body-meter.js';
import type { CallRecord } from './call-record.js';
import { compress, replyCoding, requestCoding } from './compression.js';
import { ServerSentEventWriter } from './events.js';
import { writeLarge } from './large-reply.js';
import type { HttpRequest, HttpResponse } from './messages.js';
import { HttpError, sendError } from './reply.js';
import { isUpload, uploadToJson } from './upload.js';

/** How a protocol uses HTTP headers and statuses around an inference body. */
export interface InferHttpFraming {
  /** Reads what the request's headers say of its body. */
  read(request: HttpRequest): { jsonLength: number | undefined; legacy?: LegacyRequestHeaders };
  headers(reply: EncodedReply): OutgoingHttpHeaders;
  fail(response: HttpResponse, error: unknown): void;
}

export const V2_FRAMING: InferHttpFraming = {
  read({ headers }) {
    const length = headers['inference-header-content-length']?.toString();
    if (length !== undefined && !/^\d+$/.test(length))
      throw invalid(`Inference-Header-Content-Length must be a number of bytes, got '${length.slice(0, 40)}'`);
    return { jsonLength: length === undefined ? undefined : Number(length) };
  },
  headers: ({ jsonLength }) =>
    jsonLength === undefined
      ? { 'Content-Type': 'application/json' }
      : { 'Content-Type': 'application/octet-stream', 'Inference-Header-Content-Length': jsonLength },
  fail: sendError,
};

/** Where an HTTP inference request goes, and how its reply is framed. */
export interface InferRouteContext {
  service: ProtocolService;
  to: EncodedRequestInfo;
  record: CallRecord;
  framing: InferHttpFraming;
  /** Whether only Nereid's own code sees what is written, so that Rust's memory can be lent to the socket. */
  ownsSocket: boolean;
}

export function handleInfer(request: HttpRequest, response: HttpResponse, target: InferRouteContext): void {
  try {
    new HttpInferCall(request, response, target).read();
  } catch (error) {
    refuse(response, target, error);
  }
}

/** Fails and counts a request that was never submitted. The engine has already counted one that it had no budget for. */
function refuse(response: HttpResponse, { service, record, framing }: InferRouteContext, error: unknown): void {
  const reason = error instanceof HttpError && error.status === 413 ? 'too_large' : 'invalid';
  if (codeOf(error) !== 'UNAVAILABLE') service.engine.monitoring.countRefusal(reason);
  record.failInference(error);
  framing.fail(response, error);
}

/** One HTTP inference request, from reading its body to writing its reply. */
class HttpInferCall {
  readonly #request: HttpRequest;
  readonly #response: HttpResponse;
  readonly #target: InferRouteContext;
  readonly #declaredLength: number;
  readonly #jsonLength: number | undefined;
  readonly #meter: RequestBodyLimiter;
  /** The body, if it arrived in a single chunk. */
  #whole: Buffer | undefined;
  /** The body, if it arrives in several chunks. It is in Rust's memory. */
  #body: IncomingBody | undefined;
  #requestId: number | undefined;
  #abandoned = false;

  constructor(request: HttpRequest, response: HttpResponse, target: InferRouteContext) {
    const { headers } = request;
    const { jsonLength, legacy } = target.framing.read(request);
    this.#request = request;
    this.#response = response;
    this.#target = legacy ? { ...target, to: { ...target.to, legacy } } : target;
    this.#jsonLength = jsonLength;
    this.#declaredLength = Number(headers['content-length'] ?? 0);
    this.#meter = new RequestBodyLimiter(target.service, target.to.model);
  }

  read(): void {
    const request = this.#request;
    this.#response.on('close', () => this.#abandon());
    const mayBeUpload = this.#jsonLength === undefined && this.#target.framing === V2_FRAMING && isUpload(request);
    if (mayBeUpload || requestCoding(request.headers['content-encoding'])) {
      readBytes(request, this.#meter, this.#target.service.engine)
        .then((body) => (mayBeUpload ? uploadToJson(request, body, this.#target.service, this.#target.to) : body))
        .then((body) => this.#submit(body))
        .catch((error) => this.#refuse(error));
      return;
    }
    this.#meter.onRevoked = (refusal) => this.#refuse(refusal);
    this.#meter.declare(this.#declaredLength);
    request.on('data', (chunk: Buffer) => this.#receive(chunk)).on('end', () => this.#finishReading());
  }

  #receive(chunk: Buffer): void {
    if (this.#abandoned) return;
    try {
      if (chunk.length === this.#declaredLength) {
        this.#meter.addSent(chunk.length);
        this.#whole = chunk;
        return;
      }
      this.#body ??= createBody(this.#declaredLength, this.#jsonLength);
      this.#body.append(chunk);
      this.#meter.addSent(chunk.length + (this.#request.readWithoutWaiting?.(this.#body) ?? 0));
    } catch (error) {
      this.#refuse(error);
    }
  }

  #finishReading(): void {
    this.#submit(this.#body ?? this.#whole ?? Buffer.alloc(0));
    this.#body = this.#whole = undefined;
  }

  #submit(body: IncomingBody | Buffer): void {
    this.#meter.release();
    if (this.#abandoned) return;
    const { service, to, record } = this.#target;
    const { engine } = service;
    const events =
      to.dialect === 'generate_stream'
        ? new ServerSentEventWriter(this.#response, record, engine, to.model)
        : undefined;
    record.isSubmitted = true;
    const requestId = engine.requests.submit(
      to,
      body,
      this.#jsonLength,
      (error, reply) => {
        this.#requestId = undefined;
        if (events) events.end(error, reply);
        else if (error) this.#fail(error);
        else this.#send(reply);
      },
      events && ((part) => events.write(part, () => engine.requests.acknowledge(requestId))),
    );
    this.#requestId = requestId;
  }

  #send(reply: EncodedReply): void {
    const response = this.#response;
    const { service, to, record, framing, ownsSocket } = this.#target;
    record.addReply(reply);
    record.addTimingHeader(response);
    const headers = framing.headers(reply);
    // KServe v1's body has no member for the version.
    if (to.dialect === 'predict') headers['X-Model-Version'] = reply.answer?.modelVersion;
    const coding = replyCoding(this.#request.headers['accept-encoding']);
    if (coding) {
      const body = this.#reader(reply);
      Object.assign(headers, { 'Content-Encoding': coding, Vary: 'Accept-Encoding' });
      compress(body.copyAll(), coding, service.engine)
        .then((bytes) => {
          if (this.#abandoned) return;
          response.writeHead(200, { ...headers, 'Content-Length': bytes.length });
          writeLarge(response, new ReplyReader(bytes), service.engine, ownsSocket);
        })
        .catch((error) => this.#fail(error));
      return;
    }
    const { body } = reply;
    headers['Content-Length'] = typeof body === 'string' ? body.length : body.byteLength();
    response.writeHead(200, headers);
    if (typeof body === 'string') response.end(body, 'latin1');
    else if (response.writeWithoutWaiting?.(body)) response.end();
    else writeLarge(response, this.#reader(reply), service.engine, ownsSocket);
  }

  #reader(reply: EncodedReply): ReplyReader {
    const body = new ReplyReader(reply);
    // At `close` the reply is written, or its socket is gone. Until then it counts as unread, even if a copy is sent.
    this.#response.on('close', () => body.release());
    return body;
  }

  #fail(error: unknown): void {
    const { record, framing } = this.#target;
    record.fail(error);
    framing.fail(this.#response, error);
  }

  #refuse(error: unknown): void {
    if (this.#abandoned) return;
    this.#abandon();
    refuse(this.#response, this.#target, error);
  }

  #abandon(): void {
    this.#abandoned = true;
    this.#body?.discard();
    this.#meter.release();
    if (this.#requestId !== undefined) this.#target.service.engine.requests.cancel(this.#requestId);
  }
}
