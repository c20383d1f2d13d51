/** Input past each limit gets a refusal that names the flag, and the next request succeeds. */

import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { describe, expect, test } from 'vitest';
import { tryRefusals } from '../../../dist/benches/refusals.js';
import { FLAG_GROUPS } from '../../../dist/ts/cli/flags.js';
import { floatsOf, grpcClient, rawCall, rowMessage, serialize } from '../../support/grpc.js';
import { pending } from '../../support/metrics.js';
import { inferOld } from '../../support/old-api.js';
import { ROOT } from '../../support/process.js';
import { exchange, open } from '../../support/raw.js';
import { batchesOf, diagnose, echo, folder, row, rowJson, serve } from '../../support/repository.js';
import { openSocket, rowText } from '../../support/socket.js';

const MIB = 1 << 20;
const FILES = {
  ...echo('m', { config: 'max_batch_size: 1' }),
  ...echo('held', { config: batchesOf(8) }),
  ...echo('text', { type: 'BYTES' }),
  ...echo('bytes', { type: 'UINT8' }),
};
const INFER = 'POST /v2/models/m/infer HTTP/1.1\r\nHost: localhost\r\n';

const naming = (flag: string) => expect.stringContaining(flag);
const nested = (depth: number) => '['.repeat(depth) + ']'.repeat(depth);
const input = (datatype: string, shape: number[], data: unknown[]) => ({
  inputs: [{ name: 'x', datatype, shape, data }],
});

test('the limits in the docs are those of the command', () => {
  const page = readFileSync(join(ROOT, 'docs/reference/limits.md'), 'utf8');
  for (const { name } of FLAG_GROUPS.Limits) expect(page).toContain(`| \`--${name}\``);
});

test('with the default limits and 1 GiB of memory, no refusal ends the server', async () => {
  const refusals = await tryRefusals(folder());
  expect(refusals).toMatchObject(refusals.map(({ wanted }) => ({ said: naming(wanted), nextStatus: 200 })));
});

test('nesting is limited in every JSON, in configs and in the old header', async () => {
  const options = { maxNestingDepth: 6 };
  const { url, call } = await serve(FILES, options);
  const flag = naming('--max-nesting-depth');
  const deep = { deep: JSON.parse(nested(6)) };
  for (const path of ['/v2/models/m/infer', '/v1/models/m:predict', '/v2/repository/index'])
    expect(await call(path, deep), path).toEqual({ status: 400, body: { error: flag } });
  expect((await call('/v2/models/m/generate', { x: deep.deep })).body.error).toEqual(flag);
  expect(await (await openSocket(url)).ask({ ...rowText('a', 'm', 1), ...deep })).toMatchObject({ error: flag });
  expect((await inferOld(url, 'm', 'input {'.repeat(7), Buffer.alloc(0))).message).toEqual(flag);
  expect(await diagnose({ 'c/1/': '', 'c/config.pbtxt': 'input {'.repeat(7) }, options)).toMatchObject([{ fix: flag }]);
  expect((await call('/v2/models/m/infer', { ...rowJson(1), deep: JSON.parse(nested(5)) })).status).toBe(200);
});

test('the deepest nesting that can be allowed fits the stack of a decoding thread', async () => {
  const { call } = await serve(FILES, { maxNestingDepth: 500 });
  const data = `${'['.repeat(495)}1${']'.repeat(495)}`;
  const body = `{"inputs":[{"name":"x","datatype":"FP32","shape":[1,1],"data":${data}}]}${' '.repeat(MIB)}`;
  expect((await call('/v2/models/m/infer', body)).status).toBe(200);
});

describe.each([
  ['--max-tensor-elements', { maxTensorElements: 3 }, (size: number) => row(...Array(size).fill(1))],
  ['--max-string-byte-size', { maxStringByteSize: 3 }, (size: number) => ({ ...row(1), id: 'x'.repeat(size) })],
  [
    '--max-request-fields',
    { maxRequestFields: 3 },
    (size: number) => ({
      ...row(1),
      parameters: Object.fromEntries([...'abc'].slice(4 - size).map((key) => [key, 1])),
    }),
  ],
])('%s', (flag, options, make) => {
  test('takes a request at the limit and refuses one past it, however it comes', async () => {
    const { server, call, grpc } = await serve(FILES, options);
    const ways = (size: number) => {
      const { inputs, id, parameters = {} } = make(size);
      const typed = Object.fromEntries(Object.keys(parameters).map((key) => [key, { int64_param: 1 }]));
      return Promise.all([
        server.infer('m', make(size)).catch((error) => error),
        grpcClient(grpc)
          .call('ModelInfer', { ...rowMessage('m', ...inputs.x.data), id, parameters: typed })
          .catch((error) => error),
        call('/v2/models/m/infer', { ...rowJson(...inputs.x.data), id, parameters }).then(({ body }) => body),
      ]).then((replies) => replies.map((reply) => (reply.outputs ? 'served' : (reply.error ?? reply.message))));
    };
    expect(await ways(4)).toEqual(Array(3).fill(naming(flag)));
    expect(await ways(3)).toEqual(Array(3).fill('served'));
  });
});

test('each element of a string tensor, and each parameter, is limited by itself', async () => {
  const { call } = await serve(FILES, { maxStringByteSize: 3 });
  const send = (data: string[], parameters = {}) =>
    call('/v2/models/text/infer', { ...input('BYTES', [data.length], data), parameters });
  expect((await send(['abc', 'def'], { a: 'abc' })).status).toBe(200);
  for (const refused of [send(['a', 'abcd']), send(['a'], { a: 'abcd' }), send(['a'], { sequence_id: 'abcd' })])
    expect(await refused).toEqual({ status: 400, body: { error: naming('--max-string-byte-size') } });
});

test('sequences are limited, and those that have begun go on', async () => {
  const config = 'max_batch_size: 4 sequence_batching { max_sequence_idle_microseconds: 600000000 }';
  const { server } = await serve(echo('m', { config }), { maxSequences: 2 });
  const send = (id: number, flags: object) => server.infer('m', { ...row(id), sequence: { id, ...flags } });
  await Promise.all([send(1, { start: true }), send(2, { start: true })]);
  await expect(send(3, { start: true })).rejects.toMatchObject({
    code: 'UNAVAILABLE',
    message: naming('--max-sequences'),
    help: 'retry later, or raise --max-sequences (the option maxSequences)',
  });
  await send(1, { end: true });
  await expect.poll(() => send(3, { start: true }).then(Boolean, () => false)).toBe(true);
});

test('requests on one WebSocket are limited, and the refusal may be retried', async () => {
  const { url, metricsUrl } = await serve(FILES, { maxRequestsPerSocket: 2 });
  const { send, ask } = await openSocket(url);
  for (const id of ['a', 'b']) send(rowText(id, 'held', 1));
  const refusal = { id: 'c', code: 'UNAVAILABLE', retryable: true, error: naming('--max-requests-per-socket') };
  expect(await ask(rowText('c', 'm', 1))).toMatchObject(refusal);
  expect(await pending(metricsUrl)()).toBe(2);
  await ask({ cancel: 'a' });
  expect(await ask(rowText('d', 'm', 7))).toMatchObject({ outputs: [{ data: [7] }] });
});

describe('connections past the limit', () => {
  test.each([1, 2])('are told so on %i HTTP threads, and still get health checks', async (httpThreadCount) => {
    const { url } = await serve(FILES, { maxConnections: 2 }, { httpThreadCount });
    const [{ socket }] = [await openSocket(url), await openSocket(url)];
    const get = (path: string) => exchange(url, `GET ${path} HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n`);
    expect(await get('/v2')).toMatch(/^HTTP\/1.1 503 .*Retry-After.*--max-connections/s);
    for (const path of ['/v2/health/ready', '/', '/v2/models/m/ready', '/api/health/live'])
      expect(await get(path)).toMatch(/^HTTP\/1.1 200 /);
    socket.close();
    await expect.poll(() => get('/v2'), { timeout: 20_000 }).toMatch(/^HTTP\/1.1 200 /);
  });

  test('are told so over gRPC too', async () => {
    const { grpc } = await serve(FILES, { maxConnections: 1 });
    const call = (method: string) => {
      const { stream, outcome } = rawCall(grpc, method);
      stream.end(serialize(method, {}));
      return outcome;
    };
    const first = rawCall(grpc, 'ServerMetadata');
    const { session } = first.stream;
    first.stream.end(serialize('ServerMetadata', {}));
    expect(await first.outcome).toMatchObject({ code: 'OK' });
    expect(await call('ServerMetadata')).toMatchObject({ code: 'UNAVAILABLE', message: naming('--max-connections') });
    expect(await call('ServerLive')).toMatchObject({ code: 'OK' });
    session.destroy();
    await expect.poll(() => call('ServerMetadata'), { timeout: 20_000 }).toMatchObject({ code: 'OK' });
  });
});

test('a header may be as large as its flag allows, even beyond one read', async () => {
  const { url } = await serve(FILES, { httpMaxHeaderSize: 200_000 });
  const get = (size: number) =>
    exchange(url, `GET /v2 HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\nA: ${'a'.repeat(size)}\r\n\r\n`);
  expect(await get(199_000)).toMatch(/^HTTP\/1.1 200 /);
  expect(await get(200_000)).toMatch(/^HTTP\/1.1 431 .*--http-max-header-size/s);
});

test('callers who never finish are dropped, and those who are merely idle are not', async () => {
  const { url, grpc, post } = await serve(FILES, { headerTimeoutSecs: 2, bodyTimeoutSecs: 2 });
  const [kept, keptSocket, keptGrpc] = [open(url), await openSocket(url), grpcClient(grpc).stream()];
  kept.write('GET /v2 HTTP/1.1\r\nHost: localhost\r\n\r\n');
  keptGrpc.duplex.write(rowMessage('m', 1));
  await once(kept, 'data');
  // A pong in two reads is no message.
  keptSocket.socket._socket.write(Buffer.of(0x8a, 0x80, 0));
  await sleep(100);
  keptSocket.socket._socket.write(Buffer.alloc(3));

  const [partial, { socket }] = [rawCall(grpc), await openSocket(url)];
  partial.stream.write(serialize('ModelInfer', rowMessage('m', 1)).subarray(0, -1));
  socket.send('{"id":', { fin: false });
  const closes = (address: string, bytes: string) =>
    new Promise((resolve) => {
      const link = open(address).on('error', () => {});
      link.resume().on('close', resolve).write(bytes);
    });
  const [head, body, silent, message, closed] = await Promise.all([
    exchange(url, INFER),
    exchange(url, `${INFER}Content-Length: 2\r\n\r\n{`),
    exchange(url),
    partial.outcome,
    once(socket, 'close'),
    closes(`http://${grpc}`, ''),
    closes(`http://${grpc}`, 'PRI'),
  ]);
  expect(head).toMatch(/^HTTP\/1.1 408 .*--header-timeout-secs/s);
  expect(body).toMatch(/^HTTP\/1.1 408 .*--body-timeout-secs/s);
  expect(silent).toBe('');
  expect(message).toEqual({ code: 'DEADLINE_EXCEEDED', message: naming('--body-timeout-secs') });
  expect(closed.map(String)).toEqual(['1008', naming('--body-timeout-secs')]);

  kept.write('GET /v2 HTTP/1.1\r\nHost: localhost\r\n\r\n');
  expect(String((await once(kept, 'data'))[0])).toMatch(/^HTTP\/1.1 200 /);
  expect(await keptSocket.ask(rowText('a', 'm', 7))).toMatchObject({ outputs: [{ data: [7] }] });
  keptGrpc.duplex.end(rowMessage('m', 2));
  expect([await keptGrpc.ended, keptGrpc.replies.map((it) => floatsOf(it.infer_response))]).toEqual(['OK', [[1], [2]]]);
  expect((await post('m', rowJson(1))).status).toBe(200);
});

test('a caller who never reads its answer loses its connection', async () => {
  const { url } = await serve(FILES, { bodyTimeoutSecs: 3, maxConnections: 1 });
  const [socket, size] = [open(url).on('error', () => {}), 32 * MIB];
  socket.write(
    `POST /v2/models/bytes/infer HTTP/1.1\r\nHost: localhost\r\nInference-Header-Content-Length: 0\r\nContent-Length: ${size}\r\n\r\n`,
  );
  socket.write(Buffer.alloc(size));
  await once(socket, 'readable');
  const get = () => exchange(url, 'GET /v2 HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n');
  await expect.poll(get, { timeout: 30_000, interval: 250 }).toMatch(/^HTTP\/1.1 200 /);
});

describe('a caller who stops reading a stream loses it at the timeout, though nobody waits', () => {
  async function serveEndless(partLength: number) {
    const served = await serve({}, { bodyTimeoutSecs: 2 });
    const run = { hasEnded: false };
    await served.server.register('endless', {
      concurrency: 1,
      inputs: { x: { datatype: 'FP32', dims: [-1, -1] } },
      outputs: { y: { datatype: 'BYTES', dims: [1] } },
      *stream() {
        try {
          for (;;) yield { y: ['a'.repeat(partLength)] };
        } finally {
          run.hasEnded = true;
        }
      },
    });
    return { ...served, modelIsFreed: () => expect.poll(() => run.hasEnded, { timeout: 30_000 }).toBe(true) };
  }

  test('over HTTP', async () => {
    const { url, modelIsFreed } = await serveEndless(MIB);
    const socket = open(url).on('error', () => {});
    socket.write(
      'POST /v2/models/endless/generate_stream HTTP/1.1\r\nHost: localhost\r\nContent-Length: 7\r\n\r\n{"x":1}',
    );
    await once(socket, 'readable');
    await modelIsFreed();
  });

  test.each([100, MIB])('over gRPC, with parts of %i bytes', async (length) => {
    const { grpc, modelIsFreed } = await serveEndless(length);
    const { stream, outcome } = rawCall(grpc, 'ModelStreamInfer');
    stream.write(serialize('ModelInfer', rowMessage('endless', 1)));
    await once(stream, 'data');
    stream.pause();
    await modelIsFreed();
    stream.resume();
    expect(await outcome).toEqual({ code: 'DEADLINE_EXCEEDED', message: naming('--body-timeout-secs') });
  });
});

test('a gRPC stream that is read late fails only if it lost an answer', async () => {
  const { grpc } = await serve(FILES, { bodyTimeoutSecs: 2 });
  const inputs = [{ name: 'x', datatype: 'UINT8', shape: [MIB] }];
  const request = serialize('ModelInfer', { model_name: 'bytes', inputs, raw_input_contents: [Buffer.alloc(MIB)] });
  const readLate = async (count: number) => {
    const { stream, outcome, replies } = rawCall(grpc, 'ModelStreamInfer');
    stream.pause().end(Buffer.concat(Array(count).fill(request)));
    await sleep(4000);
    await once(stream.resume(), 'end');
    const isWhole = Buffer.concat(replies).length > count * MIB;
    expect((await outcome).code, `${count} requests`).toBe(isWhole ? 'OK' : 'DEADLINE_EXCEEDED');
  };
  await Promise.all([1, 2, 3, 4, 5].map(readLate));
});

test('a gRPC call is answered without waiting for its end, and one with no tensors must be small', async () => {
  const { grpc } = await serve(FILES);
  const unended = rawCall(grpc);
  unended.stream.write(serialize('ModelInfer', rowMessage('m', 1)));
  expect(await unended.outcome).toMatchObject({ code: 'OK' });
  const refused = grpcClient(grpc).call('ModelReady', { name: 'a'.repeat(MIB) });
  await expect(refused).rejects.toEqual({ code: 'OUT_OF_RANGE', message: naming('65536') });
});
