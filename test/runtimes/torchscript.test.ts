import { mkdtempSync, readFileSync, rmSync } from 'node:fs';
import { createRequire } from 'node:module';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { beforeAll, describe, expect, test } from 'vitest';
import { findAt } from '../../ts/backends/discovery/locate.js';
import { buildTorchBridge, pytorch } from '../../ts/backends/torch/runtime.js';
import { scale } from '../support/onnx.js';
import { launch, NEREID, startCommand } from '../support/process.js';
import { generate, largestDifference } from '../support/python.js';
import { PATIENTLY } from '../support/python-models.js';
import { batchesOf, diagnose, folder, memoryLog, model, parameter, row, serve } from '../support/repository.js';
import { ISOLATED, workersOf } from '../support/workers.js';

let saved: string;
let mnist: { images: number[][]; scores: number[][] };

beforeAll(async () => {
  saved = mkdtempSync(join(tmpdir(), 'nereid-test-'));
  mnist = JSON.parse(await generate('runtimes/torchscript.py', [saved], { folder: saved }));
  return () => rmSync(saved, { recursive: true });
});

const file = (module: string) => readFileSync(join(saved, `${module}.pt`));

function torch(module: string, inputs: string[], outputs: string[], { type = 'FP32', dims = '-1', config = '' } = {}) {
  const tensors = (names: string[]) =>
    names.map((name) => `{ name: "${name}" data_type: TYPE_${type} dims: [${dims}] }`);
  return {
    'm/1/model.pt': file(module),
    'm/config.pbtxt': `input [${tensors(inputs)}] output [${tensors(outputs)}] ${config}`,
  };
}

/** Sends one number as each input, and gives each output's values. */
async function call(server, values: Record<string, number>) {
  const inputs = Object.fromEntries(
    Object.entries(values).map(([name, value]) => [name, { data: [value], shape: [1] }]),
  );
  const { outputs } = await server.infer('m', { inputs });
  return Object.fromEntries(Object.entries(outputs).map(([name, { data }]) => [name, [...data]]));
}

test('a model whose rows mix a little runs each request alone', async () => {
  const { server, batches } = await serve(torch('Leaning', ['x'], ['y'], { dims: '2', config: 'max_batch_size: 8' }));
  const rows = Array.from({ length: 64 }, (_, index) => [index, -100 * index || 0]);
  const answers = await Promise.all(rows.map((values) => server.infer('m', row(...values))));
  expect(answers.map(({ outputs }) => [...outputs.y.data])).toEqual(rows);
  expect(await batches('m')).toEqual({ 1: 64 });
});

test.each([
  ['Rescaled', "takes the max over a tensor's first axis"],
  ['Decay', "reads a number out of its callers' values"],
])('%s is in doubt, so it runs alone unless asked, and is never probed', async (module, cause) => {
  const rows = Array.from({ length: 16 }, (_, index) => [index / 16, index]);
  for (const config of ['max_batch_size: 8', batchesOf(8)]) {
    const { server, batches } = await serve(torch(module, ['x'], ['y'], { dims: '2', config }));
    const answers = await Promise.all(rows.map((values) => server.infer('m', row(...values))));
    expect(answers.map(({ outputs }) => [...outputs.y.data])).toEqual(rows);
    const isAsked = config.includes('dynamic_batching');
    expect(await batches('m')).toEqual(isAsked ? { 8: 2 } : { 1: 16 });
    expect(server.models[0].diagnostics).toMatchObject(isAsked ? [] : [{ message: expect.stringContaining(cause) }]);
  }
});

describe('a team that leaves Django', () => {
  const MNIST_CNN = `
    name: "mnist_cnn"
    platform: "pytorch_libtorch"
    max_batch_size: 100
    input [ { name: "input__0", data_type: TYPE_FP32, dims: [ 1, 28, 28 ] } ]
    output [ { name: "output__0", data_type: TYPE_FP32, dims: [ 10 ] } ]`;

  test("mnist_cnn gives torch's answers, to one caller or a hundred, beside an ONNX model", async () => {
    const files = {
      'mnist_cnn/1/model.pt': file('Mnist'),
      'mnist_cnn/config.pbtxt': MNIST_CNN,
      ...model('double', scale(2)),
    };
    const { post, stats, child, ended } = await startCommand([...NEREID, `--model-repository=${folder(files)}`]);
    const classify = async (data: number[][]) => {
      const inputs = [{ name: 'input__0', datatype: 'FP32', shape: [data.length, 1, 28, 28], data: data.flat() }];
      return (await (await post('mnist_cnn', { inputs })).json()).outputs[0].data;
    };
    expect(largestDifference(mnist.scores[0], mnist.scores[1])).toBeGreaterThan(0.01);
    const together = await classify(mnist.images);
    const apart = await Promise.all(mnist.images.map((image) => classify([image])));
    expect(largestDifference(together, mnist.scores.flat())).toBeLessThan(1e-5);
    expect(largestDifference(apart.flat(), mnist.scores.flat())).toBeLessThan(1e-5);
    const { inference_count, execution_count } = await stats('mnist_cnn');
    expect(inference_count).toBe(200);
    expect(execution_count).toBeLessThan(101);

    const doubled = await post('double', { inputs: [{ name: 'x', datatype: 'FP32', shape: [1, 2], data: [1, 2] }] });
    expect((await doubled.json()).outputs[0].data).toEqual([2, 4]);
    child.kill('SIGTERM');
    expect((await ended).code).toBe(0);
  });

  test('a model traced at one batch size takes any', async () => {
    const config = `max_batch_size: 8 ${parameter('nereid.fixed_batch', 2)}`;
    const { server } = await serve(torch('Fixed', ['x'], ['y'], { dims: '3', config }));
    const { outputs } = await server.infer('m', {
      inputs: { x: { data: [1, 2, 3, 4, 5, 6, 7, 8, 9], shape: [3, 3] } },
    });
    expect([...outputs.y.data]).toEqual([3, 2, 1, 6, 5, 4, 9, 8, 7]);
  });
});

test('an isolated model answers from a worker, and from the next', async () => {
  const { logger, log } = memoryLog();
  const { server } = await serve(torch('Difference', ['left', 'right'], ['a', 'b'], { config: ISOLATED }), { logger });
  expect(await call(server, { left: 5, right: 2 })).toEqual({ a: [3], b: [7] });
  process.kill(workersOf()[0], 'SIGKILL');
  await expect.poll(log, PATIENTLY).toContain('has restarted');
  expect(await call(server, { left: 5, right: 1 })).toEqual({ a: [4], b: [6] });
});

describe('naming', () => {
  test.each([
    ['numbers', 'Difference', ['INPUT__1', 'INPUT__0'], ['OUTPUT__1', 'OUTPUT__0'], [7, 3]],
    ['argument names', 'Difference', ['right', 'left'], ['first', 'second'], [3, 7]],
    ["the config's order", 'Difference', ['p', 'q'], ['first', 'second'], [-3, 7]],
    ['dictionary keys', 'Dictionary', ['b', 'a'], ['difference', 'sum'], [3, 7]],
    ["a named tuple's fields", 'Bounds', ['margin', 'x'], ['high', 'low'], [7, 3]],
  ])('by %s', async (_, module, inputs, outputs, expected) => {
    const { server } = await serve(torch(module, inputs, outputs));
    const answer = await call(server, { [inputs[0]]: 2, [inputs[1]]: 5 });
    expect(answer).toEqual({ [outputs[0]]: [expected[0]], [outputs[1]]: [expected[1]] });
  });

  test('an argument with a default may be an optional input', async () => {
    const config = 'input { name: "margin" data_type: TYPE_FP32 dims: -1 optional: true }';
    const { server } = await serve(torch('Bounds', ['x'], ['high'], { config }));
    expect([await call(server, { x: 5 }), await call(server, { x: 5, margin: 3 })]).toEqual([
      { high: [6] },
      { high: [8] },
    ]);
  });

  test('a missing input is named at load', async () => {
    const [{ message }] = await diagnose(torch('Difference', ['INPUT__0'], ['y']));
    expect(message).toContain("argument 'right' has no input; add one named 'right' or 'INPUT__1'");
  });
});

describe('values', () => {
  test.each([
    'BOOL',
    'UINT8',
    'UINT16',
    'UINT32',
    'UINT64',
    'INT8',
    'INT16',
    'INT32',
    'INT64',
    'FP16',
    'BF16',
    'FP32',
    'FP64',
  ])('%s passes through', async (type) => {
    const { post } = await serve(torch('Same', ['x'], ['y'], { type }));
    const data = type === 'BOOL' ? [true, false] : [3, 100];
    const reply = await (await post('m', { inputs: [{ name: 'x', datatype: type, shape: [2], data }] })).json();
    expect(reply.outputs).toEqual([{ name: 'y', datatype: type, shape: [2], data }]);
  });

  test.each([
    ['dims: [1] reshape { shape: [] }', 'as Triton needs them'],
    ['dims: [1]', 'with no reshape'],
  ])('strings batch with %s, %s', async (shape) => {
    const tensor = (name: string) => `{ name: "${name}" data_type: TYPE_STRING ${shape} }`;
    const config = `input ${tensor('INPUT__0')} output ${tensor('OUTPUT__0')} ${batchesOf(3)}`;
    const { server, batches } = await serve({ 'm/1/model.pt': file('Shout'), 'm/config.pbtxt': config });
    const shout = async (...data: string[]) =>
      (await server.infer('m', { inputs: { INPUT__0: { data, shape: [data.length, 1] } } })).outputs.OUTPUT__0;
    expect(await Promise.all([shout('é', ''), shout('a\0b')])).toEqual([
      { datatype: 'BYTES', shape: [2, 1], data: ['é!', '!'] },
      { datatype: 'BYTES', shape: [1, 1], data: ['a\0b!'] },
    ]);
    expect(await batches('m')).toEqual({ 3: 1 });
  });

  test('a strided output is row-major, and an empty one is empty', async () => {
    const { server } = await serve(torch('Transposed', ['x'], ['y'], { dims: '-1, -1, -1' }));
    const transpose = async (data: number[], shape: number[]) =>
      (await server.infer('m', { inputs: { x: { data, shape } } })).outputs.y;
    expect(await transpose([1, 2, 3, 4, 5, 6], [1, 2, 3])).toMatchObject({
      shape: [1, 3, 2],
      data: Float32Array.of(1, 4, 2, 5, 3, 6),
    });
    expect((await transpose([], [1, 0, 3])).shape).toEqual([1, 3, 0]);
  });
});

describe('a batch', () => {
  test('fails only the request that raised, and the others see their inputs unchanged', async () => {
    const { server } = await serve(torch('Positive', ['x'], ['y'], { config: batchesOf(3) }));
    const [first, refused, third] = await Promise.allSettled([1, -1, 3].map((value) => server.infer('m', row(value))));
    expect([first.value.outputs.y.data[0], third.value.outputs.y.data[0]]).toEqual([2, 6]);
    expect(refused.reason.message.split('\n')[0]).toMatch(/PyTorch execute failure: .*x must be positive/);
  });

  test("does not pass a recurrent model's layers off as callers", async () => {
    const { server } = await serve(torch('Recurrent', ['x'], ['y'], { config: batchesOf(2) }));
    const answers = await Promise.all([row(1, 2), row(3, 4)].map((request) => server.infer('m', request)));
    expect(answers.map(({ outputs }) => outputs.y.shape)).toEqual([
      [2, 1, 2],
      [2, 1, 2],
    ]);
  });

  test('is not divided if the model pools its rows', async () => {
    const { server } = await serve(torch('Total', ['x'], ['y'], { config: batchesOf(2) }));
    const answers = await Promise.all([1, 10].map((value) => server.infer('m', row(value))));
    expect(answers.map(({ outputs }) => [...outputs.y.data])).toEqual([[1], [10]]);
  });
});

describe('a model whose size depends on the data', () => {
  test.each(['Detector', 'TracedDetector'])('%s runs alone, though its rows would add up', async (module) => {
    const { server } = await serve(torch(module, ['x'], ['y'], { config: batchesOf(2) }));
    const answers = await Promise.all([row(111, 222), row(0, 0)].map((request) => server.infer('m', request)));
    expect(answers.map(({ outputs }) => [...outputs.y.data])).toEqual([[111, 222], []]);
  });

  test.each([
    ['Cast', 'FP32', ['unbatchable']],
    ['Where', 'FP32', ['unbatchable']],
    ['Masked', 'BOOL', ['unbatchable']],
    ['Masked', 'INT64', []],
    ['Picker', 'FP32', []],
  ])('is told apart at load: %s of %s', async (module, type, codes) => {
    const diagnostics = await diagnose(torch(module, ['x'], ['y'], { type, config: 'max_batch_size: 2' }));
    expect(diagnostics.map(({ code }) => code)).toEqual(codes);
  });
});

test('a lone row that is squeezed does not end batching', async () => {
  const config = 'max_batch_size: 8';
  const warnings: string[] = [];
  const logger = { debug() {}, info() {}, error() {}, warn: (text: string) => warnings.push(text) };
  const { server } = await serve(torch('Squeezed', ['x'], ['y'], { config }), { logger });
  expect((await server.infer('m', row(1, 2))).outputs.y.shape).toEqual([2]);
  expect(warnings).toEqual([]);
});

test.runIf(process.platform === 'linux')("NVRTC's builtins are loaded, as fused GPU kernels need", async () => {
  await serve(torch('Same', ['x'], ['y']));
  expect(readFileSync('/proc/self/maps', 'utf8')).toContain('libnvrtc-builtins.so');
});

describe('for CUDA graphs', () => {
  test("the bridge is built with CUDA's headers", async () => {
    const installation = await findAt(pytorch, process.env.VIRTUAL_ENV);
    expect(createRequire(import.meta.url)(await buildTorchBridge(installation, console)).hasGraphs).toBe(true);
  });

  test.each([
    ['Counter', true],
    ['Positive', false],
    ['Mnist', false],
  ])('state is seen in %s: %s', async (module, hasState) => {
    const lines: string[] = [];
    await serve(torch(module, ['x'], ['y']), {
      logger: { debug: (line) => lines.push(line), info() {}, warn() {}, error() {} },
    });
    expect(/write to GetAttr|SetAttr/.test(lines.find((line) => line.includes('the model uses')))).toBe(hasState);
  });
});

describe('parameters', () => {
  test.each([
    ['', 1],
    [
      parameter('INFERENCE_MODE', 'false') +
        parameter('DISABLE_OPTIMIZED_EXECUTION', 'true') +
        parameter('INTRA_OP_THREAD_COUNT', 1),
      0,
    ],
  ])('a model runs in eval mode, without gradients: %s', async (parameters, inferenceMode) => {
    const config = `output { name: "mode" data_type: TYPE_BOOL dims: 3 } ${parameters}`;
    const { server } = await serve(torch('Mode', ['x'], [], { config }));
    expect(server.models[0].diagnostics).toEqual([]);
    expect(await call(server, { x: 1 })).toEqual({ mode: [0, 0, inferenceMode] });
  });

  test.each([
    ['true', 1],
    ['false', 2],
  ])('ENABLE_WEIGHT_SHARING %s gives two instances %d copies', async (shared, copies) => {
    const config = `instance_group { count: 2 } ${parameter('ENABLE_WEIGHT_SHARING', shared)}`;
    const { server } = await serve(torch('Counter', ['x'], ['y'], { config }));
    // Idle instances take turns, and each copy counts its own calls from 1.
    const counts: number[] = [];
    for (let turn = 0; turn < 200; turn++) counts.push(...(await call(server, { x: 1 })).y);
    expect(counts.filter((count) => count === 1)).toHaveLength(copies);
  });
});

describe('a file that PyTorch cannot serve', () => {
  test.each([
    [() => file('Checkpoint'), 'export it'],
    [() => file('Mnist').subarray(0, 5000), 'download it again'],
    [() => 'version https://git-lfs.github.com/spec/v1\n', 'git lfs pull'],
    [() => '', 'again'],
    [() => file('TorchTensorRt'), 'pip install torch-tensorrt'],
  ])('gets a fix: %#', async (content, fix) => {
    const diagnostics = await diagnose({ ...torch('Same', ['x'], ['y']), 'm/1/model.pt': content() });
    expect(diagnostics).toMatchObject([{ file: 'm/1/model.pt', fix: expect.stringContaining(fix) }]);
  });
});

test('`init` needs the tensors named, tries them, and writes an entry that serves', async () => {
  const root = folder({ 'digits.pt': file('Mnist') });
  const init = (...flags: string[]) => launch([...NEREID, 'init', 'digits.pt', ...flags], { cwd: root }).ended;
  const output = '--output=output__0:FP32:10';
  expect((await init()).output).toContain('--input=INPUT__0:FP32');
  expect((await init('--input=input__0:FP32:3,28,28', output)).output).toContain('nothing was written');
  expect(await init('--input=input__0:FP32:1,28,28', output)).toMatchObject({ code: 0 });
  const { server } = await serve(join(root, 'model_repository'));
  const { outputs } = await server.infer('digits', {
    inputs: { input__0: { data: mnist.images[0], shape: [1, 1, 28, 28] } },
  });
  expect(largestDifference(outputs.output__0.data, mnist.scores[0])).toBeLessThan(1e-4);
});
