/** A WebSocket message's framing and envelope. */

import assert from 'node:assert/strict';
import { isUtf8 } from 'node:buffer';
import { readMessage } from '../../../ts/api/ws/message.js';
import { concat, prefixed } from '../../../ts/client/elements.js';
import { LIMIT_DEFAULTS } from '../../../ts/options/limits.js';
import { type Parser, type Refusal, tryReference } from '../../target.js';

const LIMIT = 1024;

const JSONS = ['{"id":"a","model_name":"m","model_version":"1","inputs":[{"data":[1,"]"]}]}', '{"cancel":"\\u00e9"}'];

/** Checks one WebSocket message. An odd first byte means that it is binary. */
function check(input: Buffer): Refusal {
  const isBinary = (input[0] ?? 0) % 2 === 1;
  const data = input.subarray(1);
  const message = readMessage(data, isBinary, { ...LIMIT_DEFAULTS, httpMaxInputSize: LIMIT });
  if (message.kind === 'fault') return message.problem;
  const body = isBinary ? data.subarray(4) : data;
  const json = isBinary ? body.subarray(0, data.readUInt32LE()) : body;
  if (message.kind === 'request') assert.ok(message.body.equals(body) && message.jsonLength === json.length);
  assert.ok(body.length <= LIMIT);
  const written = isUtf8(json) && tryReference(() => JSON.parse(json.toString()));
  // Of a repeated key we take the last that is not null.
  if (!written || json.includes('null')) return undefined;
  if (message.kind === 'cancel') assert.equal(message.id, written.cancel);
  else assert.deepEqual([message.id, message.to.model, written.cancel], [written.id, written.model_name, undefined]);
  return undefined;
}

export const MESSAGE: Parser = {
  seeds: JSONS.flatMap((json) => [
    `0${json}`,
    Buffer.from(concat([Buffer.from('1'), ...prefixed(Buffer.from(json)), Buffer.from('tensor')])),
  ]),
  check,
};
