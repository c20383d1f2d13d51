/** Finding one request: its id, its timing, its line in the log and its trace. */

import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { connect } from 'node:net';
import { join } from 'node:path';
import { describe, expect, onTestFinished, test } from 'vitest';
import { WebSocket } from 'ws';
import { rawCall, rowMessage, serialize } from '../../support/grpc.js';
import { scrape } from '../../support/metrics.js';
import { collector } from '../../support/peers.js';
import { inferOver, PROTOCOLS } from '../../support/protocols.js';
import { echo, ensemble, folder, memoryLog, REPEAT, row, rowJson, serve } from '../../support/repository.js';
import { TASK_MODELS } from '../../support/tasks.js';

const GENERATED = /^[0-9a-f]{16}$/;
const DELAY_MS = 30;
const ONE_AT_A_TIME = { delayMs: DELAY_MS, dims: '-1, -1' };

const step = (name: string, from: string, to: string) => [name, { x: from }, { y: to }];
const chain = (name: string, first: string, second: string) =>
  ensemble(name, ['x FP32 -1,-1'], ['y FP32 -1,-1'], [step(first, 'x', 'between'), step(second, 'between', 'y')]);
const PIPELINES = {
  ...echo('fast', { dims: '-1, -1' }),
  ...echo('slow', ONE_AT_A_TIME),
  ...chain('inner', 'fast', 'slow'),
  ...chain('outer', 'fast', 'inner'),
};

const isOneOrLittleMore = (ratio: number) => ratio > 0.999 && ratio < 1.5;

function timing(header: string | null) {
  const [, queue, compute] = /^queue;dur=([\d.]+), compute;dur=([\d.]+)$/.exec(header ?? '') ?? [];
  return { queue: Number(queue), compute: Number(compute) };
}

describe('X-Request-Id', () => {
  test.each([
    ['GET', '/v2/health/live'],
    ['GET', '/console/'],
    ['GET', '/nowhere'],
    ['GET', '/api/status'],
    ['PUT', '/v2'],
    ['POST', '/v2/models/m/infer'],
    ['POST', '/v1/embeddings'],
  ])("is in the answer to %s %s, and is the caller's if it sent one", async (method, path) => {
    const { url } = await serve(echo('m'));
    const idOf = async (headers = {}) => (await fetch(url + path, { method, headers })).headers.get('x-request-id');
    const ids = [
      await idOf(),
      await idOf(),
      await idOf({ 'X-Request-Id': 'x'.repeat(201) }),
      await idOf({ 'X-Request-Id': 'é' }),
    ];
    for (const id of ids) expect(id).toMatch(GENERATED);
    expect(new Set(ids).size).toBe(ids.length);
    expect(await idOf({ 'X-Request-Id': 'order 7/a' })).toBe('order 7/a');
  });

  test('is in the answers of the metrics port, a WebSocket handshake, gRPC and the HTTP parser', async () => {
    const { url, grpc, metricsUrl } = await serve(echo('m', ONE_AT_A_TIME));
    const headers = { 'x-request-id': 'mine' };
    expect((await fetch(metricsUrl, { headers })).headers.get('x-request-id')).toBe('mine');

    const socket = new WebSocket(`${url.replace('http', 'ws')}/v2/ws`, { headers });
    onTestFinished(() => socket.terminate());
    expect((await once(socket, 'upgrade'))[0].headers).toMatchObject(headers);

    const { stream } = rawCall(grpc, 'ModelInfer', headers);
    stream.end(serialize('ModelInfer', rowMessage('m', 1)));
    const [head] = await once(stream, 'response');
    expect(head).toMatchObject(headers);
    expect(timing(head['server-timing']).compute).toBeGreaterThanOrEqual(DELAY_MS);

    const raw = connect(Number(new URL(url).port), '127.0.0.1').end('not HTTP\r\n\r\n');
    expect(String((await once(raw, 'data'))[0])).toMatch(/^HTTP\/1.1 400 .*\r\nX-Request-Id: [0-9a-f]{16}\r\n/);
  });
});

describe('Server-Timing', () => {
  test.each(['slow', 'outer'])("of '%s' adds up to the statistics of the models that ran", async (name) => {
    const { post, stats } = await serve(PIPELINES);
    const replies = await Promise.all(Array.from({ length: 4 }, () => post(name, rowJson(1))));
    const timings = replies.map(({ headers }) => timing(headers.get('server-timing')));
    const members = (await Promise.all(['fast', 'slow'].map(stats))).map((it) => it.inference_stats);
    const total = (...keys: string[]) =>
      members.flatMap((it) => keys.map((key) => it[key].ns / 1e6)).reduce((a, b) => a + b);
    const sum = (key: string) => timings.reduce((all, it) => all + it[key], 0);
    // A pipeline also counts its own short wait to begin.
    expect(sum('queue') / total('queue')).toSatisfy(isOneOrLittleMore);
    expect(sum('compute')).toBeCloseTo(total('compute_input', 'compute_infer', 'compute_output'), 1);
    expect(sum('compute')).toBeGreaterThanOrEqual(4 * DELAY_MS);
  });

  test.each([
    ['/v2/models/ranker/generate', { text: 'good' }],
    ['/v2/models/repeat/generate_stream', { IN: [1], DELAY: [0], WAIT: 0 }],
    ['/v1/models/vectors:predict', { instances: [['good']] }],
    ['/v1/embeddings', { model: 'vectors', input: 'good' }],
    ['/v2/rerank', { model: 'ranker', query: 'good', documents: ['bad'] }],
  ])('is in the answer of %s', async (path, body) => {
    const { url } = await serve({ ...TASK_MODELS, ...REPEAT });
    const { headers } = await fetch(url + path, { method: 'POST', body: JSON.stringify(body) });
    expect(timing(headers.get('server-timing')).compute).toBeGreaterThanOrEqual(0);
  });
});

test("a pipeline's metrics count the time that its steps waited", async () => {
  const { server, metricsUrl } = await serve(PIPELINES);
  await Promise.all(Array.from({ length: 4 }, () => server.infer('outer', row(1))));
  const metric = await scrape(metricsUrl);
  const waited = (model: string) => metric('nv_inference_queue_duration_us', { model });
  // The second request waits for one run of the slow step, the third for two and the fourth for three.
  expect(waited('slow')).toBeGreaterThan(3 * DELAY_MS * 1000);
  expect(waited('outer') / (waited('slow') + waited('fast'))).toSatisfy(isOneOrLittleMore);
});

describe('the request log', () => {
  const lines = (log: () => string) =>
    log()
      .split('\n')
      .filter((line) => line.startsWith('request '));

  test.each(PROTOCOLS)('has one line for a call of a pipeline over %s', async (protocol) => {
    const { logger, log } = memoryLog();
    const served = await serve(PIPELINES, { logRequests: true, logger });
    await inferOver(protocol, served, 'outer', rowJson(1).inputs);
    const line =
      /^request id=[0-9a-f]{16} .*status=(200|OK) model=outer version=1 total_ms=[\d.]+ queue_ms=[\d.]+ compute_ms=[\d.]+$/;
    await expect.poll(() => lines(log).filter((it) => it.includes('model='))).toEqual([expect.stringMatching(line)]);
  });

  test("keeps a caller's text inside its own field, and leaves out the query", async () => {
    const { logger, log } = memoryLog();
    const { url } = await serve(echo('m'), { logRequests: true, logger });
    const headers = { 'X-Request-Id': 'a" status=200' };
    await fetch(`${url}/v2/models/x%0Arequest%20id=forged/infer?key=secret`, { method: 'POST', body: '{}', headers });
    await expect
      .poll(() => lines(log))
      .toEqual([
        expect.stringMatching(/^request id="a\\" status=200" .* status=404 model="x\\nrequest id=forged" .* error="/),
      ]);
    expect(log()).not.toContain('secret');
  });

  test('is switched while the server runs', async () => {
    const { logger, log } = memoryLog();
    const { call } = await serve(echo('m', { dims: '-1, -1' }), { logger });
    const infer = (id: string) => call('/v2/models/m/infer', rowJson(1), { 'X-Request-Id': id });
    await infer('before');
    expect((await call('/v2/logging', { log_requests: true })).body.log_requests).toBe(true);
    await infer('during');
    await call('/v2/logging', { log_requests: false }, { 'X-Request-Id': 'switch' });
    await infer('after');
    await expect.poll(() => lines(log).map((line) => line.split(' ')[1])).toEqual(['id=during', 'id=switch']);
  });
});

describe("a pipeline's call is one trace", () => {
  const TREE = ['outer', 'outer > fast', 'outer > inner', 'outer > inner > fast', 'outer > inner > slow'];

  test('in OpenTelemetry, once tracing is switched on', async () => {
    const { url, spans } = await collector();
    const { server, call } = await serve(PIPELINES, { trace: { mode: 'opentelemetry', url, rate: 1 } });
    await server.infer('outer', row(1));
    await call('/v2/trace/setting', { trace_level: ['TIMESTAMPS'] });
    await call('/v2/models/outer/infer', rowJson(1), { 'X-Request-Id': 'mine' });
    await server.close();
    const pathOf = ({ name, parentSpanId }) => {
      const parent = spans().find(({ spanId }) => spanId === parentSpanId);
      return parent ? `${pathOf(parent)} > ${name}` : name;
    };
    const stages = TREE.filter((path) => /fast|slow/.test(path)).flatMap((path) => [
      `${path} > queue`,
      `${path} > compute`,
    ]);
    expect(spans().map(pathOf).sort()).toEqual(
      ['InferRequest', ...[...TREE, ...stages].map((path) => `InferRequest > ${path}`)].sort(),
    );
    expect(new Set(spans().map(({ traceId }) => traceId)).size).toBe(1);
    expect(spans()[0].attributes).toContainEqual({ key: 'nereid.request_id', value: { stringValue: 'mine' } });
  });

  test("in Triton's file, where each step names its parent", async () => {
    const file = join(folder(), 'trace.json');
    const { server } = await serve(PIPELINES, { trace: { file, level: ['TIMESTAMPS'], rate: 2 } });
    for (let sent = 0; sent < 4; sent++) await server.infer('outer', row(1));
    await server.close();
    const heads = JSON.parse(readFileSync(file, 'utf8')).filter((entry) => entry.model_name);
    const pathOf = ({ model_name, parent_id }) =>
      parent_id ? `${pathOf(heads.find(({ id }) => id === parent_id))} > ${model_name}` : model_name;
    expect(heads.map(pathOf)).toEqual([...TREE, ...TREE]);
  });
});
