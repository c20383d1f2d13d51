import { describe, expect, test } from 'vitest';
import { grpcClient, rowMessage } from '../../support/grpc.js';
import { pending } from '../../support/metrics.js';
import { LOOKUP, onnx, scale } from '../../support/onnx.js';
import {
  batchesOf,
  collect,
  diagnose,
  echo,
  ensemble,
  model,
  parameter,
  REPEAT,
  repeating,
  row,
  serve,
  write,
} from '../../support/repository.js';

const BATCHES = 'max_batch_size: 4';
const PAIR = ['batch', 2];
const ADD = onnx({
  inputs: { a: ['FP32', PAIR], b: ['FP32', PAIR] },
  outputs: { sum: ['FP32', PAIR] },
  nodes: [['sum', 'Add', ['a', 'b']]],
});
const MEMBERS = { ...model('double', scale(2)), ...model('triple', scale(3)), ...model('add', ADD) };

const step = (name: string, from: string, to: string) => [name, { x: from }, { y: to }];
const chain = (name: string, first: string, second: string, more = BATCHES) =>
  ensemble(name, ['x'], ['y'], [step(first, 'x', 'middle'), step(second, 'middle', 'y')], more);

/** y = 2x + 3x, with its steps written last first. */
const DIAMOND = ensemble(
  'diamond',
  ['x'],
  ['y', 'twice'],
  [['add', { a: 'twice', b: 'thrice' }, { sum: 'y' }], step('triple', 'x', 'thrice'), step('double', 'x', 'twice')],
  BATCHES,
);

const y = async (server, name: string, ...x: number[]) => [...(await server.infer(name, row(...x))).outputs.y.data];

test('steps follow their data, nest, and are skipped if nobody wants their outputs', async () => {
  const { server, stats } = await serve({ ...MEMBERS, ...DIAMOND, ...chain('outer', 'diamond', 'diamond') });
  expect(await y(server, 'outer', 1, 2)).toEqual([25, 50]);
  const { outputs } = await server.infer('diamond', { ...row(1, 2), outputs: ['twice'] });
  expect(outputs).toEqual({ twice: { datatype: 'FP32', shape: [1, 2], data: Float32Array.of(2, 4) } });
  const counts = await Promise.all(['outer', 'diamond', 'double', 'triple'].map(stats));
  expect(counts.map(({ inference_count }) => inference_count)).toEqual([1, 3, 3, 2]);
});

test('independent steps run together, and batch with other traffic', async () => {
  const both = ensemble('both', ['x'], ['a', 'b'], [step('held', 'x', 'a'), step('held', 'x', 'b')], BATCHES);
  const { server, batches } = await serve({ ...echo('held', { config: batchesOf(4) }), ...both });
  const [{ outputs }] = await Promise.all([server.infer('both', row(7)), y(server, 'held', 1), y(server, 'held', 2)]);
  expect([...outputs.a.data, ...outputs.b.data]).toEqual([7, 7]);
  expect(await batches('held')).toEqual({ 4: 1 });
});

test('a tensor gains and loses its batch axis between models, and labels are inherited', async () => {
  const labelled = `${BATCHES} output { name: "y" label_filename: "labels.txt" }`;
  const files = {
    ...echo('flat', { dims: '2' }),
    ...model('double', scale(2), labelled),
    'double/labels.txt': 'cat\ndog',
  };
  const { server } = await serve({ ...files, ...chain('e', 'flat', 'double') });
  const { outputs } = await server.infer('e', { ...row(1, 2), outputs: { y: { classification: 1 } } });
  expect(outputs.y).toMatchObject({ shape: [1, 1], data: ['4.000000:1:dog'] });
});

describe('a request that ends early leaves no step behind', () => {
  const files = { ...MEMBERS, ...echo('held', { config: batchesOf(4) }), ...chain('e', 'double', 'held') };

  test('when it is cancelled, or passes its deadline or timeout', async () => {
    const { server, grpc, metricsUrl } = await serve(files);
    const abort = new AbortController();
    const call = server.infer('e', row(1, 2), { signal: abort.signal }).catch(({ code }) => code);
    await expect.poll(pending(metricsUrl)).toBe(1);
    abort.abort();
    expect(await call).toBe('CANCELLED');
    const late = grpcClient(grpc).call('ModelInfer', rowMessage('e', 1, 2), { deadline: Date.now() + 300 });
    await expect(late).rejects.toMatchObject({ code: 'DEADLINE_EXCEEDED' });
    await expect(server.infer('e', { ...row(1, 2), queueTimeoutMs: 200 })).rejects.toThrow(
      /^in ensemble 'e', Request timeout/,
    );
    await expect.poll(pending(metricsUrl)).toBe(0);
  });

  test('when another step fails', async () => {
    const steps = [step('held', 'x', 'y'), step('lookup', 'i', 'z')];
    const { server, metricsUrl } = await serve({
      ...files,
      ...model('lookup', LOOKUP),
      ...ensemble('f', ['x', 'i INT64 1'], ['y', 'z'], steps, BATCHES),
    });
    await expect(
      server.infer('f', { inputs: { ...row(1).inputs, i: { data: [7], shape: [1, 1] } } }),
    ).rejects.toMatchObject({
      code: 'INVALID_ARG',
      message: expect.stringMatching(/^in ensemble 'f', model 'lookup'.*out of data bounds/),
    });
    expect(await pending(metricsUrl)()).toBe(0);
  });
});

test('max_inflight_requests holds requests back from a step', async () => {
  const files = { ...MEMBERS, ...chain('e', 'double', 'triple') };
  files['e/config.pbtxt'] = files['e/config.pbtxt'].replace('ensemble_scheduling {', '$& max_inflight_requests: 1');
  const { server, batches } = await serve(files);
  const values = [...Array(100).keys()];
  expect(await Promise.all(values.map((x) => y(server, 'e', x, 0)))).toEqual(values.map((x) => [6 * x, 0]));
  expect(await batches('double')).toEqual({ 1: 100 });
  const bounded = (await serve(files, { maxQueueByteSize: 4096 })).server;
  await expect(Promise.all(values.map((x) => y(bounded, 'e', x, 0)))).rejects.toThrow('Exceeds maximum queue size');
});

test('each response of a decoupled step drives the later ones once, in order', async () => {
  const one = ['INT32', [1]];
  const add = onnx({ inputs: { a: one, b: one }, outputs: { sum: one }, nodes: [['sum', 'Add', ['a', 'b']]] });
  const steps = [
    ['repeat', { IN: 'IN', DELAY: 'DELAY', WAIT: 'WAIT' }, { OUT: 'each', IDX: 'IDX' }],
    ['add', { a: 'each', b: 'offset' }, { sum: 'sum' }],
  ];
  const inputs = ['IN INT32', 'DELAY UINT32', 'WAIT UINT32 1', 'offset INT32 1'];
  const { server } = await serve({
    ...REPEAT,
    ...model('add', add),
    ...ensemble('e', inputs, ['sum INT32 1', 'IDX UINT32 1'], steps),
  });
  const request = (values: number[]) => ({
    inputs: { ...repeating(values).inputs, offset: { data: [100], shape: [1] } },
  });
  const values = [...Array(50).keys()];
  expect(await collect(server.stream('e', request(values)))).toEqual(values.map((IDX) => ({ sum: 100 + IDX, IDX })));
  expect(await collect(server.stream('e', request([])))).toEqual([]);
  await expect(server.infer('e', request([1]))).rejects.toMatchObject({ code: 'UNSUPPORTED' });
});

test('streams of unlike lengths are each passed on, and no step may join them', async () => {
  const generator = (body: string) => `const one = { datatype: 'FP32', dims: [1] };
    export default { inputs: { x: one }, outputs: { y: one }, *stream({ x }) { ${body} } };`;
  const files = {
    'count/1/model.js': generator('for (let n = 1; n <= 40; n++) yield { y: [n] };'),
    'rare/1/model.js': generator('if (x.data[0] % 20 === 0) yield { y: x.data };'),
  };
  const steps = [step('count', 'x', 'all'), step('rare', 'all', 'few')];
  const { server } = await serve({ ...files, ...ensemble('e', ['x'], ['all', 'few'], steps) });
  const responses = await collect(server.stream('e', { inputs: { x: { data: [0], shape: [1] } } }));
  expect([responses.flatMap(({ all }) => all ?? []).length, responses.flatMap(({ few }) => few ?? [])]).toEqual([
    40,
    [20, 40],
  ]);

  const one = ['FP32', [1]];
  const add = model(
    'add',
    onnx({ inputs: { a: one, b: one }, outputs: { y: one }, nodes: [['y', 'Add', ['a', 'b']]] }),
  );
  const joined = ensemble('e', ['x'], ['y'], [...steps, ['add', { a: 'all', b: 'few' }, { y: 'y' }]]);
  expect((await diagnose({ ...files, ...add, ...joined }))[0].message).toContain(
    'different decoupled models: count and rare',
  );
});

describe('with model control', () => {
  const files = { ...MEMBERS, ...chain('e', 'double', 'triple') };
  const ready = async (server) => (await server.index({ ready: true })).map(({ name }) => name);

  test('reloading a member loses no request', async () => {
    const { server, root } = await serve(files);
    let isDone = false;
    const seen = new Set();
    const caller = async () => {
      while (!isDone) seen.add((await y(server, 'e', 1, 1))[0]);
    };
    const callers = [caller(), caller(), caller()];
    for (const factor of [3, 4, 5]) {
      write(root, model('double', scale(factor), `max_batch_size: ${factor + 2}`));
      await server.load('double');
      await expect.poll(() => seen.has(3 * factor)).toBe(true);
    }
    isDone = true;
    await Promise.all(callers);
    expect([...seen].filter((value) => ![6, 9, 12, 15].includes(value))).toEqual([]);
  });

  test('members come with their ensemble, and go with it if nobody else asked for them', async () => {
    const { server } = await serve(files, { modelControlMode: 'explicit', models: ['double'] });
    await server.load('e');
    expect(await ready(server)).toEqual(['double', 'e', 'triple']);
    await server.unload('e', { dependents: true });
    expect(await ready(server)).toEqual(['double']);
    await server.load('e');
    await server.unload('double');
    expect(await ready(server)).toEqual(['triple']);
  });

  test('configs that come with load requests cannot make a circle either', async () => {
    const { server, get } = await serve(
      { ...files, ...chain('f', 'e', 'double') },
      { modelControlMode: 'explicit', models: ['f'] },
    );
    const [inner, outer] = await Promise.all(['e', 'f'].map((name) => get(`/v2/models/${name}/config`)));
    await server.load('f', { config: { ...inner, name: 'f' } });
    await server.load('e', {
      config: JSON.stringify({ ...outer, name: 'e' }).replace('"model_name":"e"', '"model_name":"f"'),
    });
    await expect(server.load('f', { config: outer })).rejects.toThrow('f → e → f');
    expect(await y(server, 'e', 1, 1)).toEqual([12, 12]);
  });

  test('polling loads an ensemble once its last member has come', async () => {
    const options = { modelControlMode: 'poll', repositoryPollSecs: 0.05, exitOnError: false };
    const { server, root } = await serve({ ...MEMBERS, ...chain('e', 'double', 'late') }, options);
    write(root, model('late', scale(5)));
    await expect.poll(() => y(server, 'e', 1, 1), { timeout: 20_000 }).toEqual([10, 10]);
  });

  test('in lazy mode, members that evict each other still serve', async () => {
    const sized = (name: string, factor: number) => model(name, scale(factor), parameter('nereid.memory_bytes', 60));
    const options = { modelControlMode: 'lazy', modelMemoryByteSize: 100 };
    const { server } = await serve({ ...files, ...sized('double', 2), ...sized('triple', 3) }, options);
    for (const x of [1, 2]) expect(await y(server, 'e', x, 0)).toEqual([6 * x, 0]);
  });

  test('closing lets a request reach its last step', async () => {
    const { server } = await serve({
      ...MEMBERS,
      ...echo('slow', { delayMs: 200, config: BATCHES }),
      ...chain('e', 'slow', 'triple'),
    });
    expect((await Promise.all([y(server, 'e', 1, 2), server.close()]))[0]).toEqual([3, 6]);
  });
});

test.each([
  [
    'a cycle',
    [step('double', 'x', 'y'), step('double', 'b', 'a'), step('triple', 'a', 'b')],
    "form a cycle: 'b' → 'a' → 'b'",
  ],
  [
    'a tensor that nothing writes',
    [step('double', 'x', 'y'), step('triple', 'nowhere', 'z')],
    "'nowhere', which 'triple' reads",
    ['y', 'z'],
  ],
  ['a map the wrong way round', [['add', { a: 'x', x: 'b' }, { sum: 'y' }]], 'swap them'],
  ['an unused tensor', [step('double', 'x', 'y'), step('triple', 'x', 'spare')], "'spare' is unused in ensemble"],
  [
    'an output that nothing writes',
    [step('double', 'x', 'y')],
    "output 'z' for ensemble 'e' is not written",
    ['y', 'z'],
  ],
  ['two writers', [step('double', 'x', 'y'), step('triple', 'x', 'y')], "'y' can appear in an output map only once"],
  ['a misspelt model', [step('duoble', 'x', 'y')], 'did you mean `double`?'],
  ['a missing version', [[...step('double', 'x', 'y'), 7]], 'whose required version 7 is not loaded'],
  ['itself', [step('e', 'x', 'y')], 'circular dependency between ensembles: e → e'],
  ['a misspelt input', [['double', { xx: 'x' }, { y: 'y' }]], 'non-existing input xx in model double'],
  ['an input left out', [['add', { a: 'x' }, { sum: 'y' }]], 'input b in model add is not mapped'],
  ['a wrong type', [step('double', 'x', 'y')], 'TYPE_FP32 is inferred from model double while TYPE_INT8', ['y INT8']],
  ['a wrong shape', [step('double', 'x', 'y')], '[-1,2] is inferred from model double while [-1,3]', ['y FP32 3']],
  [
    'too large a batch',
    [step('double', 'x', 'y')],
    'only allows maximum batch size to be 4',
    ['y'],
    'max_batch_size: 5',
  ],
])('an ensemble with %s is refused at its line', async (_, steps, text, outputs = ['y'], more = BATCHES) => {
  const diagnostics = await diagnose({ ...MEMBERS, ...ensemble('e', ['x'], outputs, steps, more) });
  expect(diagnostics).toMatchObject([{ severity: 'error', file: 'e/config.pbtxt', line: expect.any(Number) }]);
  expect(`${diagnostics[0].message}; ${diagnostics[0].fix}`).toContain(text);
});

test('ensembles that need each other fail, and do not wait for each other', async () => {
  const diagnostics = await diagnose({ ...MEMBERS, ...chain('a', 'double', 'b'), ...chain('b', 'a', 'a') });
  expect(new Set(diagnostics.map(({ message }) => message.slice(message.indexOf('circular'))))).toEqual(
    new Set(['a → b → a', 'b → a → b'].map((circle) => `circular dependency between ensembles: ${circle}`)),
  );
});

test("an ensemble's own tensors may be reshaped for its steps", async () => {
  const { server } = await serve({
    ...echo('square', { dims: '2, 2', config: BATCHES }),
    'flat/config.pbtxt': `platform: "ensemble" ${BATCHES}
      input { name: "x" data_type: TYPE_FP32 dims: 4 reshape { shape: [2, 2] } }
      output { name: "y" data_type: TYPE_FP32 dims: [4, 1] reshape { shape: [2, 2] } }
      ensemble_scheduling { step { model_name: "square" input_map { key: "x" value: "x" } output_map { key: "y" value: "y" } } }`,
  });
  const { outputs } = await server.infer('flat', row(1, 2, 3, 4));
  expect(outputs.y).toMatchObject({ shape: [1, 4, 1], data: Float32Array.of(1, 2, 3, 4) });
});

test('steps whose input is absent are skipped, unless an output that is asked for needs them', async () => {
  const optional = 'input { name: "extra" data_type: TYPE_FP32 dims: -1 optional: true }';
  const join = `${BATCHES} ${optional} output { name: "more" data_type: TYPE_FP32 dims: -1 }`;
  const steps = [
    step('double', 'extra', 'twice'),
    step('triple', 'twice', 'sixfold'),
    ['join', { x: 'x', extra: 'sixfold' }, { y: 'y', more: 'more' }],
  ];
  const { server, stats } = await serve({
    ...MEMBERS,
    ...echo('join', { config: join }),
    ...ensemble('e', ['x'], ['y', 'more', 'sixfold'], steps, `${BATCHES} ${optional}`),
  });
  const { x } = row(1, 2).inputs;
  const given = async (inputs: object) => {
    const { outputs } = await server.infer('e', { inputs, outputs: ['y', 'more'] });
    return Object.fromEntries(Object.entries(outputs).map(([name, { data }]) => [name, [...data]]));
  };
  expect(await given({ x })).toEqual({ y: [1, 2] });
  expect((await stats('double')).inference_stats.fail.count).toBe(0);
  expect(await given({ x, extra: x })).toEqual({ y: [1, 2], more: [6, 12] });
  await expect(server.infer('e', row(1, 2))).rejects.toThrow("model 'double' is missing its required input 'x'");
});

test('a whole ensemble is cached, until a member at any depth is replaced', async () => {
  const cached = chain('outer', 'inner', 'triple', `${BATCHES} response_cache { enable: true }`);
  const files = { ...MEMBERS, ...chain('inner', 'double', 'triple'), ...cached };
  const { server, root, stats } = await serve(files, { responseCacheByteSize: 1 << 20 });
  for (const x of [1, 1, 2]) expect(await y(server, 'outer', x, 0)).toEqual([18 * x, 0]);
  expect((await stats('outer')).inference_stats).toMatchObject({ cache_hit: { count: 1 }, cache_miss: { count: 2 } });
  expect((await stats('double')).inference_count).toBe(2);
  write(root, model('double', scale(20)));
  await server.load('double');
  expect(await y(server, 'outer', 1, 0)).toEqual([180, 0]);
});

test("the last response of a stream has the final flag, and a sequence's responses have its flags", async () => {
  const steps = [['repeat', { IN: 'IN', DELAY: 'DELAY', WAIT: 'WAIT' }, { OUT: 'each' }], step('slow', 'each', 'y')];
  const { grpc } = await serve({
    ...REPEAT,
    ...echo('slow', { type: 'INT32', dims: '1', delayMs: 200 }),
    ...ensemble('e', ['IN INT32', 'DELAY UINT32', 'WAIT UINT32 1'], ['y INT32 1'], steps),
  });
  const { duplex, replies, ended } = grpcClient(grpc).stream();
  const tensors = Object.entries(repeating([4, 5]).inputs);
  duplex.end({
    model_name: 'e',
    parameters: { sequence_id: { int64_param: 7 }, sequence_start: { bool_param: true } },
    inputs: tensors.map(([name, { shape }]) => ({ name, shape, datatype: name === 'IN' ? 'INT32' : 'UINT32' })),
    raw_input_contents: tensors.map(([, { data }]) => Buffer.from(data.buffer)),
  });
  await ended;
  const flags = (isFinal: boolean) => ({
    triton_final_response: { bool_param: isFinal },
    sequence_id: { int64_param: 7 },
    sequence_start: { bool_param: true },
    sequence_end: { bool_param: false },
  });
  expect(replies.map(({ infer_response }) => infer_response.parameters)).toMatchObject([flags(false), flags(true)]);
});
