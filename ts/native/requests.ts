/** Inference requests. They take callbacks, since a promise for each request would slow the hot path. */

import type {
  EncodedReply,
  EncodedRequestOptions,
  Failure,
  IncomingBody,
  PackedReply,
  TensorRequest,
  TensorResponse,
} from './addon.js';
import type { EngineCallDispatcher, ErrorFirstCallback } from './dispatcher.js';
import { toError } from './errors.js';
import { addon } from './loader.js';

/** Identifies a request in flight on this thread. */
export type RequestId = number;

/** Which model an encoded request is for, and how to read it. */
export interface EncodedRequestInfo extends EncodedRequestOptions {
  model: string;
  /** The format of the body and its responses. */
  dialect: 'infer' | 'websocket' | 'generate' | 'generate_stream' | 'predict';
  /** The `X-Request-Id` of the HTTP call or the WebSocket. */
  callId: string;
}

/** How many requests are submitted before their models are woken, so that models work while the rest are read. */
const MAX_UNFLUSHED = 32;

export type RequestCalls = ReturnType<typeof requestCalls>;

export function requestCalls(dispatcher: EngineCallDispatcher) {
  const { handle } = dispatcher;
  let unflushed = 0;
  const flush = () => {
    unflushed = 0;
    handle.flush();
  };

  return {
    ...dispatcher.syncMethods(
      'checkJson',
      'reserveBody',
      'beginSession',
      'endSession',
      'isResponseBudgetContended',
      'waitingFor',
    ),

    /** Submits an encoded request. Those submitted in one turn of the event loop reach their models together. */
    submit(
      to: EncodedRequestInfo,
      body: IncomingBody | Uint8Array,
      jsonLength: number | undefined,
      onEnd: ErrorFirstCallback<EncodedReply>,
      onPart?: (part: EncodedReply) => void,
    ): RequestId {
      const { model, callId } = to;
      // The addon reads strings and properties slowly, so the usual dialect and absent options are not passed.
      const dialect = to.dialect === 'infer' ? undefined : to.dialect;
      const options =
        (to.version ?? to.traceparent ?? to.session ?? to.headers ?? to.legacy) === undefined ? undefined : to;
      const ticket =
        body instanceof Uint8Array
          ? handle.submitBytes(model, dialect, callId, options, body, jsonLength)
          : handle.submitBody(model, dialect, callId, options, body);
      if (unflushed++ === 0) setImmediate(flush);
      else if (unflushed % MAX_UNFLUSHED === 0) handle.flush();
      dispatcher.expect(
        ticket,
        (error, reply) => onEnd(error, unpack(reply)),
        onPart && ((part) => onPart(unpack(part))),
      );
      return ticket;
    },

    /** Submits tensors, which are copied before this returns. A decoupled model needs `onPart`. */
    submitTensors(
      model: string,
      version: string | undefined,
      request: TensorRequest,
      onEnd: ErrorFirstCallback<TensorResponse>,
      onPart?: (part: TensorResponse) => void,
    ): RequestId {
      try {
        const ticket = handle.submitTensors(model, version, request, onPart !== undefined);
        dispatcher.expect(ticket, onEnd, onPart);
        return ticket;
      } catch (error) {
        throw toError(error as Failure);
      }
    },

    /** Says that a request's oldest streamed response has been written, so that its model may send more. */
    acknowledge(request: RequestId): void {
      handle.acknowledge(request);
    },

    /** Cancels a request. Its callbacks will not be called again. */
    cancel(request: RequestId): void {
      dispatcher.cancel(request);
    },
  };
}

function unpack(reply: PackedReply): EncodedReply {
  if (typeof reply !== 'string') return reply;
  const end = reply.lastIndexOf('\n');
  return { body: reply.slice(0, end), serverTiming: reply.slice(end + 1) };
}

/** Makes a buffer in Rust's memory for a request body that arrives in chunks. */
export function createBody(expectedLength: number, jsonLength: number | undefined): IncomingBody {
  return new (addon().IncomingBody)(expectedLength, jsonLength);
}
