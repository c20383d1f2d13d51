/** With no `dynamic_batching` written, an answer does not depend on who else is calling. */

import { cpSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { LOOKUP, onnx, scale } from '../../support/onnx.js';
import { inferOver, PROTOCOLS } from '../../support/protocols.js';
import { batchesOf, folder, memoryLog, model, parameter, row, serve } from '../../support/repository.js';

const ONE_INSTANCE = 'instance_group { count: 1 }';
const UNASKED = `max_batch_size: 8 ${ONE_INSTANCE}`;
const PAIR = ['FP32', ['batch', 2]];

function fault(name: string): string {
  const repository = folder();
  cpSync(join(import.meta.dirname, '../../fixtures/faults', name), join(repository, name), { recursive: true });
  return repository;
}

/** Sends the rows in one turn of the event loop, again and again, so that they come to wait together. */
async function together(server, name: string, ...rows: number[][]) {
  const answers = [];
  for (let turn = 0; turn < 30; turn++) {
    const responses = await Promise.all(rows.map((values) => server.infer(name, row(...values))));
    answers.push(responses.map(({ outputs }) => [...outputs.y.data].map((value) => Number(value.toFixed(3)))));
  }
  expect(new Set(answers.map(String)).size, 'different answers to the same requests').toBe(1);
  return answers[0];
}

test.each([
  [
    'running_total',
    'CumSum runs across the batch',
    [
      [0, 0],
      [1, 2],
    ],
    [
      [31337, 4242],
      [1, 2],
    ],
    [1, 2],
  ],
  [
    'max_scaled',
    'ReduceMax runs across the batch',
    [
      [255, 10],
      [30, 250],
    ],
    [
      [255, 9],
      [30, 100],
    ],
    [0.3, 1],
  ],
  [
    'quantized',
    'one scale for the whole batch',
    [
      [0.5, 0.9],
      [0.3, 0.8],
    ],
    [
      [1000, 1],
      [0.3, 0.8],
    ],
    [0.301, 0.8],
  ],
])('%s runs alone from its load, with one notice', async (name, cause, mild, telling, right) => {
  const served = await serve(fault(name));
  const { server, batches, get } = served;
  await together(server, name, ...mild);
  expect((await together(server, name, ...telling))[1]).toEqual(right);
  const calls = PROTOCOLS.map((protocol) =>
    Promise.all(
      telling.map((data) => inferOver(protocol, served, name, [{ name: 'x', datatype: 'FP32', shape: [1, 2], data }])),
    ),
  );
  for (const [, second] of await Promise.all(calls)) expect(second).toBeCloseTo(right[0], 3);
  expect(await batches(name)).toEqual({ 1: 128 });
  expect(server.models[0].diagnostics).toMatchObject([
    { severity: 'notice', code: 'unbatchable', message: expect.stringContaining(cause) },
  ]);
  expect(await get(`/v2/models/${name}/config`)).not.toHaveProperty('dynamic_batching');
});

/** y = the nodes' `out` of `in`, which is x after a reshape that the reading of the graph cannot follow. Its first axis is then written as -2. */
function hidden(nodes, constants = {}) {
  return onnx({
    inputs: { x: PAIR },
    outputs: { y: PAIR },
    nodes: [['shape', 'Shape', ['x']], ['in', 'Reshape', ['x', 'shape']], ...nodes, ['y', 'Identity', ['out']]],
    constants: { zero: [BigInt64Array.of(0n), []], first: [BigInt64Array.of(-2n), []], ...constants },
  });
}

const float = (value: number) => [Float32Array.of(value), []];

const MIXERS = {
  'a running total': hidden([['out', 'CumSum', ['in', 'first']]]),
  'a running total from the end': hidden([['out', 'CumSum', ['in', 'first'], { reverse: 1 }]]),
  'a hundredth of a percent of the largest row': hidden(
    [
      ['most', 'ReduceMax', ['in'], { axes: [-2] }],
      ['gap', 'Sub', ['most', 'in']],
      ['part', 'Mul', ['gap', 'share']],
      ['out', 'Add', ['in', 'part']],
    ],
    { share: float(1e-4) },
  ),
  'a step once any row is below -50': hidden(
    [
      ['least', 'ReduceMin', ['in'], { axes: [-2] }],
      ['is_low', 'Less', ['least', 'limit']],
      ['step', 'Cast', ['is_low'], { to: 1 }],
      ['out', 'Add', ['in', 'step']],
    ],
    { limit: float(-50) },
  ),
  'mixing beside a huge value': hidden(
    [
      ['total', 'CumSum', ['in', 'first']],
      ['before', 'Sub', ['total', 'in']],
      ['part', 'Mul', ['before', 'share']],
      ['out', 'Sum', ['in', 'part', 'offset']],
    ],
    { share: [Float32Array.of(0, 1e-4), [2]], offset: [Float32Array.of(1e9, 0), [2]] },
  ),
  'the number of rows': hidden([
    ['rows', 'Gather', ['shape', 'zero']],
    ['count', 'Cast', ['rows'], { to: 1 }],
    ['out', 'Mul', ['in', 'count']],
  ]),
};

describe('the probe', () => {
  test.each(Object.entries(MIXERS))('finds %s, whatever traffic comes first', async (_, file) => {
    const { logger, log } = memoryLog();
    const { server, batches } = await serve(model('m', file, UNASKED), { logger });
    expect(server.models[0].diagnostics).toEqual([]);
    await together(server, 'm', [0, 0], [0, 0], [0, 0]);
    expect((await together(server, 'm', [31337, -4242], [1, 2], [-999, 5000]))[1][1]).toBe(2);
    expect(Object.keys(await batches('m'))).toEqual(['1']);
    expect(log().match(/runs each request alone.*/g)).toEqual([expect.stringContaining("output 'y' of a request")]);
  });

  test('runs again for a longer axis, if the first requests had a length of 1', async () => {
    const line = ['FP32', ['batch', 'length']];
    // A reshape where a transpose was meant.
    const nodes = [
      ['shape', 'Shape', ['x']],
      ['swapped', 'Gather', ['shape', 'order']],
      ['columns', 'Reshape', ['x', 'swapped']],
      ['y', 'Transpose', ['columns']],
    ];
    const constants = { order: [BigInt64Array.of(1n, 0n), [2]] };
    const file = onnx({ inputs: { x: line }, outputs: { y: line }, nodes, constants });
    const { server, stats } = await serve(model('m', file, UNASKED));
    await together(server, 'm', [1], [2], [3]);
    expect((await stats('m')).execution_count).toBeLessThan(90);
    const rows = [
      [1, 2, 3],
      [31337, 4242, 7],
      [5, 5, 5],
    ];
    expect(await together(server, 'm', ...rows)).toEqual(rows);
  });

  test('leaves to a trial of each largest batch what only later rows show', async () => {
    const nodes = [
      ['ones', 'Equal', ['in', 'in']],
      ['counted', 'Cast', ['ones'], { to: 1 }],
      ['place', 'CumSum', ['counted', 'first']],
      ['is_late', 'Greater', ['place', 'room']],
      ['less', 'Mul', ['in', 'share']],
      ['out', 'Where', ['is_late', 'less', 'in']],
    ];
    const { server } = await serve(model('m', hidden(nodes, { room: float(4), share: float(0.95) }), UNASKED));
    for (const callers of [2, 4, 8]) {
      const rows = Array.from({ length: callers }, (_, index) => [index, 100]);
      expect(await together(server, 'm', ...rows)).toEqual(rows);
    }
  });

  test('is not tried where only rare values may mix the rows', async () => {
    const nodes = [
      ['most', 'ReduceMax', ['in'], { axes: [0, 1] }],
      ['part', 'Div', ['most', 'limit']],
      ['divisor', 'Max', ['part', 'one']],
      ['out', 'Div', ['in', 'divisor']],
    ];
    const { server } = await serve(model('m', hidden(nodes, { limit: float(1e6), one: float(1) }), UNASKED));
    await together(server, 'm', [1, 2], [3, 4]);
    expect((await together(server, 'm', [1, 2], [4e6, 0]))[0]).toEqual([1, 2]);
    expect(server.models[0].diagnostics).toMatchObject([{ message: expect.stringContaining('along a first axis') }]);
  });

  test('finds mixing of integers, for which it has no extreme values', async () => {
    const dims = ['batch', 1];
    const file = onnx({
      inputs: { x: ['INT64', dims] },
      outputs: { y: ['INT64', dims] },
      nodes: [
        ['shape', 'Shape', ['x']],
        ['in', 'Reshape', ['x', 'shape']],
        ['most', 'ReduceMax', ['in'], { axes: [-2] }],
        ['y', 'Expand', ['most', 'shape']],
      ],
    });
    const { server } = await serve(model('m', file, UNASKED));
    const send = async (value: number) =>
      (await server.infer('m', { inputs: { x: { data: [value], shape: [1, 1] } } })).outputs.y.data[0];
    for (const values of [...Array(20).fill([100, 100]), ...Array(20).fill([100, 101])])
      expect(await Promise.all(values.map(send))).toEqual(values.map(BigInt));
  });

  test('does not batch a model whose answers vary by themselves, and says so', async () => {
    const { logger, log } = memoryLog();
    const { server } = await serve(model('m', hidden([['out', 'RandomUniformLike', ['in']]]), UNASKED), { logger });
    while (!/runs each request alone/.test(log()))
      await Promise.all([1, 2, 3].map((x) => server.infer('m', row(x, x))));
    expect(log()).toMatch(
      /output 'y' differs from one run to the next; to batch it all the same, write `dynamic_batching/,
    );
  });

  test('lets a sound model batch, and leaves no trace in its statistics', async () => {
    const { server, stats } = await serve(model('m', scale(2), UNASKED));
    expect(await together(server, 'm', [0, 0], [1, 2], [3, 4])).toEqual([
      [0, 0],
      [2, 4],
      [6, 8],
    ]);
    const { inference_count, execution_count } = await stats('m');
    expect([inference_count, execution_count < 90]).toEqual([90, true]);
  });

  test('is not misled by requests that fail', async () => {
    const { server, stats } = await serve(model('m', LOOKUP, UNASKED));
    const send = (index: number) => server.infer('m', { inputs: { x: { data: [index], shape: [1, 1] } } });
    for (let turn = 0; turn < 10; turn++) await Promise.allSettled([777, 888].map(send));
    // Whether requests come to wait together depends on the threads' timing, so this goes on until some have.
    for (let sent = 0, runs = 0; runs === sent; runs = (await stats('m')).execution_count) {
      expect(sent, 'requests that all ran alone').toBeLessThan(30_000);
      sent += (await Promise.all(Array.from({ length: 30 }, (_, at) => send(at % 3)))).length;
    }
    const { execution_count, inference_count } = await stats('m');
    expect(execution_count).toBeLessThan(inference_count);
  });
});

describe('with dynamic_batching written', () => {
  test('a graph that mixes rows is batched, with a warning at its load', async () => {
    const nodes = [
      ['most', 'ReduceMax', ['x']],
      ['y', 'Div', ['x', 'most']],
    ];
    const { server, batches } = await serve(
      model('m', onnx({ inputs: { x: PAIR }, outputs: { y: PAIR }, nodes }), batchesOf(2)),
    );
    await Promise.all([row(255, 10), row(30, 250)].map((request) => server.infer('m', request)));
    expect(await batches('m')).toEqual({ 2: 1 });
    expect(server.models[0].diagnostics).toMatchObject([{ severity: 'warning', code: 'rows-mix' }]);
  });

  test("the probe's finding is one warning", async () => {
    const { logger, log } = memoryLog();
    const file = MIXERS['a step once any row is below -50'];
    const { server, batches } = await serve(model('m', file, batchesOf(2) + ONE_INSTANCE), { logger });
    await together(server, 'm', [1, 2], [3, 4]);
    expect(await batches('m')).toEqual({ 2: 30 });
    expect(log().match(/is batched, as its `dynamic_batching` asks, but output 'y'/g)).toHaveLength(1);
  });
});

describe('padding', () => {
  const LINE = ['FP32', ['batch', 'length']];
  const padded = (nodes, constants = {}) =>
    model(
      'm',
      onnx({ inputs: { x: LINE }, outputs: { y: ['FP32', ['batch', 1]] }, nodes, constants }),
      batchesOf(2) + parameter('nereid.pad', 'x=0') + parameter('nereid.pad_buckets', '1000'),
    );
  const ones = (length: number) => Array(length).fill(1);

  test.each([
    [
      'reads its last position',
      padded([['y', 'Gather', ['x', 'last'], { axis: 1 }]], { last: [BigInt64Array.of(-1n), [1]] }),
      [
        [1, 0],
        [1, 2, 3],
      ],
      [[5], [1, 2]],
      [5],
    ],
    [
      'averages over it',
      padded([['y', 'ReduceMean', ['x'], { axes: [1] }]]),
      [ones(99), ones(100)],
      [[4], ones(100)],
      [4],
    ],
    [
      'prefers it to negative values',
      padded([['y', 'ReduceMax', ['x'], { axes: [1] }]]),
      [[1], [1, 2]],
      [[-5], [1, 2]],
      [-5],
    ],
  ])(
    'is given up for a model that %s, though its first batches show nothing',
    async (_, files, mild, telling, right) => {
      const { logger, log } = memoryLog();
      const { server } = await serve(files, { logger });
      await together(server, 'm', ...mild);
      expect((await together(server, 'm', ...telling))[0]).toEqual(right);
      expect(log().match(/runs each request alone.*/g)).toEqual([expect.stringContaining('changes with its padding')]);
    },
  );
});

test('a quantized model with nereid.pad is told of its scale, and the way to batch it does not blame its padding', async () => {
  const LINE = ['FP32', ['batch', 'length']];
  const nodes = [
    [['bytes', 'scale', 'zero'], 'DynamicQuantizeLinear', ['x']],
    ['y', 'DequantizeLinear', ['bytes', 'scale', 'zero']],
  ];
  const padding = parameter('nereid.pad', 'x=0') + parameter('nereid.trim', 'y=1');
  const files = (config: string) =>
    model('m', onnx({ inputs: { x: LINE }, outputs: { y: LINE }, nodes }), config + padding);
  expect((await serve(files('max_batch_size: 2 '))).server.models[0].diagnostics).toMatchObject([
    {
      message: expect.stringContaining('one scale for the whole batch'),
      fix: expect.stringContaining('nereid.batching to "on"'),
    },
  ]);
  const { logger, log } = memoryLog();
  const { server, batches } = await serve(files(batchesOf(2) + parameter('nereid.batching', 'on')), { logger });
  await together(server, 'm', [1000, 1, 2], [0.3, 0.8]);
  expect([await batches('m'), log().includes('nereid.pad')]).toEqual([{ 2: 30 }, false]);
});

describe('sequences whose state the server holds', () => {
  const ONE = ['FP32', ['batch', 1]];
  /** y = total = before + the nodes' `step`. */
  const summing = (nodes, constants = {}) =>
    model(
      'm',
      onnx({
        inputs: { x: ONE, before: ONE },
        outputs: { y: ONE, total: ONE },
        nodes: [...nodes, ['total', 'Add', ['before', 'step']], ['y', 'Identity', ['total']]],
        constants,
      }),
      `max_batch_size: 2 ${ONE_INSTANCE} sequence_batching {
        max_sequence_idle_microseconds: 600000000
        oldest { max_candidate_sequences: 2 preferred_batch_size: 2 max_queue_delay_microseconds: 50000000 }
        state { input_name: "before" output_name: "total" data_type: TYPE_FP32 dims: 1 } }`,
    );
  const step = (server, values: number[], flags = {}) =>
    Promise.all(
      values.map((x, index) =>
        server.infer('m', { ...row(x), sequence: { id: index + 1, ...flags } }).then(
          ({ outputs }) => outputs.y.data[0],
          ({ code }) => code,
        ),
      ),
    );
  const LOOKING_UP = summing(
    [
      ['index', 'Cast', ['x'], { to: 7 }],
      ['step', 'Gather', ['table', 'index']],
    ],
    { table: [Float32Array.of(10, 20, 30), [3]] },
  );

  test('one whose value fails the run fails alone, and both keep their state', async () => {
    const { server, batches } = await serve(LOOKING_UP);
    expect(await step(server, [0, 1], { start: true })).toEqual([10, 20]);
    expect(await batches('m')).toEqual({ 2: 1 });
    expect(await step(server, [2, 777])).toEqual([40, 'INVALID_ARG']);
    expect(await step(server, [0, 0])).toEqual([50, 30]);
  });

  test.each(PROTOCOLS)('one whose value fails the run fails alone over %s', async (protocol) => {
    const served = await serve(LOOKING_UP);
    const send = (sequence_id: number, x: number, sequence_start = false) =>
      inferOver(protocol, served, 'm', {
        inputs: [{ name: 'x', datatype: 'FP32', shape: [1, 1], data: [x] }],
        parameters: { sequence_id, sequence_start },
      });
    expect(await Promise.all([send(1, 0, true), send(2, 1, true)])).toEqual([10, 20]);
    expect(await Promise.all([send(1, 2), send(2, 777)])).toEqual([40, expect.stringContaining('777')]);
  });

  test('run apart if the model mixes their rows', async () => {
    const { server } = await serve(summing([['step', 'ReduceMax', ['x']]]));
    expect(await step(server, [1, 1], { start: true })).toEqual([1, 1]);
    expect(await step(server, [100, 101])).toEqual([101, 102]);
    expect(await step(server, [5, 1000])).toEqual([106, 1102]);
  });

  test('run apart if their values set a size, where no probe can tell', async () => {
    const nodes = [
      ['values', 'Reshape', ['x', 'flat']],
      ['size', 'Cast', ['values'], { to: 7 }],
      ['zeros', 'ConstantOfShape', ['size']],
      ['zero', 'ReduceSum', ['zeros'], { keepdims: 0 }],
      ['step', 'Add', ['x', 'zero']],
    ];
    const { server, batches } = await serve(summing(nodes, { flat: [BigInt64Array.of(-1n), [1]] }));
    expect(await step(server, [2, 3], { start: true })).toEqual([2, 3]);
    expect(await batches('m')).toEqual({ 1: 2 });
  });

  test('a second START of a live one is logged', async () => {
    const { logger, log } = memoryLog();
    const { server } = await serve(LOOKING_UP, { logger });
    await step(server, [0, 0], { start: true, end: true });
    await step(server, [0, 0], { start: true });
    expect(log()).not.toContain('started again');
    expect(await step(server, [1, 1], { start: true })).toEqual([20, 20]);
    await expect.poll(log).toContain("sequence 1 of model 'm' was started again before its END");
  });
});
