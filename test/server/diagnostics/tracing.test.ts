import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { afterEach, expect, test, vi } from 'vitest';
import { grpcClient, rowMessage } from '../../support/grpc.js';
import { LOOKUP, scale } from '../../support/onnx.js';
import { collector } from '../../support/peers.js';
import { folder, memoryLog, model, row, rowJson, serve } from '../../support/repository.js';
import { openSocket, rowText } from '../../support/socket.js';

const FILES = { ...model('a', scale(2)), ...model('b', scale(3)), ...model('lookup', LOOKUP) };
const CALLER = '00f067aa0ba902b7';

const parent = (digit: number, flags = '01') => `00-${`${digit}`.repeat(32)}-${CALLER}-${flags}`;

async function traced(rate: number, answers: Parameters<typeof collector> = [], delayMs?: number) {
  const [{ url, spans, bodies }, { logger, log }] = [await collector(...answers), memoryLog()];
  const trace = { mode: 'opentelemetry', level: ['TIMESTAMPS'], rate, url, delayMs };
  return { ...(await serve(FILES, { trace, logger })), spans, bodies, log };
}

afterEach(() => vi.unstubAllEnvs());

test("a trace continues its caller's, on every way in", async () => {
  const { server, url, post, grpc, spans } = await traced(0);
  await server.infer('a', row(1, 2), { traceparent: parent(1) });
  await post('a', rowJson(1, 2), { headers: { traceparent: parent(2) } });
  await grpcClient(grpc, { headers: { traceparent: parent(3) } }).call('ModelInfer', rowMessage('a', 1, 2));
  await (await openSocket(url)).ask({ ...rowText('a', 'a', 1, 2), traceparent: parent(4) });
  for (const traceparent of [parent(5, '00'), parent(0), 'garbage'])
    expect((await post('a', rowJson(1, 2), { headers: { traceparent } })).status).toBe(200);
  await server.close();

  const tree = (all, id: string) =>
    Object.fromEntries(
      all.filter((span) => span.parentSpanId === id).map((span) => [span.name, tree(all, span.spanId)]),
    );
  for (const digit of '1234') {
    const own = spans().filter(({ traceId }) => traceId === digit.repeat(32));
    expect(tree(own, CALLER)).toEqual({ InferRequest: { a: { queue: {}, compute: {} } } });
  }
  expect(spans()).toHaveLength(16);
});

test("spans keep their caller's tracestate", async () => {
  const { server, post, grpc, spans } = await traced(0);
  const headers = { traceparent: parent(1), tracestate: 'vendor=a1' };
  await post('a', rowJson(1, 2), { headers });
  await grpcClient(grpc, { headers }).call('ModelInfer', rowMessage('a', 1, 2));
  await server.close();
  expect(spans().map(({ traceState }) => traceState)).toEqual(Array(8).fill('vendor=a1'));
});

test('spans are on the wall clock, and carry the error', async () => {
  const { server, spans } = await traced(1);
  const before = Date.now();
  await server.infer('lookup', { inputs: { x: { data: [7], shape: [1, 1] } } }).catch(() => {});
  await server.close();
  const [root] = spans();
  expect(root.status).toEqual({ code: 2, message: expect.stringContaining('out of data bounds') });
  expect(Number(root.startTimeUnixNano) / 1e6).toSatisfy((time) => time > before - 5 && time < Date.now() + 5);
});

test.each([
  [{ status: 500 }, /traces are being lost.*answered 500/],
  [{ body: { partialSuccess: { rejectedSpans: '3', errorMessage: 'too old' } } }, /lost.*rejected 3 spans: too old/],
  [{ body: { partialSuccess: { errorMessage: 'use gzip' } } }, /took the traces, and says: use gzip/],
])("a collector's answer %j costs a warning, no request and no retry", async (answer, warning) => {
  const { server, log, bodies } = await traced(1, [answer], 0);
  await server.infer('a', row(1, 2));
  await expect.poll(log).toMatch(warning);
  await server.close();
  expect(bodies).toHaveLength(1);
});

test('a batch that meets a 503 is sent again, and those behind it are kept', async () => {
  const { server, log, bodies, spans } = await traced(1, [{ status: 503 }], 0);
  await server.infer('a', row(1, 2));
  await expect.poll(() => bodies.length).toBeGreaterThan(0);
  await server.infer('b', row(1, 2));
  await expect.poll(() => spans().flatMap(({ name }) => name.match(/^[ab]$/) ?? [])).toEqual(['a', 'a', 'b']);
  expect([bodies[1], log().includes('lost')]).toEqual([bodies[0], false]);
});

test('a shutdown does not wait out a Retry-After', async () => {
  const busy = { status: 429, headers: { 'Retry-After': '3600' } };
  const { server, log, bodies } = await traced(1, [busy, busy], 0);
  await server.infer('a', row(1, 2));
  await expect.poll(() => bodies.length).toBe(1);
  await server.close();
  expect(log()).toMatch(/traces are being lost.*answered 429/);
  expect(bodies.length).toBeLessThanOrEqual(2);
});

test("OTEL_SDK_DISABLED stops every trace, even a caller's", async () => {
  vi.stubEnv('OTEL_SDK_DISABLED', 'TRUE');
  const { server, bodies, log } = await traced(1);
  await server.infer('a', row(1, 2), { traceparent: parent(1) });
  await server.close();
  expect([bodies, log()]).toEqual([[], expect.stringContaining('OTEL_SDK_DISABLED')]);
});

test('a protocol that is not spoken is named, unless the variable for traces overrides it', async () => {
  vi.stubEnv('OTEL_EXPORTER_OTLP_PROTOCOL', 'grpc');
  expect((await traced(1)).log()).toMatch(/OTEL_EXPORTER_OTLP_PROTOCOL is 'grpc'.*4318/);
  vi.stubEnv('OTEL_EXPORTER_OTLP_TRACES_PROTOCOL', 'http/json');
  expect((await traced(1)).log()).not.toContain('PROTOCOL');
});

test("settings choose what goes into Triton's trace file", async () => {
  const file = join(folder(), 'trace.json');
  const { server, call, get, grpc } = await serve(FILES, { trace: { file } });
  const send = async (name: string) => {
    for (let index = 0; index < 6; index++) await server.infer(name, row(1, 2));
  };
  await send('a');
  await call('/v2/trace/setting', { trace_level: ['TIMESTAMPS'], trace_rate: '3' });
  const settings = { trace_rate: { value: ['1'] }, trace_count: { value: ['5'] } };
  await grpcClient(grpc).call('TraceSetting', { model_name: 'b', settings });
  await Promise.all([send('a'), send('b')]);
  expect(await get('/v2/models/b/trace/setting')).toMatchObject({ trace_rate: '1', trace_count: '0' });
  expect((await call('/v2/models/b/trace/setting', { trace_rate: null })).body.trace_rate).toBe('3');
  expect((await call('/v2/trace/setting', { trace_file: 'elsewhere' })).body.error).toContain('can not be updated');
  expect((await call('/v2/trace/setting', { trace_rate: 'often' })).body.error).toContain("'trace_rate' takes");
  await server.close();

  const entries = JSON.parse(readFileSync(file, 'utf8'));
  const names = entries.flatMap(({ model_name }) => model_name ?? []);
  expect(names.sort().join('')).toBe('aabbbbb');
  expect(entries[0]).toMatchObject({ id: 1, model_version: 1, format_version: 1 });
  expect(entries[1].timestamps.map(({ name }) => name)).toEqual([
    'REQUEST_START',
    'QUEUE_START',
    'COMPUTE_START',
    'COMPUTE_INPUT_END',
    'COMPUTE_OUTPUT_START',
    'COMPUTE_END',
    'REQUEST_END',
  ]);
});
