/** What lets an operator find one HTTP call again: its id, its timing and its line in the request log. */

import { randomBytes } from 'node:crypto';
import type { IncomingHttpHeaders } from 'node:http';
import { messageOf } from '../../base/errors.js';
import type { AnswerTiming, EncodedReply } from '../../native/addon.js';
import type { Engine } from '../../native/engine.js';
import { toFailure } from '../../native/errors.js';
import type { CallOrigin } from '../../native/local-inference.js';
import type { HttpRequest, HttpResponse } from './messages.js';

export const REQUEST_ID = 'X-Request-Id';
export const SERVER_TIMING = 'Server-Timing';

/** The ids that a caller may choose. Any other is replaced, since it is repeated in a header and in the log. */
const CALLERS_ID = /^[ -~]{1,200}$/;

const ID_DIGITS = 16;
const IDS_PER_DRAW = 512;

let digits = '';
let usedDigits = 0;

/** The id of a call: the caller's own, or a random one. */
export function chooseCallId(headers: IncomingHttpHeaders = {}): string {
  const sent = headers['x-request-id'];
  if (typeof sent === 'string' && CALLERS_ID.test(sent)) return sent;
  if (usedDigits === digits.length) {
    digits = randomBytes((IDS_PER_DRAW * ID_DIGITS) / 2).toString('hex');
    usedDigits = 0;
  }
  usedDigits += ID_DIGITS;
  return digits.slice(usedDigits - ID_DIGITS, usedDigits);
}

export class CallRecord implements CallOrigin {
  readonly id: string;
  readonly tracestate: string | undefined;
  /** The model that the call names, once that is known. */
  model = '';
  /** Whether the call has made a request of the engine, which then keeps any failure for the console. */
  isSubmitted = false;
  readonly #engine: Engine;
  #slowest: AnswerTiming | undefined;
  #serverTiming: string | undefined;
  #error: unknown;

  /** Gives the response its id, and has the call logged when it ends. */
  constructor(request: HttpRequest, response: HttpResponse, engine: Engine) {
    // An app's own middleware may have chosen an id already.
    this.id = response.getHeader?.(REQUEST_ID)?.toString() ?? chooseCallId(request.headers);
    this.tracestate = request.headers.tracestate as string | undefined;
    this.#engine = engine;
    response.setHeader(REQUEST_ID, this.id);
    if (!engine.monitoring.logsRequests()) return;
    const arrived = performance.now();
    const call = `${request.method} ${request.url?.split('?', 1)}`;
    response.on('close', () => this.#log(call, response, performance.now() - arrived));
  }

  /** Records the reply to a call that is one inference request. */
  addReply({ answer, serverTiming }: EncodedReply): void {
    this.#slowest = answer;
    this.#serverTiming = serverTiming;
  }

  /** Records the answer to one of a call's requests. They run side by side, so the slowest counts. */
  addAnswer(answer: AnswerTiming): void {
    const slowest = this.#slowest;
    if (slowest && answer.queueMs + answer.computeMs < slowest.queueMs + slowest.computeMs) return;
    this.#slowest = answer;
    this.#serverTiming = `queue;dur=${answer.queueMs.toFixed(3)}, compute;dur=${answer.computeMs.toFixed(3)}`;
  }

  /** Adds `Server-Timing` to a response whose head is not yet written, if a model has answered. */
  addTimingHeader(response: HttpResponse): void {
    if (this.#serverTiming && !response.headersSent) response.setHeader(SERVER_TIMING, this.#serverTiming);
  }

  fail(error: unknown): void {
    this.#error = error;
  }

  /** Records the failure of an inference call, and has the console list it even if no model saw it. */
  failInference(error: unknown): void {
    this.fail(error);
    if (!this.isSubmitted) this.#engine.monitoring.reportRefusal(this.id, this.model, toFailure(error));
  }

  #log(call: string, response: HttpResponse, totalMs: number): void {
    const { modelVersion: version, queueMs, computeMs } = this.#slowest ?? {};
    this.#engine.monitoring.logHttpCall({
      id: this.id,
      call,
      status: response.writableEnded ? String(response.statusCode) : 'disconnected',
      model: this.model,
      version,
      totalMs,
      queueMs,
      computeMs,
      error: this.#error === undefined ? undefined : messageOf(this.#error),
    });
  }
}
