/** Where each request on a connection begins and ends, against `node:http` and however the bytes arrive. */

import assert from 'node:assert/strict';
import { createServer, type IncomingMessage } from 'node:http';
import { Duplex } from 'node:stream';
import { setImmediate } from 'node:timers/promises';
import { HttpError } from '../../../ts/api/http/reply.js';
import { BodyReader } from '../../../ts/api/http/transport/body-reader.js';
import { Request } from '../../../ts/api/http/transport/request.js';
import { LIMIT_DEFAULTS } from '../../../ts/options/limits.js';
import { seeded } from '../../mutate.js';
import type { Parser, Refusal } from '../../target.js';

interface Framed {
  method: string | undefined;
  url: string | undefined;
  headers: string[];
  body: string;
}

/** The whole requests that our reader finds in `bytes`, which arrive in reads of the sizes that `nextSize` gives. */
function ours(bytes: Buffer, nextSize: () => number): { requests: Framed[]; refusal?: string } {
  const requests: Framed[] = [];
  let at = 0;
  let end = 0;
  const readOn = <T>(step: (arrived: Buffer) => T | undefined): T | undefined => {
    for (; ; end = Math.min(end + nextSize(), bytes.length)) {
      const result = step(bytes.subarray(0, end));
      if (result || end === bytes.length) return result;
    }
  };
  try {
    for (;;) {
      const request = readOn((arrived) => Request.read(arrived.subarray(at), LIMIT_DEFAULTS.httpMaxHeaderSize));
      if (!request) return { requests };
      at += request.headLength;
      const { method, url, headers } = request;
      const framed = { method, url, headers: Object.keys(headers).sort(), body: '' };
      const reader = new BodyReader(request, undefined, LIMIT_DEFAULTS.httpMaxHeaderSize);
      request.on('data', (chunk) => {
        framed.body += chunk.toString('latin1');
      });
      const isWhole = readOn((arrived) => {
        at = reader.read(arrived, at);
        return reader.isDone;
      });
      if (!isWhole) return { requests };
      requests.push(framed);
    }
  } catch (error) {
    if (!(error instanceof HttpError)) throw error;
    return { requests, refusal: error.message };
  }
}

async function nodes(bytes: Buffer): Promise<Framed[]> {
  const seen: [IncomingMessage, Framed][] = [];
  const take = (request: IncomingMessage) => {
    const names = request.rawHeaders.filter((_, index) => index % 2 === 0).map((name) => name.toLowerCase());
    // Node leaves a target in absolute form as it is, where ours is split into a path and a host.
    const url = request.url?.replace(/^https?:\/\/[^/?#]*\/?/i, '/');
    if (url !== request.url) names.push('host');
    const framed = { method: request.method, url, headers: [...new Set(names)].sort(), body: '' };
    seen.push([request, framed]);
    request.on('error', () => {}).on('data', (chunk) => (framed.body += chunk.toString('latin1')));
  };
  // It listens on no port.
  const server = createServer({ requireHostHeader: false }, take)
    .on('checkExpectation', take)
    .on('clientError', () => {});
  const socket = new Duplex({ read() {}, write: (_chunk, _encoding, done) => done() });
  server.emit('connection', socket);
  socket.push(bytes);
  await setImmediate();
  const whole = seen.filter(([request]) => request.complete).map(([, framed]) => framed);
  socket.destroy();
  return whole;
}

async function check(input: Buffer): Promise<Refusal> {
  const { requests, refusal } = ours(input, () => Infinity);
  const random = seeded(input.length + 1);
  const cut = ours(input, () => 1 + random(8 + (input.length >> 5)));
  assert.deepEqual([cut.requests, cut.refusal === undefined], [requests, refusal === undefined]);
  // Each takes some requests that the other refuses. One that they read differently could be smuggled past a proxy.
  const theirs = await nodes(input);
  assert.deepEqual(requests.slice(0, theirs.length), theirs.slice(0, requests.length));
  return refusal ?? (theirs.length > 0 && requests.length > 0 ? undefined : 'no request is whole');
}

const NEXT = 'GET /next?a=b HTTP/1.1\r\nHost: h\r\n\r\n';

export const FRAMING: Parser = {
  seeds: [
    `POST /a HTTP/1.1\r\nHost: h\r\nContent-Length: 5\r\nX: 1\r\nx: 2\r\n\r\nhello${NEXT}`,
    `POST /a HTTP/1.1\r\nHost: h\r\nTransfer-Encoding: chunked\r\n\r\n2;a=b\r\nhe\r\nA\r\n0123456789\r\n0\r\nT: t\r\n\r\n${NEXT}`,
    `PUT /a HTTP/1.0\r\nConnection: keep-alive\r\nContent-Length: 1\r\n\r\na${NEXT}`,
  ],
  tokens: [
    '\r\n',
    '\r\n\r\n',
    '0\r\n\r\n',
    'Content-Length: 3\r\n',
    'Transfer-Encoding: chunked\r\n',
    'identity',
    '\v',
    '+',
    'ff',
  ],
  maxLength: 32 << 10,
  check,
};
