/** Requests of unlike lengths in one batch: padded, or ragged. */

import { describe, expect, test } from 'vitest';
import { onnx } from '../../support/onnx.js';
import { batchesOf, diagnose, echo, model, parameter, row, serve } from '../../support/repository.js';

const values = (length: number) => Array.from({ length }, (_, index) => index + 1);

describe('padding', () => {
  const LINE = ['FP32', ['batch', 'length']];
  /** Each element is less the row's largest, so that a wrong pad value would show. */
  const BELOW_TOP = onnx({
    inputs: { x: LINE },
    outputs: { y: LINE, top: ['FP32', ['batch', 1]] },
    nodes: [
      ['top', 'ReduceMax', ['x'], { axes: [1] }],
      ['y', 'Sub', ['x', 'top']],
    ],
  });
  const padded = (trim = 'y=1', pad = 'x=-Infinity') =>
    parameter('nereid.pad', pad) + (trim && parameter('nereid.trim', trim));

  test('each caller gets its own length and values back', async () => {
    const { server, batches } = await serve(model('m', BELOW_TOP, batchesOf(3) + padded()));
    const responses = await Promise.all([[-5], [-7, -4, -9], [-1, -2]].map((x) => server.infer('m', row(...x))));
    expect(responses.map(({ outputs: { y, top } }) => [y.shape, [...y.data], top.data[0]])).toEqual([
      [[1, 1], [0], -5],
      [[1, 3], [-3, 0, -5], -4],
      [[1, 2], [0, -1], -1],
    ]);
    expect(await batches('m')).toEqual({ 3: 1 });
  });

  test('requests group by length, and a batch is padded only to its longest', async () => {
    const { server } = await serve({
      'm/config.pbtxt':
        batchesOf(2) +
        padded('', 'x=0') +
        parameter('nereid.pad_buckets', '10, 100') +
        parameter('nereid.batching', 'on'),
      'm/1/model.js': `export default {
        inputs: { x: { datatype: 'FP32', dims: [-1] } }, outputs: { y: { datatype: 'FP32', dims: [1] } },
        execute: ({ x }) => ({ y: new Float32Array(x.shape[0]).fill(x.shape[1]) }) }`,
    });
    const responses = await Promise.all([2, 50, 10, 11].map((length) => server.infer('m', row(...values(length)))));
    expect(responses.map(({ outputs }) => outputs.y.data[0])).toEqual([10, 50, 10, 50]);
  });

  test('a pad value that changes the answers ends batching, and reaches no caller', async () => {
    const { server } = await serve(model('m', BELOW_TOP, batchesOf(2) + padded('y=1', 'x=0')));
    await Promise.all([[1], [2]].map((x) => server.infer('m', row(...x))));
    const responses = await Promise.all([[-5], [-7, -4]].map((x) => server.infer('m', row(...x))));
    expect(responses.map(({ outputs }) => outputs.top.data[0])).toEqual([-5, -4]);
  });

  test('an output may follow the length on several axes, and must account for each', async () => {
    const square = (trim: string) => ({
      'm/config.pbtxt': batchesOf(2) + padded(trim, 'x=0'),
      'm/1/model.js': `export default {
        inputs: { x: { datatype: 'FP32', dims: [-1] } }, outputs: { y: { datatype: 'FP32', dims: [-1, -1] } },
        execute: ({ x: { shape: [rows, n] } }) => ({ y: { shape: [rows, n, n], data: new Float32Array(rows * n * n) } }) }`,
    });
    expect((await diagnose(square('y=1')))[0].fix).toContain('add "y=2"');
    const { server, batches } = await serve(square('y=1, y=2'));
    const responses = await Promise.all([2, 3].map((length) => server.infer('m', row(...values(length)))));
    expect([...responses.map(({ outputs }) => `${outputs.y.shape}`), await batches('m')]).toEqual([
      '1,2,2',
      '1,3,3',
      { 2: 1 },
    ]);
  });

  test.each([
    [padded(''), 'add "y=1"'],
    [padded('y=2'), 'cannot cut axis 2'],
    [padded('y=1', 'z=0'), "no such tensor as 'z'"],
    [padded('y=1', 'x=zero'), "the padding of input 'x'"],
    [padded('y=1', 'x'), 'takes a list such as'],
  ])('a mistake in %s is named', async (config, text) => {
    const [{ message, fix }] = await diagnose(echo('m', { config: `max_batch_size: 2 ${config}` }));
    expect(`${message}; ${fix}`).toContain(text);
  });
});

describe('ragged batches', () => {
  const config = (more: string) =>
    `${batchesOf(3)} input { name: "x" data_type: TYPE_FP32 dims: -1 allow_ragged_batch: true } ${more}`;
  const send = (server) => Promise.all([3, 4, 5].map((length) => server.infer('m', row(...values(length)))));

  test('a flat output is scattered back', async () => {
    const FLAT = ['FP32', ['all']];
    const graph = onnx({ inputs: { x: FLAT }, outputs: { y: FLAT }, nodes: [['y', 'Neg', ['x']]] });
    const scatter =
      'output { name: "y" data_type: TYPE_FP32 dims: -1 } batch_output { target_name: "y" source_input: "x" }';
    const { server, batches } = await serve(model('m', graph, config(scatter)));
    expect((await send(server)).map(({ outputs: { y } }) => [y.shape, [...y.data]])).toEqual(
      [3, 4, 5].map((length) => [[1, length], values(length).map((value) => -value)]),
    );
    expect(await batches('m')).toEqual({ 3: 1 });
  });

  test.each([
    ['ELEMENT_COUNT', '[3] 3,4,5'],
    ['ACCUMULATED_ELEMENT_COUNT', '[3] 3,7,12'],
    ['ACCUMULATED_ELEMENT_COUNT_WITH_ZERO', '[4] 0,3,7,12'],
    ['MAX_ELEMENT_COUNT_AS_SHAPE', '[5] 0,0,0,0,0'],
    ['ITEM_SHAPE', '[3,1] 3,4,5'],
    ['ITEM_SHAPE_FLATTEN', '[3] 3,4,5'],
  ])('the batch input BATCH_%s is %s', async (kind, seen) => {
    const { server } = await serve({
      'm/config.pbtxt': config(
        `batch_input { kind: BATCH_${kind} target_name: "b" data_type: TYPE_FP32 source_input: "x" }`,
      ),
      'm/1/model.js': `export default {
        inputs: { x: { datatype: 'FP32', dims: [-1] }, b: { datatype: 'FP32', dims: [-1] } },
        outputs: { y: { datatype: 'BYTES', dims: [1] } },
        execute: ({ x, b }) => ({ y: Array(3).fill(x.shape + ': [' + b.shape + '] ' + b.data) }) }`,
    });
    expect((await send(server))[2].outputs.y.data).toEqual([`12: ${seen}`]);
  });
});
