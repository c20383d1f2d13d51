/** The old TensorRT Inference Server API. protocol-parity.test.ts has its data types and the engine's errors. */

import { rmSync } from 'node:fs';
import { describe, expect, test } from 'vitest';
import { parseServeCommand } from '../../../ts/cli/flags.js';
import { grpcClient } from '../../support/grpc.js';
import { pending } from '../../support/metrics.js';
import { addSub, callOld, decodeOld, inferOld } from '../../support/old-api.js';
import { scale } from '../../support/onnx.js';
import { listenWith } from '../../support/peers.js';
import { batchesOf, echo, model, REPEAT, rowJson, serve } from '../../support/repository.js';

const FILES = {
  ...addSub('simple_string', 'BYTES'),
  ...model('double', scale(2), 'max_batch_size: 4'),
  ...echo('floats'),
  ...echo('held', { dims: '1', config: batchesOf(3) }),
  ...REPEAT,
};

const ROW = 'batch_size: 1 input { name: "x" }';
const floats = (...values: number[]) => Buffer.from(Float32Array.from(values).buffer);

/** The digits of 16 numbers, each after its length. */
function digits(number: (index: number) => number): Buffer {
  const texts = Array.from({ length: 16 }, (_, index) => String(number(index)));
  return Buffer.from(texts.map((text) => `${String.fromCharCode(text.length)}\0\0\0${text}`).join(''));
}

function message(model_name: string, values: number[], more = {}) {
  const meta_data = { batch_size: 1, input: [{ name: 'x' }], ...more };
  return { model_name, model_version: -1, meta_data, raw_input: [floats(...values)] };
}

const statusOf = async (url: string, path = '', init = {}) =>
  decodeOld('ServerStatus', (await callOld(url, `status${path}?format=binary`, init)).body);

describe('inference over HTTP', () => {
  test("answers simple_string_client's request as its server did", async () => {
    const { url } = await serve(FILES, { id: 'inference:0' });
    const { status, headers, body } = await inferOld(
      url,
      'simple_string?format=binary',
      'batch_size: 1 input { name: "INPUT0" batch_byte_size: 86 } input { name: "INPUT1" batch_byte_size: 80 } output { name: "OUTPUT0" } output { name: "OUTPUT1" }',
      Buffer.concat([digits((n) => n), digits(() => 1)]),
    );
    expect(status).toBe(200);
    expect(headers.get('nv-status')).toMatch(/^code: SUCCESS server_id: "inference:0" request_id: \d+$/);
    expect(headers.get('nv-inferresponse')).toBe(
      'model_name: "simple_string" model_version: 1 batch_size: 1 output { name: "OUTPUT0" raw { dims: 16 batch_byte_size: 87 } } output { name: "OUTPUT1" raw { dims: 16 batch_byte_size: 86 } }',
    );
    expect(body.subarray(0, 173)).toEqual(Buffer.concat([digits((n) => n + 1), digits((n) => n - 1)]));
    expect(decodeOld('InferResponseHeader', body.subarray(173)).output[1].raw.batch_byte_size).toBe(86);
  });

  test('puts classes after the outputs, as text unless asked otherwise, and keeps a 64-bit id', async () => {
    const { url } = await serve(FILES);
    const header = 'id: 18446744073709551615 batch_size: 2 input { name: "x" } output { name: "y" cls { count: 1 } }';
    const { headers, body } = await inferOld(url, 'double/1', header, floats(1, 2.25, 4, 3));
    const [start, end] = [
      'model_name: "double" model_version: 1 batch_size: 2 output { name: "y"',
      '} id: 18446744073709551615',
    ];
    expect(headers.get('nv-inferresponse')).toBe(`${start} ${end}`);
    expect(String(body).replaceAll(/\s+/g, ' ')).toBe(
      `${start} batch_classes { cls { idx: 1 value: 4.5 } } batch_classes { cls { value: 8 } } ${end} `,
    );
  });

  const input = (fields: string, rows = 1) => `batch_size: ${rows} input { name: "x" ${fields} }`;

  test.each([
    ['double', '', 8, 'the header NV-InferRequest is missing'],
    ['double', 'batch_size: 1 input { name: "x"', 8, 'column 21: this `{` is never closed'],
    ['double', 'batchsize: 1', 8, 'column 1: unknown field `batchsize`; did you mean `batch_size`?'],
    ['double', 'constructor: 1', 8, 'unknown field `constructor`'],
    ['double', 'batch_size: -1', 8, '`batch_size` takes an integer from 0 to 4294967295'],
    ['double', 'batch_size: 1 batch_size: 2', 8, '`batch_size` takes one value'],
    ['double', 'batch_size { }', 8, 'not a block'],
    ['double', 'input: "x"', 8, '`input` takes a block'],
    ['double', input('', 0), 8, 'batch-size must be >= 1'],
    ['double', input(''), 4, "input 'x': FP32 of shape [1,2] has 8 bytes, but the body has only 4 left"],
    ['double', input(''), 12, 'the body has 4 more bytes than its inputs'],
    ['double', input('batch_byte_size: 4'), 8, 'has 8 bytes, but batch_byte_size is 4'],
    ['double', input('dims: [1, 2]'), 8, 'dims leaves out the batch axis'],
    ['double', 'batch_size: 1', 0, "missing required input(s) ['x']"],
    ['floats', input(''), 8, 'the model takes [-1], so the request must give dims'],
    ['floats', input('dims: -1'), 8, 'expected an integer of 0 or more'],
    ['floats', input('dims: 9223372036854775807'), 8, 'but the body has only 8 left'],
    ['floats', input('dims: 1', 2), 8, 'which does not batch'],
    ['floats', input('dims: 100'), 400, 'raise it with --http-max-input-size'],
    ['simple_string', 'batch_size: 1 input { name: "INPUT0" }', 64, 'needs a batch_byte_size'],
    ['double', 'batch_size: 1 input { name: "\\303\\251\\n" }', 8, "input '\\303\\251\\n'"],
  ])('%s refuses `%s` with %i bytes', async (name, header, length, text) => {
    const { url } = await serve(FILES, { httpMaxInputSize: 100 });
    const reply = await inferOld(url, name, header, Buffer.alloc(length));
    expect(reply).toMatchObject({ status: 400, code: 'INVALID_ARG', message: expect.stringContaining(text) });
    expect(reply.body).toHaveLength(0);
  });

  test('a failure echoes the id, and a decoupled model is refused', async () => {
    const { url } = await serve(FILES);
    const { code, headers } = await inferOld(url, 'repeat', 'id: 5 batch_size: 1', floats());
    expect([code, headers.get('nv-inferresponse')]).toEqual(['UNSUPPORTED', 'id: 5']);
  });
});

describe('the one request path', () => {
  test("old requests batch with v2's, and are counted with them", async () => {
    const { url, grpc, post, batches } = await serve(FILES);
    const [overHttp, overGrpc] = await Promise.all([
      inferOld(url, 'held', ROW, floats(1)),
      grpcClient(grpc).call('Infer', message('held', [2])),
      post('held', rowJson(3)),
    ]);
    expect([overHttp.body.subarray(0, 4), ...overGrpc.raw_output]).toEqual([floats(1), floats(2)]);
    expect(await batches('held')).toEqual({ 3: 1 });
    expect((await statusOf(url, '/held')).model_status.held.version_status[1]).toMatchObject({
      model_execution_count: 1,
      model_inference_count: 3,
      infer_stats: { 1: { success: { count: 3 }, compute: { count: 3 }, queue: { count: 3 } } },
    });
  });

  test('a caller who leaves takes its request out of the queue', async () => {
    const { url, grpc, metricsUrl, batches } = await serve(echo('held', { dims: '1', config: batchesOf(4) }));
    const [leaving, { call, stream }] = [new AbortController(), grpcClient(grpc)];
    const [unary, { duplex }] = [call('Infer', message('held', [1])), stream('StreamInfer')];
    const left = Promise.allSettled([unary, inferOld(url, 'held', ROW, floats(1), { signal: leaving.signal })]);
    duplex.write(message('held', [1]));
    await expect.poll(pending(metricsUrl), { timeout: 20_000 }).toBe(3);
    for (const caller of [unary, duplex]) caller.cancel();
    leaving.abort();
    await left;
    await expect.poll(pending(metricsUrl), { timeout: 20_000 }).toBe(0);
    expect(await batches('held')).toEqual({});
  });

  test('flags and correlation_id make a sequence', async () => {
    const { url } = await serve(
      echo('m', {
        dims: '1',
        config: 'max_batch_size: 1 sequence_batching { max_sequence_idle_microseconds: 600000000 }',
      }),
    );
    const outcomes = [];
    for (const [id, flags] of [
      [7, 1],
      [8, 0],
      [7, 0],
      [7, 2],
      [7, 0],
    ]) {
      const { code, message } = await inferOld(url, 'm', `${ROW} correlation_id: ${id} flags: ${flags}`, floats(1));
      outcomes.push(message ?? code);
    }
    const notStarted = expect.stringContaining('must specify the START flag');
    expect(outcomes).toEqual(['SUCCESS', notStarted, 'SUCCESS', 'SUCCESS', notStarted]);
  });

  test('in lazy mode a status or an inference loads its model', async () => {
    const { url } = await serve(FILES, { modelControlMode: 'lazy' });
    expect((await statusOf(url)).model_status.floats).toEqual({ config: { name: 'floats' } });
    expect((await statusOf(url, '/floats')).model_status.floats.config.input).toMatchObject([
      { name: 'x', dims: [-1] },
    ]);
    expect((await inferOld(url, 'double', ROW, floats(1, 2))).body.subarray(0, 8)).toEqual(floats(2, 4));
  });

  const [INFER, HEALTH, STATUS] = [
    ['infer/double', 'Infer', 'StreamInfer'],
    ['health/live', 'Health'],
    ['status', 'Status'],
  ];

  test.each([
    ['inference', INFER],
    ['health', HEALTH],
    ['metadata', STATUS],
    ['model-config', STATUS],
    ['statistics', STATUS],
    ['model-repository', ['repository/index', 'modelcontrol/unload/held', 'Repository', 'ModelControl']],
    ['shared-memory', ['sharedmemorycontrol/status', 'sharedmemorycontrol/unregisterall', 'SharedMemoryControl']],
  ])('a restriction on %s covers %j and no more', async (api, expected) => {
    const restriction = [{ apis: [api], header: 'key', value: 'secret' }];
    const { url, grpc } = await serve(FILES, { httpRestrictedApi: restriction, grpcRestrictedProtocol: restriction });
    const refused = async (value: string) => {
      const { call, stream } = grpcClient(grpc, { headers: { 'triton-grpc-protocol-key': value } });
      const found = [];
      for (const [method, paths] of Object.entries({
        GET: ['health/live', 'status', 'repository/index', 'sharedmemorycontrol/status'],
        POST: ['infer/double', 'modelcontrol/unload/held', 'sharedmemorycontrol/unregisterall'],
      }))
        for (const path of paths)
          if ((await callOld(url, path, { method, headers: { key: value } })).message?.includes('restricted'))
            found.push(path);
      for (const method of ['Infer', 'Health', 'Status', 'Repository', 'ModelControl', 'SharedMemoryControl'])
        await call(method).catch(() => found.push(method));
      const { duplex, ended } = stream('StreamInfer');
      duplex.end();
      return (await ended) === 'OK' ? found : [...found, 'StreamInfer'];
    };
    expect([await refused('wrong'), await refused('secret')]).toEqual([expected, []]);
  });
});

describe('status and health', () => {
  const BROKEN = { ...model('double', scale(2)), 'broken/1/model.onnx': 'no' };

  test('the status is text, JSON or binary', async () => {
    const { url } = await serve(FILES, { id: 'one' });
    const text = String((await callOld(url, 'status/double')).body);
    expect(text).toMatch(/^id: "one"\n.*^ready_state: SERVER_READY\n$/ms);
    expect(text).toContain('model_status {\n  key: "double"\n  value {\n    config {\n      name: "double"\n');
    expect(text).toContain('    version_status {\n      key: 1\n      value {\n        ready_state: MODEL_READY\n');
    for (const [path, headers] of [['status/?format=json'], ['status', { accept: 'application/json' }]])
      expect(JSON.parse((await callOld(url, path, { headers })).body).modelStatus.double.config.maxBatchSize).toBe(4);
    expect(Object.keys((await statusOf(url)).model_status).sort()).toEqual([
      'double',
      'floats',
      'held',
      'repeat',
      'simple_string',
    ]);
  });

  test('a model that failed makes the server unready, and has its reason in the status', async () => {
    const { url, grpc } = await serve(BROKEN, { exitOnError: false });
    for (const [mode, health] of Object.entries({ live: true, ready: false })) {
      expect((await callOld(url, `health/${mode}`)).status).toBe(health ? 200 : 400);
      expect(await grpcClient(grpc).call('Health', { mode })).toMatchObject({
        request_status: { code: 'SUCCESS' },
        health,
      });
    }
    const failed = {
      ready_state: 'MODEL_UNAVAILABLE',
      ready_state_reason: { message: expect.stringContaining('ONNX') },
    };
    for (const path of ['', '/broken'])
      expect(await statusOf(url, path)).toMatchObject({
        ready_state: 'SERVER_FAILED_TO_INITIALIZE',
        model_status: { broken: { version_status: { 1: failed } } },
      });
  });

  test('the status has only the loaded models while the repository is restricted, or gone', async () => {
    const httpRestrictedApi = [{ apis: ['model-repository'], header: 'key', value: 'secret' }];
    const [restricted, gone] = [
      await serve(BROKEN, { exitOnError: false, httpRestrictedApi }),
      await serve(model('double', scale(2))),
    ];
    rmSync(gone.root, { recursive: true });
    for (const { url } of [restricted, gone])
      expect(Object.keys((await statusOf(url)).model_status)).toEqual(['double']);
  });
});

describe('other routes', () => {
  test.each([
    ['GET', 'status/absent', 400, 'NOT_FOUND', "unknown model: 'absent'"],
    ['GET', 'status/%zz', 400, 'INVALID_ARG', 'percent-encoding'],
    ['GET', 'profile?cmd=start', 400, 'NOT_FOUND', 'there is no route /api/profile'],
    ['GET', 'infer/double', 405, 'INVALID_ARG', 'Method Not Allowed'],
    ['POST', 'modelcontrol/load/double', 400, 'UNAVAILABLE', '--model-control-mode=explicit'],
    ['POST', 'sharedmemorycontrol/register/a//key/0/64', 400, 'UNSUPPORTED', '--allow-client-shm=true'],
    ['POST', 'sharedmemorycontrol/cudaregister/a/64/0', 400, 'UNSUPPORTED', '--allow-client-shm=true'],
  ])('%s %s is a %i', async (method, path, status, code, text) => {
    const { url } = await serve(FILES);
    expect(await callOld(url, path, { method })).toMatchObject({
      status,
      code,
      message: expect.stringContaining(text),
    });
  });

  test("a stranger's page cannot unload a model", async () => {
    const { url, get } = await serve(FILES, { modelControlMode: 'explicit', models: ['double'] });
    const init = { method: 'POST', headers: { origin: 'https://example.com' } };
    expect((await callOld(url, 'modelcontrol/unload/double', init)).message).toContain('--allow-origin');
    expect(await get('/v2/models/double/ready')).toMatchObject({ ready: true });
  });

  test('an app that mounts the handler keeps its own /api/', async () => {
    const { server } = await serve(FILES);
    const url = await listenWith((request, response) => server.handler(request, response, () => response.end('mine')));
    expect(String((await callOld(url, 'status')).body)).toBe('mine');
    expect((await callOld(await listenWith(server.handler), 'status')).code).toBe('SUCCESS');
  });
});

describe('gRPC', () => {
  test.each([
    ['Health', { mode: 'well' }, 'INVALID_ARG', "'mode' takes live or ready"],
    ['Status', { model_name: 'absent' }, 'NOT_FOUND', "unknown model: 'absent'"],
    ['ModelControl', { type: 7 }, 'INVALID_ARG', "'type' takes LOAD or UNLOAD"],
    ['SharedMemoryControl', { unregister: {} }, 'INVALID_ARG', "'unregister' with a name"],
    ['SharedMemoryControl', { register: { name: 'a' } }, 'INVALID_ARG', "needs 'system_shared_memory'"],
    ['Infer', { model_name: 'double', model_version: -1 }, 'INVALID_ARG', 'set batch_size'],
    ['Infer', { ...message('double', [1, 2]), raw_input: [] }, 'INVALID_ARG', 'no entry left'],
    ['Infer', { ...message('double', []), raw_input: [floats(1, 2), floats(3)] }, 'INVALID_ARG', '1 more entries'],
    ['Infer', message('double', [1]), 'INVALID_ARG', 'Expected 8, got 4'],
  ])('%s reports a bad request in its response (%#)', async (method, request, code, text) => {
    const { grpc } = await serve(FILES, { id: 'one' });
    const { request_status } = await grpcClient(grpc).call(method, request);
    expect(request_status).toMatchObject({ code, msg: expect.stringContaining(text), server_id: 'one' });
  });

  test('a stream batches its requests, answers in order, and outlives a bad one', async () => {
    const { grpc, batches } = await serve(FILES);
    const { duplex, replies, ended } = grpcClient(grpc).stream('StreamInfer');
    for (const [id, name] of ['held', 'absent', 'held', 'held'].entries()) duplex.write(message(name, [id], { id }));
    duplex.end();
    expect(await ended).toBe('OK');
    expect(replies.map((reply) => [reply.meta_data.id, reply.request_status.code, ...reply.raw_output])).toEqual([
      [0, 'SUCCESS', floats(0)],
      [1, 'NOT_FOUND'],
      [2, 'SUCCESS', floats(2)],
      [3, 'SUCCESS', floats(3)],
    ]);
    expect(await batches('held')).toEqual({ 3: 1 });
  });

  test('a message over the limit is refused', async () => {
    const { grpc } = await serve(FILES, {}, { grpc: { maxInputSize: 100 } });
    await expect(grpcClient(grpc).call('Infer', message('double', Array(100).fill(0)))).rejects.toMatchObject({
      code: 'RESOURCE_EXHAUSTED',
      message: expect.stringContaining('--grpc-max-input-size'),
    });
  });
});

describe("trtserver's flags", () => {
  const parse = (line: string) => parseServeCommand(line.split(' '));

  test("KFServing's command line is accepted", () => {
    const { server, listen, notices } = parse(
      'trtserver --model-store=/mnt/models --allow-poll-model-repository=false --allow-grpc=true --allow-http=true --grpc-port=9000 --http-port=8080',
    );
    expect([server, notices]).toEqual([{ modelRepository: ['/mnt/models'] }, []]);
    expect(listen).toMatchObject({ httpPort: 8080, grpcPort: 9000 });
  });

  test.each([
    ['--allow-poll-model-repository=true', 'poll'],
    ['--allow-poll-model-repository=true --allow-poll-model-repository=false', 'none'],
    ['--allow-model-control=true --allow-poll-model-repository=false --load-model=m', 'explicit'],
  ])('%s is the mode %s', (line, mode) => {
    expect(parse(line).server.modelControlMode).toBe(mode);
  });

  test("TensorFlow's become its backend config, the rest get a notice, and none takes a prefix", () => {
    const { server, notices } = parse('--tf-gpu-memory-fraction=0.5 --allow-profiling=true --allow-m=false');
    expect(server.backendConfig).toEqual({ tensorflow: { 'gpu-memory-fraction': '0.5' } });
    expect(notices).toEqual(['these flags have no effect in this release: --allow-profiling']);
  });
});
