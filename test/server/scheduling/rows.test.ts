/** Requests that are scheduled as groups of rows: texts at their own lengths, and lists longer than a batch. */

import { describe, expect, test } from 'vitest';
import type { Node } from '../../../benches/onnx.js';
import { onnx } from '../../support/onnx.js';
import { ensemble, model, parameter, serve } from '../../support/repository.js';
import { lookupModel, tokenizerJson } from '../../support/text.js';

const FLOAT = 1;

/** A text model whose nodes read `ids` and `mask` as floats, and write `y`. */
function textModel(nodes: Node[], dims: (number | string)[] = ['batch', 1]): Uint8Array {
  const TOKENS = ['INT64', ['batch', 'length']];
  return onnx({
    inputs: { input_ids: TOKENS, attention_mask: TOKENS },
    outputs: { y: ['FP32', dims] },
    nodes: [
      ['ids', 'Cast', ['input_ids'], { to: FLOAT }],
      ['mask', 'Cast', ['attention_mask'], { to: FLOAT }],
      ['kept', 'Mul', ['ids', 'mask']],
      ['total', 'ReduceSum', ['kept', 'one']],
      ...nodes,
    ],
    constants: {
      one: [BigInt64Array.of(1n), [1]],
      fourth: [BigInt64Array.of(3n), [1]],
      five: [Float32Array.of(5), []],
    },
  });
}

const MASKED_SUM = textModel([['y', 'Identity', ['total']]]);
const PAD_ID = 9;
const LENGTH = 20;

/** Texts of ids 2, 3, 4 and so on, each of its given length and padded to one. */
function texts(...lengths: number[]) {
  const tensor = (real: (row: number) => number, pad: number) => ({
    data: lengths.flatMap((length, row) => Array.from({ length: LENGTH }, (_, at) => (at < length ? real(row) : pad))),
    shape: [lengths.length, LENGTH],
  });
  return { inputs: { input_ids: tensor((row) => row + 2, PAD_ID), attention_mask: tensor(() => 1, 0) } };
}

describe('a request of padded texts', () => {
  const CONFIG = 'max_batch_size: 8 ';

  test('runs by length with no settings, comes back in order, and counts once', async () => {
    const { server, batches, stats } = await serve(model('m', MASKED_SUM, CONFIG));
    const { y } = (await server.infer('m', texts(2, 20, 2, 10, 2))).outputs;
    expect([y.shape, [...y.data]]).toEqual([
      [5, 1],
      [2 * 2, 20 * 3, 2 * 4, 10 * 5, 2 * 6],
    ]);
    expect(await batches('m')).toEqual({ 2: 1, 3: 1 });
    expect(await stats('m')).toMatchObject({ inference_count: 5, inference_stats: { success: { count: 1 } } });
  });

  test('keeps its padding if the model reads it', async () => {
    const { server, batches } = await serve(model('m', textModel([['y', 'ReduceSum', ['ids', 'one']]]), CONFIG));
    expect([...(await server.infer('m', texts(2, 20))).outputs.y.data]).toEqual([2 * 2 + 18 * PAD_ID, 20 * 3]);
    expect(await batches('m')).toEqual({ 2: 1 });
  });

  test('keeps its padding if that shows only beside a short text, whichever texts come first', async () => {
    // The largest of id − 5 over the real tokens, and of 0 for each token of padding.
    const maxPooling = textModel([
      ['centred', 'Sub', ['ids', 'five']],
      ['masked', 'Mul', ['centred', 'mask']],
      ['y', 'ReduceMax', ['masked'], { axes: [1] }],
    ]);
    const { server } = await serve(model('m', maxPooling, CONFIG));
    const first = texts(6, 6);
    first.inputs.input_ids.data.fill(40, 4, 5).fill(40, LENGTH + 4, LENGTH + 5);
    expect([...(await server.infer('m', first)).outputs.y.data]).toEqual([35, 35]);
    expect([...(await server.infer('m', texts(2, 20))).outputs.y.data].map((y) => y + 0)).toEqual([0, -2]);
  });

  test('keeps its padding if the caller gets a value for each token', async () => {
    const { server } = await serve(model('m', textModel([['y', 'Identity', ['ids']]], ['batch', 'length']), CONFIG));
    const request = texts(2, 12);
    expect([...(await server.infer('m', request)).outputs.y.data]).toEqual(request.inputs.input_ids.data);
  });

  test('stays whole if its rows depend on each other, even where the config asks for batching', async () => {
    const lessTheLargest = textModel([
      ['largest', 'ReduceMax', ['total'], { axes: [0] }],
      ['y', 'Sub', ['total', 'largest']],
    ]);
    const { server } = await serve(model('m', lessTheLargest, `${CONFIG} dynamic_batching { }`));
    expect([...(await server.infer('m', texts(2, 20))).outputs.y.data]).toEqual([2 * 2 - 20 * 3, 0]);
  });

  test('runs whole after all if the model refuses a text that short', async () => {
    const needsFourTokens = textModel([
      ['picked', 'Gather', ['kept', 'fourth'], { axis: 1 }],
      ['y', 'Add', ['total', 'picked']],
    ]);
    const { server, stats } = await serve(model('m', needsFourTokens, CONFIG));
    expect([...(await server.infer('m', texts(5, 20))).outputs.y.data]).toEqual([6 * 2, 21 * 3]);
    expect([...(await server.infer('m', texts(2, 20))).outputs.y.data]).toEqual([2 * 2, 21 * 3]);
    expect((await stats('m')).inference_stats).toMatchObject({ success: { count: 2 }, fail: { count: 0 } });
  });

  test('is divided to keep to nereid.max_batch_tokens', async () => {
    const { server, batches } = await serve(model('m', MASKED_SUM, CONFIG + parameter('nereid.max_batch_tokens', 60)));
    const { y } = (await server.infer('m', texts(20, 20, 20, 20, 20, 20, 20))).outputs;
    expect([...y.data]).toEqual([40, 60, 80, 100, 120, 140, 160]);
    expect(await batches('m')).toEqual({ 3: 2, 1: 1 });
  });
});

describe('a pipeline of built-in steps', () => {
  const VECTORS = { good: [1, 0], bad: [0, 1], '[PAD]': [50, 50] };
  const TOKENS = { input_ids: 'ids', attention_mask: 'mask' };
  const STEPS = [
    ['tokens', { text: 'text' }, TOKENS],
    ['vectors', TOKENS, { states: 'states' }],
  ];
  const POOLING = ['pool', { last_hidden_state: 'states', attention_mask: 'mask' }, { embedding: 'embedding' }];
  const MASK = 'name: "attention_mask" data_type: TYPE_INT32 dims: -1';
  const FILES = {
    'tokens/1/tokenizer.json': tokenizerJson(),
    'tokens/config.pbtxt': `output { ${MASK} } output { name: "input_ids" data_type: TYPE_INT64 dims: -1 }
      ${parameter('add_special_tokens', 'false')} ${parameter('max_length', 30)}`,
    ...model('vectors', lookupModel('states', VECTORS), 'max_batch_size: 4'),
    'pool/1/.keep': '',
    'pool/config.pbtxt': `backend: "pooling" input { ${MASK} } input { name: "last_hidden_state" data_type: TYPE_FP32 dims: [-1, -1] }`,
    ...ensemble('embed', ['text STRING 1'], ['embedding FP32 2'], [...STEPS, POOLING], 'max_batch_size: 4'),
    ...ensemble('raw', ['text STRING 1'], ['states FP32 -1,2'], STEPS, 'max_batch_size: 4'),
  };
  /** One good word among `length`, so that its mean vector is [1, length - 1] ÷ length. */
  const text = (length: number) => ['good', ...Array(length - 1).fill('bad')].join(' ');
  const list = (lengths: number[]) => ({ inputs: { text: { data: lengths.map(text), shape: [lengths.length, 1] } } });

  test('runs each text at its own length where pooling skips the padding', async () => {
    const { server, batches } = await serve(FILES);
    const { embedding } = (await server.infer('embed', list([2, 16, 2, 8]))).outputs;
    expect([...embedding.data]).toEqual([1 / 2, 1 / 2, 1 / 16, 15 / 16, 1 / 2, 1 / 2, 1 / 8, 7 / 8]);
    expect(await batches('vectors')).toEqual({ 2: 2 });
  });

  test('takes a list of any length as one request', async () => {
    const { server, stats } = await serve(FILES);
    const lengths = Array.from({ length: 1001 }, (_, row) => (row === 777 ? 40 : 1 + ((row * 7) % 29)));
    const { outputs, parameters } = await server.infer('embed', list(lengths));
    const firstValues = [...outputs.embedding.data].filter((_, index) => index % 2 === 0);
    expect(firstValues).toEqual(lengths.map((length) => Math.fround(1 / Math.min(length, 30))));
    expect(parameters.truncated_rows).toBe('777');
    expect(await stats('embed')).toMatchObject({ inference_count: 1001, inference_stats: { success: { count: 1 } } });
  });

  test("names a bad row by its place in the caller's list, and counts one failure", async () => {
    const { server, stats } = await serve(FILES);
    const request = { ...list(Array(50).fill(3).with(41, 31)), parameters: { truncate: false } };
    await expect(server.infer('embed', request)).rejects.toThrow('row 41: the text has 31 tokens');
    expect((await stats('embed')).inference_stats).toMatchObject({ success: { count: 0 }, fail: { count: 1 } });
  });

  test("does not give a cached output's zeroed padding to a caller who reads it", async () => {
    const cached = model(
      'vectors',
      lookupModel('states', VECTORS),
      'max_batch_size: 4 response_cache { enable: true }',
    );
    const { server } = await serve({ ...FILES, ...cached }, { responseCacheByteSize: 1 << 20 });
    await server.infer('embed', list([1, 20]));
    expect([...(await server.infer('raw', list([1, 20]))).outputs.states.data.slice(0, 4)]).toEqual([1, 0, 50, 50]);
  });

  test('takes a long list through an ensemble around it', async () => {
    const step = ['embed', { text: 'text' }, { embedding: 'embedding' }];
    const outer = ensemble('outer', ['text STRING 1'], ['embedding FP32 2'], [step], 'max_batch_size: 4');
    const { server } = await serve({ ...FILES, ...outer });
    expect([...(await server.infer('outer', list(Array(9).fill(2)))).outputs.embedding.data]).toEqual(
      Array(18).fill(0.5),
    );
  });

  test.each([
    ['mixes rows', ['share FP32 2'], [...STEPS, POOLING, ['softmax', { x: 'embedding' }, { y: 'share' }]]],
    ['returns padded tokens', ['ids INT64 -1'], [['tokens', { text: 'text' }, { input_ids: 'ids' }]]],
  ])('refuses a long list if it %s, since parts would change the answer', async (_, outputs, steps) => {
    const PAIRS = ['FP32', ['batch', 2]];
    const overTheList = onnx({
      inputs: { x: PAIRS },
      outputs: { y: PAIRS },
      nodes: [['y', 'Softmax', ['x'], { axis: 0 }]],
    });
    const { server } = await serve({
      ...FILES,
      ...model('softmax', overTheList, 'max_batch_size: 4'),
      ...ensemble('e', ['text STRING 1'], outputs, steps, 'max_batch_size: 4'),
    });
    await expect(server.infer('e', list([1, 1, 1, 1, 1]))).rejects.toThrow(/must be <= 4.*nereid\.split/);
  });

  test('pads the tokens of a long list to its longest text', async () => {
    const { server } = await serve(FILES);
    const { states } = (await server.infer('raw', list([1, 1, 1, 1, 2]))).outputs;
    expect(states.shape).toEqual([5, 2, 2]);
    expect([...states.data.slice(12)]).toEqual([1, 0, 0, 0, 1, 0, 0, 1]);
  });

  test('refuses a list whose response would be too large, before it has all run', async () => {
    const { server, stats } = await serve(FILES, { maxTotalResponseByteSize: 100_000 });
    await expect(server.infer('raw', list(Array(2000).fill(30)))).rejects.toThrow('a response of 480000 bytes exceeds');
    expect((await stats('tokens')).inference_count).toBeLessThan(100);
  });
});
