import { readFileSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import { gzipSync } from 'node:zlib';
import { beforeAll, describe, expect, test } from 'vitest';
import { applyFix } from '../support/fixes.js';
import { answers, frameworkPaths, lastingFolder, repositoryWith } from '../support/frameworks.js';
import { launch, NEREID, script, succeed } from '../support/process.js';
import { generate, largestDifference } from '../support/python.js';
import { batchesOf, diagnose, folder, parameter, serve } from '../support/repository.js';
import { useSimulatedGpu } from '../support/simulated-gpu.js';

const saved = lastingFolder();
const runtimePaths = frameworkPaths();
const simulated = useSimulatedGpu();
let kerasAnswer: number[];

beforeAll(async () => {
  const printed = await generate('runtimes/tensorflow_models.py', [saved], {
    folder: saved,
    environment: runtimePaths.tensorflow,
  });
  kerasAnswer = JSON.parse(printed.split('\n').at(-1));
});

const repository = (name: string, config?: string, more = {}) => repositoryWith(join(saved, name), config, more);
const serveModel = (...args: Parameters<typeof repository>) => serve(repository(...args), { runtimePaths });
const diagnoseAt = (modelRepository: string) => diagnose({}, { runtimePaths, modelRepository });
const row = (...data: number[]) => ({ data, shape: [1, data.length] });
const strings = (...data: (string | Uint8Array)[]) => ({ x: { data, shape: [data.length, 1] } });
const inspect = async (path: string) =>
  JSON.parse((await launch([...NEREID, 'inspect', join(saved, path), '--json']).ended).stdout);

describe('a SavedModel', () => {
  test('needs no config, takes any length, and batches', async () => {
    const { server, get } = await serveModel('signatures');
    expect(await get('/v2/models/m/config')).toMatchObject({
      platform: 'tensorflow_savedmodel',
      max_batch_size: 4,
      input: [{ name: 'x', data_type: 'TYPE_FP32', dims: [-1] }],
      instance_group: [{ kind: 'KIND_CPU', count: 2 }],
    });
    expect(await answers(server, { x: row(1, 2, 3) })).toEqual({ y: [2, 4, 6] });
    expect(await answers(server, { x: row() })).toEqual({ y: [] });

    const batching = await serveModel('signatures', batchesOf(2));
    expect(await Promise.all([1, 2].map((n) => answers(batching.server, { x: row(n) })))).toEqual([
      { y: [2] },
      { y: [4] },
    ]);
    expect(await batching.batches('m')).toEqual({ 2: 1 });
  });

  test('serves the signature that is named, or its only one', async () => {
    const { server } = await serveModel('signatures', parameter('TF_SIGNATURE_DEF', 'both'));
    const inputs = { a: row(5), b: row(3) };
    expect(await answers(server, inputs)).toEqual({ sum: [8], difference: [2] });
    expect((await server.infer('m', { inputs, outputs: ['sum'] })).outputs).toEqual({
      sum: { datatype: 'FP32', shape: [1, 1], data: Float32Array.of(8) },
    });
    expect(await answers((await serveModel('one_signature')).server, { x: row(4) })).toEqual({ y: [8] });
  });

  test.each([
    ['', 112n],
    [parameter('TF_GRAPH_TAG', 'gpu, serve'), 122n],
    [parameter('TF_GRAPH_TAG', 'gpu'), 122n],
    [parameter('TF_GRAPH_TAG', 'eval'), 132n],
  ])('%#: from TensorFlow 1 serves the graph with those tags, with its variables and assets', async (config, y) => {
    expect(await answers((await serveModel('tags', config)).server, strings('two'))).toEqual({ y: [y] });
  });

  test('takes and gives strings of any length and bytes, in batches', async () => {
    const { server } = await serveModel('text', batchesOf(4));
    const [long, binary] = ['é'.repeat(5000), Buffer.from([0, 255, 0])];
    const [first, second] = await Promise.all([
      answers(server, strings('one', '', long)),
      server.infer('m', { inputs: strings(binary), outputs: { loud: { binary: true } } }),
    ]);
    expect(first).toEqual({ id: [1n, -1n, -1n], same: ['one', '', long], loud: ['one!', '!', `${long}!`] });
    expect([...second.outputs.loud.data[0]]).toEqual([0, 255, 0, 33]);
  });

  test("decompresses, though its calls to zlib reach Node's own copy", async () => {
    const { server } = await serveModel('text', parameter('TF_SIGNATURE_DEF', 'unzip'));
    expect(await answers(server, strings(gzipSync('squeezed')))).toEqual({ y: ['squeezed'] });
  });

  test('passes every type', async () => {
    const { get, post } = await serveModel('types');
    const inputs = (await get('/v2/models/m')).inputs.map((input) => ({
      ...input,
      data: input.name === 'bool' ? [true, false] : [1, 100],
    }));
    const named = (name: string) => name.toUpperCase().replace('BFLOAT', 'BF').replace('FLOAT', 'FP');
    expect(inputs.map(({ datatype }) => datatype)).toEqual(inputs.map(({ name }) => named(name)));
    expect(inputs).toHaveLength(13);
    expect((await (await post('m', { inputs })).json()).outputs).toEqual(inputs);
  });

  test.each([
    ['TensorFlow', 'keras', ''],
    ['OpenVINO', 'keras', 'backend: "openvino" default_model_filename: "model.savedmodel"'],
    ['OpenVINO, as TensorFlow Lite,', 'lite', 'backend: "openvino" default_model_filename: "model.tflite"'],
  ])("from Keras on %s gives Keras's answer", async (_, name, config) => {
    const { server, get } = await serveModel(name, config);
    const [input] = (await get('/v2/models/m')).inputs;
    const [scores] = Object.values(await answers(server, { [input.name]: row(1, -2, 3) }));
    expect(largestDifference(scores, kerasAnswer)).toBeLessThan(1e-5);
  });

  test("from Keras becomes ONNX by `optimize`, and gives Keras's answer", async () => {
    const models = repository('keras');
    const flags = ['--candidates=onnxruntime-fp32', '--choose=onnxruntime-fp32', '--output=fast', '--duration=0.02'];
    const env = { VIRTUAL_ENV: runtimePaths.tensorflow, PIP_NO_INDEX: '1' };
    await succeed([...NEREID, 'optimize', 'm', `--model-repository=${models}`, ...flags], { env });
    const { server, get } = await serve(models, { modelControlMode: 'explicit', models: ['fast'] });
    expect(await get('/v2/models/fast/config')).toMatchObject({ backend: 'onnxruntime' });
    const [scores] = Object.values((await server.infer('fast', { inputs: { x: row(1, -2, 3) } })).outputs);
    expect(largestDifference([...scores.data], kerasAnswer)).toBeLessThan(1e-5);
  });

  test.each([
    [1, false],
    [4, true],
  ])('with MAX_SESSION_SHARE_COUNT %d, whether instances share variables is %s', async (count, shares) => {
    const warmup =
      'model_warmup { name: "w" batch_size: 1 inputs { key: "x" value { data_type: TYPE_INT32 dims: 1 zero_data: true } } }';
    const config = `instance_group { count: 4 } ${warmup} ${parameter('MAX_SESSION_SHARE_COUNT', count)}`;
    const { server } = await serveModel('counter', config);
    // Each instance has counted one for its warm-up.
    expect(await answers(server, { x: { data: [1], shape: [1] } })).toEqual({ y: [shares ? 5 : 2] });
  });

  test('with an output sized by the data keeps callers apart', async () => {
    expect(await diagnoseAt(repository('sized'))).toMatchObject([
      { code: 'unbatchable', message: expect.stringContaining('through Where') },
    ]);
  });

  test('fails only the request whose data it refuses, and not its batch', async () => {
    const { server } = await serveModel('text', batchesOf(3) + parameter('TF_SIGNATURE_DEF', 'number'));
    expect(await Promise.allSettled(['1', 'two', '3'].map((text) => answers(server, strings(text))))).toMatchObject([
      { value: { y: [1] } },
      { reason: { message: expect.stringContaining('two') } },
      { value: { y: [3] } },
    ]);
  });

  test("fails a bad request in TensorFlow's words, and prints nothing", async () => {
    const config = ['TF_NUM_INTRA_THREADS', 'TF_NUM_INTER_THREADS', 'TF_USE_PER_SESSION_THREADS'].map((key) =>
      parameter(key, 1),
    );
    const modelRepository = repository('text', config.join('') + parameter('TF_SIGNATURE_DEF', 'number'));
    const program = script(`
      const server = await createServer(${JSON.stringify({ modelRepository, runtimePaths })});
      const read = (text) => server.infer('m', { inputs: { x: { data: [text], shape: [1, 1] } } });
      await read('seven').catch(({ code, message }) => console.log(code, message));
      console.log((await read('7')).outputs.y.data[0]);
      await server.close();`);
    // On some CPUs TensorFlow announces oneDNN, whatever its log level.
    expect(await launch(program, { env: { TF_ENABLE_ONEDNN_OPTS: '0' } }).ended).toMatchObject({
      code: 0,
      output: expect.stringMatching(/^INVALID_ARG .*could not correctly convert string: seven.*\n7\n$/),
    });
  });
});

describe('a GraphDef', () => {
  test('with no config serves its ends from its placeholders', async () => {
    const { server, get } = await serveModel('graph');
    expect(await get('/v2/models/m/config')).toMatchObject({ platform: 'tensorflow_graphdef', max_batch_size: 4 });
    expect(await answers(server, { x: row(1, 5), offset: row(10, 20) })).toEqual({
      y: [12, 30],
      top: [5],
      'top:1': [1],
    });
  });

  test('gives any tensor, and takes only what that needs', async () => {
    const { server } = await serveModel('graph', 'output { name: "scaled:0" }');
    expect(await answers(server, { x: row(1, 5) })).toEqual({ 'scaled:0': [2, 10] });
  });

  test('has an optional input where a placeholder has a default', async () => {
    const config = 'input [{ name: "x" }, { name: "factor" optional: true }] output { name: "scaled" }';
    const { server } = await serveModel('graph', config);
    expect(await answers(server, { x: row(1, 5) })).toEqual({ scaled: [2, 10] });
    expect(await answers(server, { x: row(1, 5), factor: { data: [3], shape: [1] } })).toEqual({ scaled: [3, 15] });
  });

  test("runs on its instance's device, and on those that it names only as KIND_MODEL", async () => {
    // Soft placement would hide a device that does not exist.
    const strict = parameter('allow-soft-placement', 'false');
    const { server } = await serveModel('placed', strict);
    expect(await answers(server, { x: row(1, 5) })).toEqual({ y: [-6, -18] });
    const asWritten = await serveModel('placed', `${strict} instance_group { kind: KIND_MODEL }`);
    await expect(answers(asWritten.server, { x: row(1, 5) })).rejects.toThrow('Cannot assign a device');
  });

  test('runs the operations of TF_INIT_OPS_FILE', async () => {
    const config = `input { name: "x" dims: [1, 1] } output { name: "y" dims: [1, 1] } ${parameter('TF_INIT_OPS_FILE', 'ops.json')}`;
    const { server } = await serveModel('uninitialised', config, { 'm/ops.json': '{"init_ops": ["init"]}' });
    expect(await answers(server, { x: row(2) })).toEqual({ y: [10] });
  });
});

describe('what is wrong is named', () => {
  test.each([
    [
      'tags',
      parameter('TF_GRAPH_TAG', 'train'),
      "tagged 'train', only 'serve' and 'serve,gpu' and 'eval'",
      'TF_GRAPH_TAG',
    ],
    ['signatures', parameter('TF_SIGNATURE_DEF', 'bot'), "'bot', only both, serving_default", 'TF_SIGNATURE_DEF'],
    ['signatures', 'input { name: "x" data_type: TYPE_INT32 }', 'the model has TYPE_FP32', 'TYPE_FP32'],
    ['graph', 'output { name: "z" }', "output 'z', allowed outputs are: top, top:1, y", 'y'],
    [
      'graph',
      'input { name: "x" } output { name: "y" }',
      'expects 1 inputs, model provides 2',
      'input { name: "offset"',
    ],
    ['graph', parameter('TF_INIT_OPS_FILE', 'absent.json'), "'absent.json' cannot be used", 'init_ops'],
    ['uninitialised', '', "declares no tensor shape for input 'x'", 'with their dims'],
    ['graph', 'platform: "tensorflow_savedmodel"', 'is a TensorFlow GraphDef, not', 'tensorflow_graphdef'],
    ['keras', 'backend: "onnxruntime"', 'is a TensorFlow SavedModel, not', 'tensorflow_savedmodel'],
  ])('%s %s', async (name, config, words, fix) => {
    expect((await diagnoseAt(repository(name, config)))[0]).toMatchObject({
      severity: 'error',
      message: expect.stringContaining(words),
      fix: expect.stringContaining(fix),
    });
  });

  test.each([
    ['signatures', 'variables', 'its weights are in variables/variables.*', 'copy them'],
    ['signatures', 'variables/variables.data-00000-of-00001', 'data-00000-of-00001', 'copy its variables'],
    ['text', 'assets', 'words.txt', 'and assets'],
    ['text', 'saved_model.pb', 'saved_model.pb does not exist', 'that folder has assets'],
  ])('%s without its %s', async (name, part, words, fix) => {
    const root = repository(name);
    rmSync(join(root, 'm/1/model.savedmodel', part), { recursive: true });
    expect(await diagnoseAt(root)).toMatchObject([
      { message: expect.stringContaining(words), fix: expect.stringContaining(fix) },
    ]);
  });

  test.each([
    ['graph', 'model.graphdef'],
    ['text', 'model.savedmodel/saved_model.pb'],
  ])('%s cut off', async (name, file) => {
    const half = readFileSync(join(saved, name, file)).subarray(0, -20);
    expect(await diagnoseAt(repository(name, '', { [`m/1/${file}`]: half }))).toMatchObject([
      { code: 'wrong-format', message: expect.stringContaining('it is cut off') },
    ]);
  });

  test('an operator that it lacks', async () => {
    const file = readFileSync(join(saved, 'graph/model.graphdef'), 'latin1').replace('TopKV2', 'MyOwn2');
    expect(
      await diagnoseAt(repository('graph', '', { 'm/1/model.graphdef': Buffer.from(file, 'latin1') })),
    ).toMatchObject([
      { message: expect.stringContaining('MyOwn2'), fix: expect.stringContaining('op_library_filename') },
    ]);
  });

  test('a GPU, asked of the build for the CPU', async () => {
    const flags = [
      `--model-repository=${repository('graph', 'instance_group { kind: KIND_GPU }')}`,
      `--runtime-path=tensorflow=${runtimePaths.tensorflow}`,
    ];
    const { output } = await launch([...NEREID, ...flags], { env: simulated.env }).ended;
    expect(output).toMatch(/asks for a GPU, but TensorFlow .* has no CUDA.*nereid install tensorflow-gpu/s);
  });
});

test('`nereid inspect` knows what TensorFlow and Keras write', async () => {
  expect(await inspect('signatures/model.savedmodel')).toMatchObject({
    kind: 'saved_model',
    inputs: [{ name: 'x', datatype: 'FP32', shape: [-1, -1] }],
    notes: ['tag serve has the signatures both, serving_default'],
  });
  expect(await inspect('graph/model.graphdef')).toMatchObject({
    kind: 'graphdef',
    inputs: [{ name: 'x', datatype: 'FP32', shape: [-1, 2] }, { name: 'offset' }],
    notes: [expect.stringContaining('ends in top, y')],
  });
  expect(await inspect('lite/model.tflite')).toMatchObject({ kind: 'tflite', problems: [] });
  for (const file of ['model.keras', 'model.h5'])
    expect(await inspect(file)).toMatchObject({
      kind: 'keras',
      problems: [{ fix: expect.stringContaining('.export(') }],
    });
});

test("a SavedModel in TensorFlow Serving's layout is told where to go, and `init` takes it as it lies", async () => {
  const root = repositoryWith(join(saved, 'signatures/model.savedmodel'));
  const made = join(folder(), 'models');
  const flags = [`--model-repository=${made}`, `--runtime-path=tensorflow=${runtimePaths.tensorflow}`];
  expect(await launch([...NEREID, 'init', join(root, 'm/1'), ...flags]).ended).toMatchObject({ code: 0 });
  expect((await serve(made, { runtimePaths, autoCompleteConfig: false })).server.models).toMatchObject([{ name: 'm' }]);
  const [found] = await diagnoseAt(root);
  expect(found.code).toBe('misplaced-file');
  expect(await diagnoseAt(applyFix(found, root))).toEqual([]);
});
