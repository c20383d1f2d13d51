/** A WebSocket message's framing, and what it asks for. */

import type { EncodedReply } from '../../native/addon.js';
import { readEnvelope } from '../../native/codecs.js';
import { ReplyReader } from '../../native/reply-reader.js';
import type { EncodedRequestInfo } from '../../native/requests.js';
import type { Limits } from '../../options/limits.js';
import { tooLarge } from '../http/reply.js';
import type { OutgoingMessage } from './send-queue.js';

const LENGTH_BYTES = 4;

/** A parsed WebSocket message: a request, a cancellation, or one that is refused. */
export type ClientMessage =
  | { kind: 'request'; id: string; to: Omit<EncodedRequestInfo, 'callId'>; body: Buffer; jsonLength: number }
  | { kind: 'cancel'; id: string }
  | { kind: 'fault'; id: string | undefined; reason: 'invalid' | 'too_large'; problem: string };

type MessageLimits = Pick<Limits, 'httpMaxInputSize' | 'maxNestingDepth'>;

export function readMessage(data: Buffer, isBinary: boolean, limits: MessageLimits): ClientMessage {
  const { httpMaxInputSize: limit, maxNestingDepth } = limits;
  const body = isBinary ? data.subarray(LENGTH_BYTES) : data;
  const jsonLength = !isBinary ? body.length : data.length >= LENGTH_BYTES ? data.readUInt32LE() : Infinity;
  const {
    id,
    modelName: model,
    modelVersion,
    traceparent,
    cancel,
    fault,
  } = readEnvelope(body.subarray(0, jsonLength), maxNestingDepth);
  const refuse = (problem: string): ClientMessage => ({ kind: 'fault', id, reason: 'invalid', problem });
  if (jsonLength > body.length)
    return refuse(
      "a binary message must start with its JSON's length, as 4 little-endian bytes; send plain JSON as text",
    );
  if (body.length > limit)
    return { kind: 'fault', id, reason: 'too_large', problem: tooLarge('the message', limit).message };
  if (fault !== undefined) return refuse(fault);
  if (cancel !== undefined) return { kind: 'cancel', id: cancel };
  if (!id) return refuse("'id' is missing; it is how a reply names its request");
  if (!model) return refuse("'model_name' is missing");
  const to = { model, version: modelVersion || undefined, dialect: 'websocket', traceparent } as const;
  return { kind: 'request', id, to, body, jsonLength };
}

export function frameReply(reply: EncodedReply): OutgoingMessage {
  const { jsonLength } = reply;
  if (jsonLength === undefined) return { body: new ReplyReader(reply), binary: false };
  const prefix = Buffer.alloc(LENGTH_BYTES);
  prefix.writeUInt32LE(jsonLength);
  return { body: new ReplyReader(reply, prefix), binary: true };
}
