import { statSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { beforeAll, describe, expect, test } from 'vitest';
import { answers, frameworkPaths, lastingFolder, repositoryWith } from '../support/frameworks.js';
import { onnx, scale } from '../support/onnx.js';
import { launch, NEREID } from '../support/process.js';
import { generate } from '../support/python.js';
import { batchesOf, diagnose, memoryLog, model, parameter, serve } from '../support/repository.js';

const saved = lastingFolder();
const runtimePaths = frameworkPaths();
const FROM_ONNX = 'backend: "openvino" default_model_filename: "model.onnx"\n';

beforeAll(async () => {
  await generate('runtimes/openvino_models.py', [saved], { folder: saved, environment: runtimePaths.openvino });
});

const serveIr = (name: string, config?: string, options = {}) =>
  serve(repositoryWith(join(saved, name), config), { runtimePaths, ...options });
const diagnoseIr = (name: string, config?: string, more = {}) =>
  diagnose({}, { runtimePaths, modelRepository: repositoryWith(join(saved, name), config, more) });
const x = (...rows: number[][]) => ({ x: { data: rows.flat(), shape: [rows.length, rows[0].length] } });

describe('shapes', () => {
  test('dynamic ones need no config, and take any size', async () => {
    const { server, get } = await serveIr('dynamic');
    expect(await get('/v2/models/m/config')).toMatchObject({ max_batch_size: 4, input: [{ dims: [-1] }] });
    expect(await answers(server, x([1, 2, 3]))).toEqual({ y: [2, 4, 6] });
    expect(await answers(server, x([4], [5]))).toEqual({ y: [8, 10] });
    expect(await answers(server, x([]))).toEqual({ y: [] });
  });

  test.each([
    ['static', 0],
    ['marked', 4],
    ['rigid', 0],
  ])('with no config, the %s model has a max_batch_size of %d', async (name, max_batch_size) => {
    expect(await (await serveIr(name)).get('/v2/models/m/config')).toMatchObject({ max_batch_size });
  });

  test('a model saved for one row batches if its config says so', async () => {
    const { server, batches } = await serveIr('static', batchesOf(3));
    const replies = await Promise.all([answers(server, x([1, 2])), answers(server, x([3, 4], [5, 6]))]);
    expect(replies).toEqual([{ y: [21] }, { y: [43, 65] }]);
    expect(await batches('m')).toEqual({ 3: 1 });
  });

  test('one with its batch size built in says so, and takes either remedy', async () => {
    expect(await diagnoseIr('rigid', 'max_batch_size: 2')).toMatchObject([{ code: 'cannot-batch' }]);
    for (const remedy of [parameter('ENABLE_BATCH_PADDING', 'YES'), parameter('nereid.fixed_batch', 'true')]) {
      const { server } = await serveIr('rigid', `max_batch_size: 2 ${remedy}`);
      expect(await answers(server, x([1, 2]))).toEqual({ y: [2, 4] });
    }
  });

  test("RESHAPE_IO_LAYERS gives it the config's dims", async () => {
    const config = 'max_batch_size: 1 input { name: "x" data_type: TYPE_FP32 dims: 3 }';
    expect(await diagnoseIr('resizable', config)).toMatchObject([{ code: 'shape-mismatch' }]);
    const { server } = await serveIr('resizable', config + parameter('RESHAPE_IO_LAYERS', 'YES'));
    expect(await answers(server, x([1, 2, 3]))).toEqual({ y: [2, 4, 6] });
  });

  test('an output sized by the data keeps callers apart', async () => {
    expect(await diagnoseIr('sized')).toMatchObject([
      { code: 'unbatchable', message: expect.stringContaining('through NonZero') },
    ]);
  });

  test('data that the graph cannot take fails that request, and not its batch', async () => {
    // It reshapes to its columns' maxima, in which 0 keeps an axis as it is.
    const { server } = await serveIr('picky', batchesOf(3) + parameter('nereid.batching', 'on'));
    const rows = [
      [0, 2],
      [0, 7],
      [0, 0],
    ];
    expect(await Promise.allSettled(rows.map((row) => answers(server, x(row))))).toMatchObject([
      { value: { y: [0, 2] } },
      { reason: { message: expect.stringMatching(/OpenVINO: .*Reshape/) } },
      { value: { y: [0, 0] } },
    ]);
  });

  test('an answer is not changed by later ones, and has nothing of a longer one before it', async () => {
    const { server } = await serveIr('dynamic', `instance_group { count: 1 } max_batch_size: 1`);
    const rows = [Array(64).fill(1), [2], Array(64).fill(3), [], [4, 5]];
    expect(await Promise.all(rows.map((row) => answers(server, x(row))))).toEqual(
      rows.map((row) => ({ y: row.map((value) => 2 * value) })),
    );
  });

  test('a run that fails partway does not fail the runs after it, or beside it', async () => {
    const { server } = await serveIr('positions', 'instance_group { count: 2 kind: KIND_CPU }');
    const fitting = async () => expect(await answers(server, x([1, 1]))).toEqual({ y: [10.5, 20.5] });
    const tooLong = () => expect(answers(server, x([1, 1, 1, 1, 1, 1]))).rejects.toThrow();
    for (const send of [fitting, fitting, tooLong, fitting, fitting]) await send();
    for (let round = 0; round < 10; round++) await Promise.all([tooLong(), fitting(), fitting(), tooLong(), fitting()]);
  });

  test('a shape that the graph cannot take fails that request alone', async () => {
    const { server } = await serveIr('reshaping', 'max_batch_size: 0');
    await expect(answers(server, { x: { data: [1, 2, 3], shape: [3] } })).rejects.toThrow(/OpenVINO: .*Reshape/);
    expect(await answers(server, { x: { data: [1, 2], shape: [2] } })).toEqual({ y: [1, 2] });
  });
});

describe('names and types', () => {
  test('a tensor goes by any of its names, or by its position if it has none', async () => {
    expect(await answers((await serveIr('aliased')).server, x([1, 2]))).toEqual({ '/Mul_output_0': [2, 4] });
    const { server } = await serveIr('aliased', 'output { name: "y" }');
    expect(await answers(server, x([1, 2]))).toEqual({ y: [2, 4] });
    expect(await answers((await serveIr('nameless')).server, x([1, 2]))).toEqual({ OUTPUT__0: [2, 4] });
  });

  test("the config's types are converted to and from the model's", async () => {
    const config = 'input { name: "x" data_type: TYPE_UINT8 } output { name: "y" data_type: TYPE_INT32 }';
    const { outputs } = await (await serveIr('static', config)).server.infer('m', { inputs: x([200, 100]) });
    expect(outputs.y.data).toEqual(Int32Array.of(1200));
  });

  test.each([
    'BOOL',
    'UINT8',
    'INT8',
    'UINT16',
    'INT16',
    'UINT32',
    'INT32',
    'UINT64',
    'INT64',
    'FP16',
    'BF16',
    'FP32',
    'FP64',
  ] as const)('%s passes through ONNX', async (type) => {
    const file = onnx({ inputs: { x: [type, [2]] }, outputs: { y: [type, [2]] }, nodes: [['y', 'Identity', ['x']]] });
    const { post } = await serve(model('m', file, FROM_ONNX), { runtimePaths });
    const data = type === 'BOOL' ? [true, false] : [1, 100];
    const reply = await post('m', { inputs: [{ name: 'x', datatype: type, shape: [2], data }] });
    expect(await reply.json()).toMatchObject({ outputs: [{ datatype: type, data }] });
  });
});

test("a model's variables carry nothing to the next caller, and last through a sequence", async () => {
  const { server } = await serveIr('summing');
  for (const values of [
    [31337, 4242],
    [1, 2],
  ])
    expect(await answers(server, x(values))).toEqual({ y: values });

  const stateful = (await serveIr('summing', 'sequence_batching { max_sequence_idle_microseconds: 600000000 }')).server;
  await stateful.infer('m', { inputs: x([1, 2]), sequence: { id: 1, start: true } });
  const { outputs } = await stateful.infer('m', { inputs: x([10, 20]), sequence: { id: 1 } });
  expect([...outputs.y.data]).toEqual([11, 22]);
});

test('an integer that the CPU would clamp is refused', async () => {
  const file = onnx({ inputs: { x: ['INT64', [1]] }, outputs: { y: ['INT64', [1]] }, nodes: [['y', 'Neg', ['x']]] });
  const { server } = await serve(model('m', file, FROM_ONNX), { runtimePaths });
  const send = (value: bigint) => server.infer('m', { inputs: { x: { data: BigInt64Array.of(value), shape: [1] } } });
  await expect(send(2n ** 31n)).rejects.toThrow('beyond the 32 signed bits');
  expect([...(await send(2n ** 31n - 1n)).outputs.y.data]).toEqual([1n - 2n ** 31n]);
});

describe('hints', () => {
  test.each([
    ['', /PERFORMANCE_HINT=LATENCY, NUM_STREAMS=1, .*INFERENCE_PRECISION_HINT=(f32|dynamic)/],
    [parameter('PERFORMANCE_HINT', 'throughput'), /PERFORMANCE_HINT=THROUGHPUT, NUM_STREAMS=1,/],
    [parameter('INFERENCE_NUM_THREADS', 1) + parameter('NUM_STREAMS', 'AUTO'), /INFERENCE_NUM_THREADS=1,/],
    [`instance_group { count: 2 } ${parameter('INFERENCE_NUM_THREADS', 2)}`, /NUM_STREAMS=2,/],
    [parameter('HINT_BF16', 'YES') + parameter('SKIP_OV_DYNAMIC_BATCHSIZE', 'YES'), /compiled for CPU/],
    [parameter('TARGET_DEVICE', 'auto:cpu'), /compiled for AUTO:CPU/],
  ])('%# reach the compiled model', async (config, line) => {
    const { logger, log } = memoryLog();
    const { server } = await serveIr('dynamic', config, { logger });
    expect(log()).toMatch(line);
    expect(log()).not.toContain('means nothing');
    expect(await Promise.all([1, 2, 3].map((n) => answers(server, x([n]))))).toEqual([
      { y: [2] },
      { y: [4] },
      { y: [6] },
    ]);
  });

  test('precision is not lowered unasked', async () => {
    const values = Array.from({ length: 256 }, (_, index) => 1 + index / 2 ** 16);
    expect(await answers((await serveIr('wide')).server, x(values))).toEqual({ y: values });
  });
});

test('a model that serves has no hold on its weights file, which may be overwritten', async () => {
  const { server, root } = await serveIr('table');
  writeFileSync(join(root, 'm/1/model.bin'), Buffer.alloc(statSync(join(root, 'm/1/model.bin')).size));
  expect(await answers(server, { x: { data: [40_000], shape: [1] } })).toEqual({ y: [40_000] });
});

test('ONNX is served too, and batches', async () => {
  const { server, batches } = await serve(model('m', scale(3), FROM_ONNX + batchesOf(2)), { runtimePaths });
  const replies = await Promise.all([answers(server, x([1, 2])), answers(server, x([3, 4]))]);
  expect(replies).toEqual([{ y: [3, 6] }, { y: [9, 12] }]);
  expect(await batches('m')).toEqual({ 2: 1 });
});

describe('what is wrong is named', () => {
  test.each([
    [parameter('PERFORMANCE_HINT', 'fast'), {}, 'takes LATENCY or THROUGHPUT or CUMULATIVE_THROUGHPUT', null],
    [parameter('TARGET_DEVICE', 'TPU'), {}, '"TPU"', expect.stringContaining('TARGET_DEVICE')],
    [parameter('CPU_EXTENSION_PATH', 'absent.so'), {}, 'm/absent.so', null],
    [
      '',
      { 'm/1/model.bin': 'x' },
      'model.bin, which is cut off: it has 1 of 8 bytes',
      'copy them along with the model',
    ],
    ['', { 'm/1/model.xml': '<net name="m"><a></net>' }, 'its graph is damaged', expect.stringContaining('again')],
  ])('%#', async (config, files, words, fix) => {
    expect(await diagnoseIr('static', config, files)).toMatchObject([{ message: expect.stringContaining(words), fix }]);
  });

  test('an operator that it lacks', async () => {
    const file = onnx({ inputs: { x: ['FP32', [1]] }, outputs: { y: ['FP32', [1]] }, nodes: [['y', 'Mine', ['x']]] });
    expect(await diagnose(model('m', file, FROM_ONNX), { runtimePaths })).toMatchObject([
      { message: expect.stringContaining('Mine'), fix: expect.stringContaining('CPU_EXTENSION_PATH') },
    ]);
  });
});

test.each(['dynamic', 'aliased', 'nameless', 'sized'])('`nereid inspect` reads %s as OpenVINO does', async (name) => {
  const { inputs, outputs } = await (await serveIr(name)).get('/v2/models/m');
  const { stdout } = await launch([...NEREID, 'inspect', join(saved, name, 'model.xml'), '--json']).ended;
  expect(JSON.parse(stdout)).toMatchObject({ kind: 'openvino_ir', inputs, outputs, problems: [] });
});

test('a run is stopped at the time limit, and its instance serves on', async () => {
  const square: [string, string[]] = ['FP32', ['n', 'n']];
  const nodes = Array.from({ length: 400 }, (_, at) => [`v${at + 1}`, 'MatMul', [at ? `v${at}` : 'x', 'x']]);
  const powers = onnx({ inputs: { x: square }, outputs: { v400: square }, nodes });
  const config = `${FROM_ONNX} max_batch_size: 0 instance_group { count: 1 } ${parameter('nereid.hang_timeout_seconds', 3)}`;
  const { server } = await serve(model('m', powers, config), { runtimePaths });
  const large = { data: new Float32Array(1800 ** 2), shape: [1800, 1800] };
  await expect(server.infer('m', { inputs: { x: large } })).rejects.toThrow('a run was stopped as hung');
  expect(await answers(server, x([1]))).toEqual({ v400: [1] });
});
