import { describe, expect, test } from 'vitest';
import { ELEMENT, LOOKUP, onnx, scale } from '../../support/onnx.js';
import { diagnose, echo, model, parameter, row, serve } from '../../support/repository.js';

const io = (dims: string, type = 'FP32', outputDims = dims) => `
input { name: "x" data_type: TYPE_${type} dims: [${dims}] }
output { name: "y" data_type: TYPE_FP32 dims: [${outputDims}] }`;

describe('completion from the model file', () => {
  test('a model with a free first axis batches', async () => {
    const { get } = await serve(model('m', scale(1, ['batch', 'length', 3])), {
      backendConfig: { '*': { 'default-max-batch-size': '16' } },
    });
    expect(await get('/v2/models/m/config')).toMatchObject({
      platform: 'onnxruntime_onnx',
      max_batch_size: 16,
      input: [{ name: 'x', data_type: 'TYPE_FP32', dims: [-1, 3] }],
      output: [{ name: 'y', data_type: 'TYPE_FP32', dims: [-1, 3] }],
      dynamic_batching: { preferred_batch_size: [16] },
      instance_group: [{ name: 'm', kind: 'KIND_CPU', count: 2 }],
    });
  });

  test.each([
    ['a fixed first axis', [1, 2], undefined, [1, 2]],
    ['a scalar', [], undefined, [1]],
    ['one value per row', ['batch'], undefined, [-1, 1]],
    [
      'inputs written with the batch axis',
      ['batch', 2],
      'input { name: "x" data_type: TYPE_FP32 dims: [-1, 2] }',
      [-1, 2],
    ],
    ['no declared shape, given a config', undefined, io('2'), [2]],
  ])('%s', async (_, dims, config, shape) => {
    const file = onnx({ inputs: { x: ['FP32', dims] }, outputs: { y: ['FP32', dims] }, nodes: [['y', 'Neg', ['x']]] });
    const { server } = await serve(model('m', file, config));
    expect(await server.metadata('m')).toMatchObject({ inputs: [{ shape }], outputs: [{ shape }] });
    const sent = shape.map(Math.abs);
    const data = new Float32Array(sent.reduce((a, b) => a * b)).fill(3);
    const { outputs } = await server.infer('m', { inputs: { x: { data, shape: sent } } });
    expect(outputs.y).toEqual({ datatype: 'FP32', shape: sent, data: data.map(() => -3) });
  });

  test('it can be turned off', async () => {
    expect(await diagnose(model('m', scale(1)), { autoCompleteConfig: false })).toMatchObject([{ code: 'no-config' }]);
  });
});

describe('a config that disagrees with the model', () => {
  test.each([
    [
      `max_batch_size: 4${io('-1, 2', 'FP32', '2')}`,
      2,
      'max_batch_size already adds the batch axis; write `dims: [2]`',
    ],
    [`max_batch_size: 4${io('2', 'FP32', '3')}`, 3, 'dims[0] is 2 in the model; write `dims: [2]`'],
    [io('2', 'FP32', '-1, 2'), 2, 'set `max_batch_size` if the first axis is the batch, or write `dims: [-1, 2]`'],
    [`max_batch_size: 4${io('2', 'FP64')}`, 2, 'write `data_type: TYPE_FP32`'],
    ['\ninput { name: "X" }', 2, 'did you mean `x`?'],
    [`\n\n${parameter('nereid.fixedbatch', 'true')}`, 3, 'did you mean `nereid.fixed_batch`?'],
    ['instance_group [\n{ kind: KIND_GPU }]', 2, 'write `kind: KIND_CPU`'],
    ['dynamic_batching {\npreferred_batch_size: [2, 9] }', 2, 'write `preferred_batch_size: [2]`'],
  ])('%j is an error at line %i', async (config, line, fix) => {
    expect(await diagnose(model('m', scale(1), config))).toMatchObject([
      { severity: 'error', file: 'm/config.pbtxt', line, fix: expect.stringContaining(fix) },
    ]);
  });

  test('batching asked of a fixed batch offers the parameter', async () => {
    const [error] = await diagnose(model('m', scale(1, [1, 2]), `max_batch_size: 8${io('2')}`));
    expect(error).toMatchObject({ code: 'cannot-batch', line: 1, fix: expect.stringContaining('nereid.fixed_batch') });
  });

  test('what would change answers is refused, and what merely has no effect is named', async () => {
    expect(
      await diagnose(echo('m', { config: 'model_repository_agents { agents { name: "checksum" } }' })),
    ).toMatchObject([{ severity: 'error', code: 'unsupported' }]);
    expect(
      await diagnose(echo('m', { config: `response_cache { enable: true } ${parameter('mine', 1)}` })),
    ).toMatchObject([
      { severity: 'notice', message: expect.stringContaining("'mine'") },
      { severity: 'notice', fix: expect.stringContaining('--cache-config') },
    ]);
  });
});

describe('ONNX Runtime', () => {
  test('every data type reaches the runtime and comes back', async () => {
    const types = Object.keys(ELEMENT);
    const named = (prefix: string) => Object.fromEntries(types.map((type) => [prefix + type, [type, [2]]]));
    const { server } = await serve(
      model(
        'm',
        onnx({
          inputs: named('in'),
          outputs: named(''),
          nodes: types.map((type) => [type, 'Identity', [`in${type}`]]),
        }),
      ),
    );
    const data = (type: string) => (type === 'BYTES' ? ['a\0b', 'é'] : [1, 0]);
    const { outputs } = await server.infer('m', {
      inputs: Object.fromEntries(types.map((type) => [`in${type}`, { data: data(type), shape: [2] }])),
    });
    const one = { BYTES: 'a\0b', FP16: 0x3c00, BF16: 0x3f80, INT64: 1n, UINT64: 1n };
    expect(types.map((type) => [outputs[type].datatype, outputs[type].data[0]])).toEqual(
      types.map((type) => [type, one[type] ?? 1]),
    );
  });

  test('an output that is the input itself outlives the request', async () => {
    const { server } = await serve(
      model('m', onnx({ inputs: { x: ['FP32', [1, 2]] }, outputs: { x: ['FP32', [1, 2]] }, nodes: [] })),
    );
    const answers = await Promise.all(Array.from({ length: 200 }, (_, index) => server.infer('m', row(index, -index))));
    expect(answers.map(({ outputs }) => outputs.x.data)).toEqual(
      answers.map((_, index) => Float32Array.of(index, -index)),
    );
  });

  test('reshape shows the model one shape and the caller another', async () => {
    const tensor = (name: string) =>
      `{ name: "${name}" data_type: TYPE_FP32 dims: [-1, 4] reshape { shape: [-1, 2, 2] } }`;
    const { server } = await serve(
      model('m', scale(2, ['batch', 'n', 2, 2]), `max_batch_size: 2 input ${tensor('x')} output ${tensor('y')}`),
    );
    const { outputs } = await server.infer('m', {
      inputs: { x: { data: new Float32Array(12).fill(1), shape: [1, 3, 4] } },
    });
    expect(outputs.y).toMatchObject({ shape: [1, 3, 4], data: new Float32Array(12).fill(2) });
  });

  test("an optional input overrides the model's default", async () => {
    const pair = ['FP32', [1, 2]];
    const file = onnx({
      inputs: { x: pair, bias: pair },
      outputs: { y: pair },
      nodes: [['y', 'Add', ['x', 'bias']]],
      constants: { bias: [Float32Array.of(10, 10), [1, 2]] },
    });
    const { server } = await serve(model('m', file, 'input [{ name: "x" }, { name: "bias" optional: true }]'));
    const { x } = row(1, 2).inputs;
    expect((await server.infer('m', { inputs: { x } })).outputs.y.data).toEqual(Float32Array.of(11, 12));
    expect((await server.infer('m', { inputs: { x, bias: x } })).outputs.y.data).toEqual(Float32Array.of(2, 4));
  });

  test("Triton's parameters are taken, and checked", async () => {
    const settings = {
      intra_op_thread_count: 1,
      inter_op_thread_count: 2,
      execution_mode: 1,
      enable_mem_arena: 'ON',
      enable_mem_pattern: 0,
      'memory.enable_memory_arena_shrinkage': 'cpu:0',
    };
    const config = `optimization { graph { level: 2 } } ${Object.entries(settings)
      .map(([key, value]) => parameter(key, value))
      .join('')}`;
    const { server } = await serve(model('m', scale(2), config));
    expect(server.models[0].diagnostics).toEqual([]);
    expect((await server.infer('m', row(1, 2))).outputs.y.data).toEqual(Float32Array.of(2, 4));
    expect(await diagnose(model('m', scale(2), parameter('execution_mode', 'fast')))).toMatchObject([
      { code: 'invalid-parameter', line: 1 },
    ]);
  });
});

describe('instances and warm-up', () => {
  test('groups add up', async () => {
    const { server, get } = await serve(
      echo('m', { config: 'instance_group [{ count: 2 }, { kind: KIND_MODEL name: "own" }]' }),
    );
    expect(server.models[0].instances).toEqual([{ kind: 'cpu' }, { kind: 'cpu' }, { kind: 'model' }]);
    expect((await get('/v2/models/m/config')).instance_group).toMatchObject([
      { name: 'm_0', kind: 'KIND_CPU' },
      { name: 'own', count: 1 },
    ]);
  });

  const warmup = (data: string) =>
    `model_warmup { name: "first" batch_size: 2 inputs { key: "x" value { data_type: TYPE_INT64 dims: [1] ${data} } } }`;
  const fromFile = (bytes: Uint8Array) => ({
    ...model('m', LOOKUP, warmup('input_data_file: "x"')),
    'm/warmup/x': bytes,
  });
  const indices = (...values: bigint[]) => new Uint8Array(BigInt64Array.from(values).buffer);

  test('warm-up is not counted, and a file may be longer than needed', async () => {
    for (const files of [model('m', LOOKUP, warmup('zero_data: true')), fromFile(indices(2n, 99n))]) {
      expect(await (await serve(files)).stats('m')).toMatchObject({ execution_count: 0 });
    }
  });

  test.each([
    ['data that the model refuses', fromFile(indices(99n)), 'idx=99'],
    ['random data that the model refuses', model('m', LOOKUP, warmup('random_data: true')), 'out of data bounds'],
    ['a short file', fromFile(new Uint8Array(3)), 'Expected 8, got 3'],
  ])('%s fails the load', async (_, files, cause) => {
    const message = expect.stringMatching(`^failed to run warmup sample 'first'.*${cause}`);
    expect(await diagnose(files)).toMatchObject([{ message, file: 'm/config.pbtxt', line: 1 }]);
  });
});
