import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { floatsOf, grpcClient, rowMessage } from '../../support/grpc.js';
import { scrape } from '../../support/metrics.js';
import { LOOKUP, onnx, scale } from '../../support/onnx.js';
import { logOf, NEREID, startCommand } from '../../support/process.js';
import { diagnose, echo, folder, model, row, rowJson, serve, write } from '../../support/repository.js';
import { openSocket } from '../../support/socket.js';

const TEXT = echo('text', { type: 'BYTES', config: 'max_batch_size: 8' });
const TRIPLE = model('triple', scale(3));
const SUMS = model(
  'sums',
  onnx({
    inputs: { a: ['INT32', ['batch', 1]], b: ['INT32', ['batch', 1]] },
    outputs: { sum: ['INT32', ['batch', 1]], difference: ['INT32', ['batch', 1]] },
    nodes: [
      ['sum', 'Add', ['a', 'b']],
      ['difference', 'Sub', ['a', 'b']],
    ],
  }),
);

describe('generate', () => {
  test('takes and gives flat JSON', async () => {
    const { call } = await serve({ ...TEXT, ...TRIPLE, ...SUMS });
    const generate = async (name: string, body) => (await call(`/v2/models/${name}/generate`, body)).body;
    expect(await generate('text', { id: 'a', x: 'é', parameters: { temperature: 0 } })).toEqual({
      id: 'a',
      model_name: 'text',
      model_version: '1',
      y: 'é',
    });
    expect(await generate('triple', { x: [1, 2] })).toMatchObject({ y: [3, 6] });
    expect(await generate('sums', { a: 5, parameters: { b: 3 } })).toMatchObject({ sum: 8, difference: 2 });
    expect((await generate('sums', { a: 5 })).error).toContain("'b'");
  });

  test('streams as server-sent events', async () => {
    const { url } = await serve(TEXT);
    const response = await fetch(`${url}/v2/models/text/generate_stream`, { method: 'POST', body: '{"x": "a\\nb"}' });
    expect(response.headers.get('content-type')).toContain('text/event-stream');
    const [, event] = /^data: (.*)\n\n$/.exec(await response.text());
    expect(JSON.parse(event)).toEqual({ model_name: 'text', model_version: '1', y: 'a\nb' });
  });
});

describe('KServe v1', () => {
  const rows = (...values) => values;
  test.each([
    ['triple', { instances: rows([1, 2], [3, 4]) }, { predictions: rows([3, 6], [9, 12]) }],
    ['triple', { inputs: [[1, 2]] }, { outputs: [[3, 6]] }],
    ['sums', { instances: [{ a: [5], b: [3] }] }, { predictions: [{ sum: [8], difference: [2] }] }],
    ['sums', { inputs: { a: [[5]], b: [[3]] } }, { outputs: { sum: [[8]], difference: [[2]] } }],
    ['text', { instances: [['a', { b64: 'Yg==' }]] }, { predictions: [['a', 'b']] }],
    ['triple', { instances: rows([1, 2], [3]) }, { error: expect.stringContaining('instance 1: its shape is [1]') }],
    ['triple', {}, { error: expect.stringContaining('instances') }],
  ])('%s answers %j', async (name, request, reply) => {
    const { call } = await serve({ ...TEXT, ...TRIPLE, ...SUMS });
    expect((await call(`/v1/models/${name}:predict`, request)).body).toEqual(reply);
  });
});

describe('the response cache', () => {
  const cached = 'response_cache { enable: true }';

  test('answers a repeated request from any way in, and only that', async () => {
    const files = { ...model('triple', scale(3), cached), ...model('double', scale(2), cached) };
    const { server, post, grpc, stats } = await serve(files, { responseCacheByteSize: 1 << 20 });
    const y = async (name: string, ...x: number[]) => [...(await server.infer(name, row(...x))).outputs.y.data];
    const first = await server.infer('triple', row(1, 2));
    first.outputs.y.data.fill(0);
    expect(await y('triple', 1, 2)).toEqual([3, 6]);
    expect((await (await post('triple', rowJson(1, 2))).json()).outputs[0].data).toEqual([3, 6]);
    expect(floatsOf(await grpcClient(grpc).call('ModelInfer', rowMessage('triple', 1, 2)))).toEqual([3, 6]);
    expect([await y('triple', 2, 1), await y('double', 1, 2)].flat()).toEqual([6, 3, 2, 4]);
    expect(await stats('triple')).toMatchObject({
      execution_count: 2,
      inference_stats: { success: { count: 5 }, cache_hit: { count: 3 }, cache_miss: { count: 2 } },
    });
  });

  test('keeps neither failures nor the answers of a model that was replaced', async () => {
    const files = { ...model('m', scale(3), cached), ...model('lookup', LOOKUP, cached) };
    const { server, root, stats } = await serve(files, { responseCacheByteSize: 1 << 20 });
    await server.infer('m', row(1, 2));
    write(root, model('m', scale(5)));
    await server.load('m');
    expect([...(await server.infer('m', row(1, 2))).outputs.y.data]).toEqual([5, 10]);
    const bad = () => server.infer('lookup', { inputs: { x: { data: [7], shape: [1, 1] } } });
    for (const send of [bad, bad]) await expect(send()).rejects.toThrow('out of data bounds');
    expect((await stats('lookup')).inference_stats.cache_hit.count).toBe(0);
  });

  test('stays within its size', async () => {
    const files = echo('m', { config: `max_batch_size: 1 ${cached}` });
    const { server, metricsUrl } = await serve(files, { responseCacheByteSize: 100_000 });
    const send = (value: number) => server.infer('m', row(...Array(1000).fill(value)));
    for (const value of [...Array(100).keys(), 99, 0]) await send(value);
    const metric = await scrape(metricsUrl);
    expect([metric('nv_cache_num_hits_per_model'), metric('nv_cache_num_misses_per_model')]).toEqual([1, 101]);
    expect(metric('nereid_pool_used_bytes', { pool: 'response_cache' })).toSatisfy((n) => n > 50_000 && n <= 100_000);
  });
});

describe('the rate limiter', () => {
  const needing = (name: string, count: number) =>
    echo(name, {
      delayMs: 30,
      config: `max_batch_size: 1 instance_group { count: 2 rate_limiter { resources { name: "R" count: ${count} } } }`,
    });

  /** The most batches that ran at one time, by their traces. */
  async function mostAtOnce(options) {
    const file = join(folder(), 'trace.json');
    const trace = { level: ['TIMESTAMPS'], rate: 1, file };
    const { server } = await serve({ ...needing('a', 2), ...needing('b', 2) }, { ...options, trace });
    await Promise.all([...'abababababab'].map((name) => server.infer(name, row(1))));
    await server.close();
    const runs = JSON.parse(readFileSync(file, 'utf8'))
      .filter(({ timestamps }) => timestamps)
      .map(({ timestamps }) => Object.fromEntries(timestamps.map(({ name, ns }) => [name, ns])));
    const runningAt = (time) => runs.filter((run) => run.COMPUTE_INPUT_END <= time && time < run.COMPUTE_OUTPUT_START);
    return Math.max(...runs.map((run) => runningAt(run.COMPUTE_INPUT_END).length));
  }

  test('lets only as many instances run as there are resources for', async () => {
    expect(await mostAtOnce({})).toBeGreaterThan(2);
    expect(await mostAtOnce({ rateLimit: true })).toBe(1);
    expect(await mostAtOnce({ rateLimit: true, rateLimitResources: [{ name: 'R', count: 5 }] })).toBe(2);
  });

  test('refuses a model that could never run', async () => {
    const options = { rateLimit: true, rateLimitResources: [{ name: 'R', count: 1 }] };
    expect((await diagnose(needing('a', 2), options))[0].message).toContain('an instance needs 2 of resource');
  });
});

test('log settings change a running server, and every line can be JSON', async () => {
  const flags = [`--model-repository=${folder(TRIPLE)}`, '--model-control-mode=explicit', '--log-format=json'];
  const started = await startCommand([...NEREID, ...flags]);
  const { call, get, grpc } = started;
  await call('/v2/repository/models/triple/load');
  expect((await call('/v2/logging', { log_info: false, log_file: 'elsewhere' })).status).not.toBe(200);
  expect(await get('/v2/logging')).toMatchObject({ log_info: true, log_verbose_level: 0 });
  await grpcClient(grpc).call('LogSettings', { settings: { log_info: { bool_param: false } } });
  await call('/v2/repository/models/triple/unload');

  const lines = (await logOf(started)).trim().split('\n').map(JSON.parse);
  expect(lines).toContainEqual(expect.objectContaining({ level: 'info', message: "successfully loaded 'triple'" }));
  expect(lines.filter(({ message }) => message.includes('unloaded'))).toEqual([]);
});

test('a restricted API needs its header, on HTTP, gRPC and WebSocket', async () => {
  const restricted = [{ apis: ['inference'], header: 'key', value: 'open' }];
  const { url, call, grpc } = await serve(TRIPLE, {
    httpRestrictedApi: restricted,
    grpcRestrictedProtocol: restricted,
  });
  const outcomes = (value: string) =>
    Promise.all([
      call('/v2/models/triple/infer', rowJson(1, 2), { key: value }).then(({ status }) => status),
      grpcClient(grpc, { headers: { 'triton-grpc-protocol-key': value } })
        .call('ModelInfer', rowMessage('triple', 1, 2))
        .then(floatsOf, ({ code }) => code),
      openSocket(url, { headers: { key: value } }).then(
        () => 'opened',
        ({ message }) => message,
      ),
    ]);
  expect(await outcomes('open')).toEqual([200, [3, 6], 'opened']);
  expect(await outcomes('shut')).toEqual([403, 'UNAVAILABLE', expect.stringContaining('403')]);
  expect((await fetch(`${url}/v2/models/triple`)).status).toBe(200);
});

test('CORS is granted to allowed origins alone, and no other page may control the server', async () => {
  const { url, call } = await serve(TRIPLE, { allowOrigins: ['https://app.example'], modelControlMode: 'explicit' });
  const preflight = async (origin: string) => {
    const headers = {
      origin,
      'access-control-request-method': 'POST',
      'access-control-request-headers': 'content-type',
    };
    return (await fetch(`${url}/v2/models/triple/infer`, { method: 'OPTIONS', headers })).headers;
  };
  expect(Object.fromEntries(await preflight('https://app.example'))).toMatchObject({
    'access-control-allow-origin': 'https://app.example',
    'access-control-allow-headers': 'content-type',
  });
  expect((await preflight('https://other.example')).has('access-control-allow-origin')).toBe(false);
  const load = (origin: string) => call('/v2/repository/models/triple/load', {}, { origin });
  expect(await load('https://other.example')).toEqual({
    status: 403,
    body: { error: expect.stringContaining('--allow-origin') },
  });
  expect((await load('https://app.example')).status).toBe(200);
});
