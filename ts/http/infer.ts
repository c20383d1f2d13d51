/** The inference routes: the body goes to the engine as bytes, and the reply comes back as bytes. */

import type { OutgoingHttpHeaders } from 'node:http';
import { invalid } from '../errors.js';
import { addon, type Body, type Destination, type EncodedReply, type LegacyRequest } from '../native/addon.js';
import { borrow } from '../native/borrow.js';
import type { Engine } from '../native/engine.js';
import { type Coding, compress, expand, replyCoding, requestCoding } from './compression.js';
import { EventStream } from './events.js';
import type { HttpRequest, HttpResponse } from './messages.js';
import { HttpError, sendError, tooLarge } from './reply.js';

/** What a protocol puts around a body. */
export interface Framing {
  /** What the request's headers say of its body. */
  read(request: HttpRequest): { jsonLength: number | undefined; legacy?: LegacyRequest };
  headers(reply: EncodedReply): OutgoingHttpHeaders;
  fail(response: HttpResponse, error: unknown): void;
}

export const V2_FRAMING: Framing = {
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

export interface InferTarget {
  engine: Engine;
  to: Destination;
  framing: Framing;
  maxBodySize: number;
  /** Whether nothing but our own listener sees what is written, so that memory can be lent to the socket. */
  ownsSocket: boolean;
}

export function handleInfer(request: HttpRequest, response: HttpResponse, target: InferTarget): void {
  try {
    new Exchange(request, response, target).read();
  } catch (error) {
    refuse(response, target, error);
  }
}

/** For a request that the engine never saw, and so has not counted. */
function refuse(response: HttpResponse, { engine, framing }: InferTarget, error: unknown): void {
  engine.port.countRefusal(error instanceof HttpError && error.status === 413 ? 'too_large' : 'invalid');
  framing.fail(response, error);
}

class Exchange {
  readonly #request: HttpRequest;
  readonly #response: HttpResponse;
  readonly #target: InferTarget;
  readonly #declaredLength: number;
  readonly #jsonLength: number | undefined;
  readonly #coding: Coding | undefined;
  #received = 0;
  /** A compressed body, or one that came in a single piece. */
  #chunks: Buffer[] = [];
  /** Any other body, copied into the engine as it arrives. */
  #body: Body | undefined;
  #ticket: number | undefined;
  #abandoned = false;

  constructor(request: HttpRequest, response: HttpResponse, target: InferTarget) {
    const { headers } = request;
    const { jsonLength, legacy } = target.framing.read(request);
    this.#request = request;
    this.#response = response;
    this.#target = legacy ? { ...target, to: { ...target.to, legacy } } : target;
    this.#jsonLength = jsonLength;
    this.#coding = requestCoding(headers['content-encoding']);
    this.#declaredLength = Number(headers['content-length'] ?? 0);
    if (this.#declaredLength > target.maxBodySize)
      throw tooLarge(`the body of ${this.#declaredLength} bytes`, target.maxBodySize);
  }

  read(): void {
    this.#request.on('data', (chunk: Buffer) => this.#receive(chunk)).on('end', () => this.#finishReading());
    this.#response.on('close', () => this.#abandon());
  }

  #receive(chunk: Buffer): void {
    if (this.#abandoned) return;
    this.#received += chunk.length;
    if (this.#received > this.#target.maxBodySize) {
      this.#refuse(tooLarge('the body', this.#target.maxBodySize));
    } else if (this.#coding) {
      this.#chunks.push(Buffer.from(chunk));
    } else if (chunk.length === this.#declaredLength) {
      this.#chunks.push(chunk);
    } else {
      this.#body ??= new (addon().Body)(this.#declaredLength, this.#jsonLength);
      this.#body.append(chunk);
    }
  }

  #finishReading(): void {
    if (this.#abandoned) return;
    const { engine, to, maxBodySize } = this.#target;
    if (this.#body) {
      this.#await(engine.submit(to, this.#body));
    } else if (!this.#coding) {
      this.#submit(this.#chunks[0] ?? Buffer.alloc(0));
    } else {
      expand(Buffer.concat(this.#chunks), this.#coding, maxBodySize)
        .then((body) =>
          body === 'too large' ? this.#refuse(tooLarge('the decompressed body', maxBodySize)) : this.#submit(body),
        )
        .catch((error) => this.#refuse(error));
    }
    this.#chunks = [];
    this.#body = undefined;
  }

  #submit(body: Buffer): void {
    const { engine, to } = this.#target;
    if (!this.#abandoned) this.#await(engine.submit(to, body, this.#jsonLength));
  }

  #await(ticket: number): void {
    this.#ticket = ticket;
    const { engine, to, framing } = this.#target;
    const events = to.dialect === 'generate_stream' ? new EventStream(this.#response) : undefined;
    engine.expect<EncodedReply>(
      ticket,
      (error, reply) => {
        this.#ticket = undefined;
        if (events) events.end(error, reply);
        else if (error) framing.fail(this.#response, error);
        else this.#send(reply);
      },
      events && ((part) => events.write(part, () => engine.port.acknowledge(ticket))),
    );
  }

  #send(reply: EncodedReply): void {
    const [response, { framing }, { parts }] = [this.#response, this.#target, reply];
    const headers = framing.headers(reply);
    const coding = replyCoding(this.#request.headers['accept-encoding']);
    const [first] = parts;
    if (typeof first === 'string' && !coding) {
      headers['Content-Length'] = first.length;
      response.writeHead(200, headers).end(first, 'latin1');
      return;
    }

    const [chunks, release] = borrow(parts);
    if (!coding && this.#target.ownsSocket) {
      // By then the reply is written, or its socket is gone.
      response.on('close', release);
      write(response, headers, chunks);
      return;
    }
    const copy = Buffer.concat(chunks);
    release();
    if (coding) Object.assign(headers, { 'Content-Encoding': coding, Vary: 'Accept-Encoding' });
    Promise.resolve(coding ? compress(copy, coding) : copy)
      .then((body) => write(response, headers, [body]))
      .catch((error) => framing.fail(response, error));
  }

  #refuse(error: unknown): void {
    this.#abandon();
    refuse(this.#response, this.#target, error);
  }

  #abandon(): void {
    this.#abandoned = true;
    this.#body?.discard();
    if (this.#ticket !== undefined) this.#target.engine.cancel(this.#ticket);
  }
}

function write(response: HttpResponse, headers: OutgoingHttpHeaders, chunks: Buffer[]): void {
  response.writeHead(200, { ...headers, 'Content-Length': chunks.reduce((sum, chunk) => sum + chunk.length, 0) });
  response.cork();
  for (const chunk of chunks) response.write(chunk);
  response.end();
}
