import { once } from 'node:events';
import { readdirSync, renameSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { describe, expect, test } from 'vitest';
import { floatsOf, grpcClient, rowMessage } from '../../support/grpc.js';
import { pending, scrape } from '../../support/metrics.js';
import { scale } from '../../support/onnx.js';
import {
  batchesOf,
  echo,
  folder,
  memoryLog,
  model,
  parameter,
  row,
  rowJson,
  serve,
  write,
} from '../../support/repository.js';
import { openSocket, rowText } from '../../support/socket.js';

const FILES = { ...model('double', scale(2)), ...model('triple', scale(3)) };

const PAIR = { datatype: 'FP32', dims: [2] };
const TENSORS = { maxBatchSize: 1, inputs: { x: PAIR }, outputs: { y: PAIR } };

/** What a model multiplies by, or its error's code. */
const factorOf = (server, name: string) =>
  server.infer(name, row(1, 1)).then(
    ({ outputs }) => outputs.y.data[0],
    ({ code }) => code,
  );

const ready = async (server) => (await server.index({ ready: true })).map(({ name }) => name);

test.each(['none', 'poll'])('in mode %s, clients may not load or unload', async (modelControlMode) => {
  const { server, call, grpc } = await serve(FILES, { modelControlMode });
  const message = expect.stringContaining('explicit model load / unload is not allowed');
  expect(await call('/v2/repository/models/double/unload')).toEqual({ status: 503, body: { error: message } });
  await expect(grpcClient(grpc).call('RepositoryModelLoad', { model_name: 'double' })).rejects.toEqual({
    code: 'UNAVAILABLE',
    message,
  });
  expect(await ready(server)).toEqual(['double', 'triple']);
});

describe('explicit', () => {
  const explicit = { modelControlMode: 'explicit' };

  test('the index follows loads and unloads', async () => {
    const { server, call } = await serve(FILES, { ...explicit, models: ['double'] });
    const index = async (body?) => (await call('/v2/repository/index', body)).body;
    expect(await index()).toEqual([{ name: 'double', version: '1', state: 'READY' }, { name: 'triple' }]);
    expect(await factorOf(server, 'triple')).toBe('NOT_FOUND');
    expect((await call('/v2/repository/models/triple/load')).status).toBe(200);
    expect((await call('/v2/repository/models/double/unload')).status).toBe(200);
    expect([await factorOf(server, 'double'), await factorOf(server, 'triple')]).toEqual(['NOT_FOUND', 3]);
    const triple = { name: 'triple', version: '1', state: 'READY' };
    expect(await index()).toEqual([{ name: 'double', version: '1', state: 'UNAVAILABLE', reason: 'unloaded' }, triple]);
    expect(await index({ ready: true })).toEqual([triple]);
    expect((await call('/v2/repository/models/tripel/load')).body.error).toContain("did you mean 'triple'?");
  });

  test('a load picks up changes, and one that fails leaves the model serving', async () => {
    const { server, root, url } = await serve(FILES, { ...explicit, models: ['double'] });
    const events = [];
    server.on('load', ({ versions }) => events.push(versions)).on('loadError', ({ models }) => events.push(models));
    await server.load('double');
    write(root, { 'double/2/model.onnx': scale(20) });
    expect(await server.load('double')).toMatchObject({ state: 'READY', versions: ['2'] });
    write(root, { 'double/3/model.onnx': 'half a file' });
    await expect(server.load('double')).rejects.toMatchObject({
      name: 'LoadError',
      message: expect.stringMatching(/goes on serving[\s\S]*double\/3\/model.onnx/),
    });
    expect(await factorOf(server, 'double')).toBe(20);
    expect((await fetch(`${url}/v2/health/ready`)).status).toBe(200);
    expect(events).toEqual([['2'], ['double']]);
  });

  test('a config overrides the file until the model is unloaded', async () => {
    const { server, get } = await serve(model('double', scale(2), 'max_batch_size: 4'), explicit);
    const config = { ...(await server.load('double').then(() => get('/v2/models/double/config'))), max_batch_size: 9 };
    await server.load('double', { config });
    expect(await get('/v2/models/double/config')).toEqual(config);
    await expect(server.load('double', { config: { max_batch_sise: 1 } })).rejects.toThrow('max_batch_size');
    await server.unload('double');
    await server.load('double');
    expect((await get('/v2/models/double/config')).max_batch_size).toBe(4);
  });

  test('files make a model that is in no repository', async () => {
    const { server, root, call, grpc } = await serve(FILES, explicit);
    const config = '{"backend": "onnxruntime"}';
    const parameters = { config, 'file:1/model.onnx': Buffer.from(scale(5)).toString('base64') };
    expect((await call('/v2/repository/models/five/load', { parameters })).status).toBe(200);
    await grpcClient(grpc).call('RepositoryModelLoad', {
      model_name: 'double',
      parameters: { config: { string_param: config }, 'file:/7/model.onnx': { bytes_param: scale(6) } },
    });
    expect([await factorOf(server, 'five'), await factorOf(server, 'double')]).toEqual([5, 6]);
    expect(readdirSync(root, { recursive: true }).filter((path) => path.endsWith('.onnx'))).toHaveLength(2);
    await server.load('double');
    expect(await factorOf(server, 'double')).toBe(2);
  });

  test.each([
    [{ 'file:1/model.onnx': 'AA==' }, 'need a config'],
    [{ config: '{}', 'file:../escape': 'AA==' }, 'within'],
    [{ config: '{}', 'file://absolute': 'AA==' }, 'within'],
    [{ config: '{}', 'file:1/model.onnx': 'not base64!' }, 'base64'],
    [{ config: '{' }, 'JSON'],
    [{ konfig: '{}' }, 'konfig'],
  ])('a load with %j is refused', async (parameters, text) => {
    const { server, call } = await serve(FILES, { ...explicit, models: ['double'] });
    expect(await call('/v2/repository/models/double/load', { parameters })).toEqual({
      status: 400,
      body: { error: expect.stringContaining(text) },
    });
    expect(await factorOf(server, 'double')).toBe(2);
  });

  test('changes take effect in the order of their calls', async () => {
    const { server } = await serve(FILES, explicit);
    await Promise.all([server.load('double'), server.unload('double'), server.unload('triple'), server.load('triple')]);
    expect(await ready(server)).toEqual(['triple']);
  });

  test("an unload waits neither for another model's load, nor for its own old copy", async () => {
    const { server } = await serve(FILES, { ...explicit, models: ['double'], modelLoadThreadCount: 1 });
    const gate = new EventTarget();
    const held = () => once(gate, 'open').then(() => ({ y: [1, 1] }));
    await server.register('m', { ...TENSORS, execute: held });
    const running = factorOf(server, 'm');
    const reloading = server.register('m', { ...TENSORS, execute: () => ({ y: [2, 2] }) });
    await expect.poll(() => Promise.race([factorOf(server, 'm'), sleep(20)])).toBe(2);
    const [unloading, loading] = [
      server.unload('m'),
      server.register('slow', { ...TENSORS, setup: held, execute: held }),
    ];
    expect(await factorOf(server, 'm')).toBe('NOT_FOUND');
    await server.unload('double');
    const opening = setInterval(() => gate.dispatchEvent(new Event('open')), 5);
    await Promise.all([reloading, unloading, loading]).finally(() => clearInterval(opening));
    expect(await running).toBe(1);
  });

  test('the reports on all models have each served version once, in order, however long they are', async () => {
    const versions = Array.from({ length: 60 }, (_, index) => String(index + 1));
    const files = {
      ...echo('a'),
      ...echo('gone'),
      ...echo('m', { config: 'version_policy { all { } } instance_group { count: 1 }' }),
      ...Object.fromEntries(versions.map((version) => [`m/${version}/`, ''])),
    };
    const { server, get, metricsUrl } = await serve(files, { ...explicit, models: ['a', 'gone', 'm'] });
    await server.unload('gone');
    const served = ['a:1', ...versions.map((version) => `m:${version}`)];
    for (const { text } of await Promise.all([scrape(metricsUrl), scrape(metricsUrl), scrape(metricsUrl)])) {
      const series = text.matchAll(/^nereid_batch_size_count\{model="(\w+)",version="(\d+)"\} 0$/gm);
      expect([...series].map(([, name, version]) => `${name}:${version}`)).toEqual(served);
    }
    const { model_stats } = await get('/v2/models/stats');
    expect(model_stats.map(({ name, version }) => `${name}:${version}`)).toEqual(served);
    const { modelStatus } = await get('/api/status?format=json');
    expect(Object.keys(modelStatus.m.versionStatus)).toEqual(versions);
  });

  test('an unload answers the requests that wait, and takes the model out of the metrics', async () => {
    const { server, metricsUrl } = await serve(echo('m', { config: batchesOf(2) }), { ...explicit, models: ['m'] });
    const [waiting, event] = [server.infer('m', row(7)), once(server, 'unload')];
    await expect.poll(pending(metricsUrl)).toBe(1);
    await server.unload('m');
    expect([...(await waiting).outputs.y.data]).toEqual([7]);
    expect(await event).toEqual([expect.objectContaining({ name: 'm', state: 'UNAVAILABLE' }), 'unloaded']);
    expect((await scrape(metricsUrl))('nv_inference_count')).toBeUndefined();
  });
});

describe('poll', () => {
  const poll = { modelControlMode: 'poll', repositoryPollSecs: 0.05 };
  const eventually = (read) => expect.poll(read, { timeout: 20_000 });

  test('models follow their folders', async () => {
    const { server, root } = await serve(FILES, poll);
    write(root, { ...model('five', scale(5)), 'double/2/model.onnx': scale(20) });
    rmSync(join(root, 'triple'), { recursive: true });
    const factors = () => Promise.all(['five', 'double', 'triple'].map((name) => factorOf(server, name)));
    await eventually(factors).toEqual([5, 20, 'NOT_FOUND']);
    await eventually(() => server.models.map(({ name }) => name)).toEqual(['double', 'five']);
  });

  test('a model that is being copied is left alone until it is whole', async () => {
    const { server, root } = await serve(FILES, { ...poll, repositoryPollSecs: 0.5 });
    const failures = [];
    server.on('loadError', (error) => failures.push(error));
    const file = scale(20);
    for (let size = 1; size <= file.length; size++) {
      write(root, { 'double/2/model.onnx': file.subarray(0, size) });
      await sleep(20);
    }
    await eventually(() => factorOf(server, 'double')).toBe(20);
    expect(failures).toEqual([]);
  });

  test('a copy that stalls does not replace the model, and loads once it goes on', async () => {
    const { server, root } = await serve(FILES, poll);
    write(root, { 'double/2/model.onnx': scale(20).subarray(0, 30) });
    await once(server, 'loadError');
    expect(await factorOf(server, 'double')).toBe(2);
    write(root, { 'double/2/model.onnx': scale(20) });
    await eventually(() => factorOf(server, 'double')).toBe(20);
  });

  test('a name that appears in a second repository is reported until it is unique again', async () => {
    const { logger, log } = memoryLog();
    const [first, second] = [folder(FILES), folder()];
    const { server } = await serve(first, { ...poll, logger, modelRepository: [first, second] });
    const entry = async () => (await server.index()).find(({ name }) => name === 'double');
    const failed = once(server, 'loadError');
    write(second, model('double', scale(20)));
    await failed;
    expect(log()).toContain(`not unique across all model repositories: it is also at ${join(second, 'double')}`);
    expect(await entry()).toMatchObject({ state: 'READY', reason: 'model appears in two or more repositories' });
    expect(await factorOf(server, 'double')).toBe(2);

    rmSync(join(first, 'double'), { recursive: true });
    await eventually(() => factorOf(server, 'double')).toBe(20);
    expect(await entry()).toEqual({ name: 'double', version: '1', state: 'READY' });
  });

  test('a model that failed for its namesake loads once that is gone', async () => {
    const [first, second] = [folder(FILES), folder(model('double', scale(20)))];
    const { server } = await serve(first, { ...poll, exitOnError: false, modelRepository: [first, second] });
    expect(await factorOf(server, 'double')).toBe('NOT_FOUND');
    rmSync(join(second, 'double'), { recursive: true });
    await eventually(() => factorOf(server, 'double')).toBe(2);
  });

  test('a repository that goes missing unloads nothing', async () => {
    const { logger, log } = memoryLog();
    const { server, root } = await serve(FILES, { ...poll, logger });
    renameSync(root, `${root}.away`);
    await eventually(log).toContain('the loaded models go on serving');
    renameSync(`${root}.away`, root);
    expect(await factorOf(server, 'double')).toBe(2);
  });
});

describe('lazy', () => {
  const sized = (name: string, bytes: number, config = '') =>
    echo(name, { config: `${config || 'max_batch_size: 1'} ${parameter('nereid.memory_bytes', bytes)}` });
  const lazy = { modelControlMode: 'lazy', modelMemoryByteSize: 100 };

  test('requests share one load, which readiness does not cause', async () => {
    const { server, url, post, grpc } = await serve(FILES, { modelControlMode: 'lazy' });
    const loads = [];
    server.on('load', ({ name }) => loads.push(name));
    expect((await fetch(`${url}/v2/models/triple/ready`)).status).toBe(200);
    const [fromLibrary, fromHttp, fromGrpc, fromSocket] = await Promise.all([
      factorOf(server, 'double'),
      post('double', rowJson(1, 1)).then((response) => response.json()),
      grpcClient(grpc).call('ModelInfer', rowMessage('double', 1, 1)),
      openSocket(url).then(({ ask }) => ask(rowText('a', 'double', 1, 1))),
    ]);
    expect([fromLibrary, fromHttp.outputs[0].data[0], floatsOf(fromGrpc)[0], fromSocket.outputs[0].data[0]]).toEqual([
      2, 2, 2, 2,
    ]);
    expect(loads).toEqual(['double']);
    await expect(server.infer('tripel', row(1, 1))).rejects.toThrow("did you mean 'triple'?");
  });

  test('the least recently used model makes way', async () => {
    const { server, metricsUrl } = await serve({ ...sized('a', 40), ...sized('b', 40), ...sized('c', 40) }, lazy);
    const evicted = [];
    server.on('unload', ({ name }, cause) => evicted.push(`${name} ${cause}`));
    for (const name of 'abacb') {
      expect(await factorOf(server, name)).toBe(1);
      // Uses are told apart to the millisecond.
      await sleep(5);
    }
    expect(evicted).toEqual(['b evicted', 'a evicted']);
    expect(await ready(server)).toEqual(['b', 'c']);
    const metric = await scrape(metricsUrl);
    expect([
      metric('nereid_pool_used_bytes', { pool: 'models' }),
      metric('nv_inference_count', { model: 'b' }),
    ]).toEqual([80, 2]);
  });

  test('a model that is running is not the one to go', async () => {
    const slow = echo('slow', { delayMs: 500, config: `max_batch_size: 1 ${parameter('nereid.memory_bytes', 50)}` });
    const { server } = await serve(
      { ...slow, ...sized('idle', 50), ...sized('new', 50) },
      { ...lazy, models: ['slow'] },
    );
    await factorOf(server, 'idle');
    await Promise.all([factorOf(server, 'slow'), factorOf(server, 'new')]);
    expect(await ready(server)).toEqual(['new', 'slow']);
  });

  test('a failure ends with its cause, and that of a config sent with a load concerns nobody else', async () => {
    const { server, root, url } = await serve(
      { ...FILES, 'double/1/model.onnx': 'broken' },
      { modelControlMode: 'lazy' },
    );
    const probe = async () => (await fetch(`${url}/v2/models/double/ready`)).status;
    expect([await factorOf(server, 'double'), await probe()]).toEqual(['NOT_FOUND', 400]);
    write(root, FILES);
    expect(await probe()).toBe(200);
    await expect(server.load('triple', { config: { backend: 'absent' } })).rejects.toThrow('absent');
    expect(await factorOf(server, 'triple')).toBe(3);
  });

  test('a request that is cancelled while it waits for a load makes room for another', async () => {
    const { server } = await serve(FILES, { modelControlMode: 'lazy', maxQueueByteSize: 1 });
    const abort = new AbortController();
    const first = server.infer('double', row(1, 1), { signal: abort.signal }).catch(({ code }) => code);
    abort.abort();
    expect(await Promise.all([first, factorOf(server, 'double')])).toEqual(['CANCELLED', 2]);
  });

  test('models that keep evicting each other lose no request', async () => {
    const names = [...'abcde'];
    const { server } = await serve(Object.assign({}, ...names.map((name) => sized(name, 60))), lazy);
    const caller = async (seed: number) => {
      for (let turn = 0; turn < 20; turn++) expect(await factorOf(server, names[(seed * turn + seed) % 5])).toBe(1);
    };
    await Promise.all([1, 2, 3, 4, 6, 7, 8, 9].map(caller));
    expect(await ready(server)).toHaveLength(1);
  });

  test('a model that cannot fit evicts nothing, and says why', async () => {
    const { server } = await serve({ ...sized('small', 40), ...sized('huge', 101) }, lazy);
    await factorOf(server, 'small');
    await expect(server.infer('huge', row(1))).rejects.toThrow(/needs 101 bytes.*--model-memory-byte-size/);
    expect(await ready(server)).toEqual(['small']);
  });
});

test('a config that was sent outlives plain loads, until the folder changes', async () => {
  const { call, get, root } = await serve(model('m', scale(2), 'max_batch_size: 2'), { modelControlMode: 'explicit' });
  const sizeAfterLoad = async (parameters = {}) => {
    expect((await call('/v2/repository/models/m/load', { parameters })).status).toBe(200);
    return (await get('/v2/models/m/config')).max_batch_size;
  };
  expect([await sizeAfterLoad({ config: '{"max_batch_size": 5}' }), await sizeAfterLoad()]).toEqual([5, 5]);
  write(root, { 'm/config.pbtxt': 'max_batch_size: 33' });
  expect(await sizeAfterLoad()).toBe(33);
});

test("a failed load opens with Triton's words", async () => {
  const files = { ...model('m', scale(2)), ...model('corrupt', Buffer.from('not a model')) };
  const { call } = await serve(files, { modelControlMode: 'explicit' });
  const error = async (name: string, parameters = {}) =>
    (await call(`/v2/repository/models/${name}/load`, { parameters })).body.error;
  const unread = /^failed to load '\w+', failed to poll from model repository/;
  expect(await error('absent')).toMatch(unread);
  expect(await error('m', { config: '{' })).toMatch(unread);
  expect(await error('m', { 'file:1/model.onnx': 'AA==' })).toMatch(unread);
  expect(await error('m', { config: '{}', [`file:${'a'.repeat(256)}`]: 'AA==' })).toMatch(unread);
  expect(await error('corrupt')).toMatch(/^load failed for model 'corrupt': failed to load 'corrupt' version 1/);
});
