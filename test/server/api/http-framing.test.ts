/** HTTP/1.1 as it is on the wire. What is valid, and where a body ends, is RFC 9112's. */

import { once } from 'node:events';
import { gzipSync } from 'node:zlib';
import { describe, expect, test } from 'vitest';
import { scale } from '../../support/onnx.js';
import { exchange, open } from '../../support/raw.js';
import { echo, model, REPEAT, rowJson, serve } from '../../support/repository.js';

const FILES = { ...model('m', scale(10)), ...echo('echo'), ...REPEAT };
const INFER = 'POST /v2/models/m/infer HTTP/1.1\r\nHost: localhost\r\n';
const LAST = 'GET /v2/health/live HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n';

const json = (x: number) => JSON.stringify(rowJson(x, 1));
const sized = (body: string, head = INFER) => `${head}Content-Length: ${body.length}\r\n\r\n${body}`;
const chunks = (...parts: string[]) => parts.map((part) => `${part.length.toString(16)}\r\n${part}\r\n`).join('');
const chunked = (rest: string) => `${INFER}Transfer-Encoding: chunked\r\n\r\n${rest}`;
const statuses = (reply: string) => [...reply.matchAll(/HTTP\/1\.1 (\d{3}) /g)].map(([, status]) => Number(status));
const firstValues = (reply: string) => [...reply.matchAll(/"data":\[(\d+)/g)].map(([, value]) => Number(value));

describe('one connection', () => {
  test('takes requests that are cut anywhere, while others use the same read buffer', async () => {
    const { url } = await serve(FILES);
    const stream = (x: number) =>
      sized(json(x)) +
      chunked(`${chunks(json(x + 1).slice(0, -2))}2;a=b\r\n]}\r\n0\r\nA-Trailer: 1\r\n\r\n`) +
      sized(gzipSync(json(x + 2)).toString('latin1'), `${INFER}Content-Encoding: gzip\r\n`) +
      sized('{"ready": true}', 'POST /v2/repository/index HTTP/1.1\r\nHost: localhost\r\n') +
      LAST;
    const sizes = [1, 2, 3, 7, 31, 100, 10_000];
    const cut = (size: number) => stream(size).match(new RegExp(`.{1,${size}}`, 'gs'));
    const replies = await Promise.all(sizes.map((size) => exchange(url, ...cut(size))));
    expect(replies.map(statuses)).toEqual(sizes.map(() => [200, 200, 200, 200, 200]));
    expect(replies.map(firstValues)).toEqual(sizes.map((x) => [10 * x, 10 * x + 10, 10 * x + 20]));
  });

  test('reads each large body to its end and no further', async () => {
    const { url } = await serve(FILES);
    const padded = (x: number) => json(x).padStart(300_000 + x);
    const inChunks = chunked(chunks(padded(2).slice(0, 200_000), padded(2).slice(200_000), ''));
    const reply = await exchange(url, sized(padded(1)) + inChunks + sized(padded(3)) + LAST);
    expect(statuses(reply)).toEqual([200, 200, 200, 200]);
    expect(firstValues(reply)).toEqual([10, 20, 30]);
  });

  test('answers thousands of requests that were sent ahead, in order', async () => {
    const { url } = await serve(FILES);
    const values = Array.from({ length: 3000 }, (_, index) => index);
    const reply = await exchange(url, values.map((x) => sized(json(x))).join('') + LAST);
    expect(firstValues(reply)).toEqual(values.map((x) => 10 * x));
  });

  test('skips the body of a request that was refused, even one that looks like a request', async () => {
    const { url } = await serve(FILES, { httpMaxInputSize: 100 });
    const hidden = sized(json(7)).repeat(2000);
    const refused = [
      sized(hidden),
      sized(hidden, 'POST /nowhere HTTP/1.1\r\nHost: localhost\r\n'),
      chunked(chunks(hidden, '')),
    ];
    const reply = await exchange(url, ...refused, sized(json(1)), LAST);
    expect([statuses(reply), firstValues(reply)]).toEqual([[413, 404, 413, 200, 200], [10]]);
  });

  test('tells a caller who waits to go on, or refuses before the body is sent', async () => {
    const { url } = await serve(FILES, { httpMaxInputSize: 100 });
    const waiting = `${INFER}Expect: 100-continue\r\n`;
    expect(statuses(await exchange(url, sized(json(1), waiting), LAST))).toEqual([100, 200, 200]);
    expect(statuses(await exchange(url, `${waiting}Content-Length: 101\r\n\r\n`))).toEqual([413]);
  });

  test('is idle at a shutdown after a stray line break, and not in the middle of a head', async () => {
    const { url, server } = await serve(FILES);
    const [idle, busy] = [open(url), open(url)];
    idle.write(`${sized(json(1))}\r\n`);
    busy.write(sized(json(1)) + INFER);
    await Promise.all([once(idle, 'data'), once(busy, 'data')]);
    const [closed, reply] = [server.close({ timeoutMs: 600_000 }), busy.toArray()];
    await once(idle, 'close');
    busy.write(sized(json(2), ''));
    expect(firstValues(Buffer.concat(await reply).toString())).toEqual([20]);
    await closed;
  });

  test('takes a target in absolute form, whose host counts and not the header', async () => {
    const { url } = await serve(FILES);
    const via = (origin: string, host: string) =>
      sized(json(1), `POST ${origin}/v2/models/m/infer?a=b HTTP/1.1\r\nHost: ${host}\r\n`);
    const requests = [via('HTTP://localhost:8000', 'other.invalid'), via('http://other.invalid', 'localhost')];
    const reply = await exchange(url, ...requests, LAST.replace('/v2/health/live', 'http://localhost'));
    expect([statuses(reply), firstValues(reply)]).toEqual([[200, 403, 200], [10]]);
  });

  test('gives HEAD the length and no body', async () => {
    const { url } = await serve(FILES);
    const reply = await exchange(url, LAST.replace('GET', 'HEAD'));
    expect(reply).toMatch(/Content-Length: 13\r\n.*\r\n\r\n$/s);
  });

  test('closes after HTTP/1.0 unless asked not to, and streams to it without chunks', async () => {
    const { url } = await serve(FILES);
    const kept = 'GET /v2 HTTP/1.0\r\nConnection: Keep-Alive\r\n\r\n';
    expect(statuses(await exchange(url, kept, 'GET /v2 HTTP/1.0\r\n\r\n'))).toEqual([200, 200]);
    const head = 'POST /v2/models/repeat/generate_stream HTTP/1.0\r\nConnection: keep-alive\r\n';
    const reply = await exchange(url, sized('{"IN": [4, 5], "DELAY": [0, 0], "WAIT": 0}', head));
    expect(reply).toMatch(/close\r\n\r\ndata: [^\n]*"OUT":4[^\n]*\n\ndata: [^\n]*"OUT":5[^\n]*\n\n$/);
  });

  test('outlives a caller who leaves in the middle of a large answer', async () => {
    const { url, post } = await serve(FILES);
    const socket = open(url);
    const head = 'POST /v2/models/echo/infer HTTP/1.1\r\nHost: localhost\r\nInference-Header-Content-Length: 0\r\n';
    socket.write(sized('a'.repeat(32 << 20), head));
    await once(socket, 'data');
    socket.destroy();
    expect((await post('m', rowJson(1, 2))).status).toBe(200);
  });
});

test.each([
  ['two lengths', `${INFER}Content-Length: 0\r\nContent-Length: 5\r\n\r\n`, 400, 'Content-Length'],
  ['a signed length', `${INFER}Content-Length: +0\r\n\r\n`, 400, 'Content-Length'],
  ['an empty length', `${INFER}Content-Length:\r\n\r\n`, 400, 'Content-Length'],
  [
    'a length and chunks',
    `${INFER}Content-Length: 5\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n`,
    400,
    'no Content-Length',
  ],
  ['another coding', `${INFER}Transfer-Encoding: gzip, chunked\r\n\r\n0\r\n\r\n`, 501, 'Content-Encoding'],
  ['a space before a colon', `${INFER}Content-Length : 0\r\n\r\n`, 400, 'header name'],
  ['a folded header', `${INFER}A: b\r\n c\r\n\r\n`, 400, 'header name'],
  ['a size that is no number', chunked('0x2\r\n{}\r\n0\r\n\r\n'), 400, 'size line'],
  ['a size with a bare line feed', chunked('2;\n{}\r\n0\r\n\r\n'), 400, 'size line'],
  ['a chunk longer than its size', chunked('1\r\n{}\r\n0\r\n\r\n'), 400, 'chunk end line'],
  ['a request for a trailer', chunked('0\r\n'), 400, 'trailer line'],
  ['a huge header', `${INFER}A: ${'a'.repeat(1 << 20)}\r\n\r\n`, 431, '16384 bytes'],
  [
    'a huge trailer section',
    chunked(`0\r\n${`A: ${'a'.repeat(1000)}\r\n`.repeat(17)}\r\n`),
    431,
    'trailers exceed 16384',
  ],
  ['no host', 'GET /v2 HTTP/1.1\r\n\r\n', 400, 'needs a Host'],
  ['two hosts', `${INFER}Host: localhost\r\n\r\n`, 400, 'Host must be one name'],
  ['a user in the target', 'GET http://a@localhost/v2 HTTP/1.1\r\nHost: localhost\r\n\r\n', 400, 'no user'],
  ['very many headers', `${INFER}${'A: a\r\n'.repeat(200)}\r\n`, 431, '128 headers'],
  ["gRPC's greeting", 'PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n', 400, 'gRPC port'],
  ["TLS's greeting", '\x16\x03\x01\x02\x00\x01', 400, 'http://'],
])('%s is refused with its cause, and nothing after it is read', async (_, request, status, cause) => {
  const { url } = await serve(FILES);
  const reply = await exchange(url, request + sized(json(1)));
  expect([statuses(reply), reply]).toEqual([[status], expect.stringContaining(cause)]);
});
