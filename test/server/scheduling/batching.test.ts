import { describe, expect, test } from 'vitest';
import { LOOKUP, onnx, scale } from '../../support/onnx.js';
import { batchesOf, echo, model, parameter, row, serve } from '../../support/repository.js';

const range = (count: number) => Array.from({ length: count }, (_, index) => index);
const ys = (responses) => responses.map(({ outputs }) => [...outputs.y.data]);

describe('batches', () => {
  test('requests of different sizes share a batch, and each gets its own rows', async () => {
    const { server, batches, stats } = await serve(model('m', scale(10), batchesOf(4)));
    const three = { inputs: { x: { data: Float32Array.of(1, 2, 3, 4, 5, 6), shape: [3, 2] } } };
    const responses = await Promise.all([server.infer('m', three), server.infer('m', row(7, 8))]);
    expect(ys(responses)).toEqual([
      [10, 20, 30, 40, 50, 60],
      [70, 80],
    ]);
    expect(responses.map(({ outputs }) => outputs.y.data.buffer.byteLength)).toEqual([24, 8]);
    expect(await batches('m')).toEqual({ 4: 1 });
    expect(await stats('m')).toMatchObject({
      inference_count: 4,
      execution_count: 1,
      inference_stats: { success: { count: 2 } },
    });
  });

  test('lengths that arrive in turn batch by length', async () => {
    const { server, batches } = await serve(echo('m', { config: batchesOf(8) }));
    const sent = range(32).map((index) => (index % 2 ? [index] : [index, index]));
    expect(ys(await Promise.all(sent.map((values) => server.infer('m', row(...values)))))).toEqual(sent);
    expect(await batches('m')).toEqual({ 8: 4 });
  });

  test('preferred sizes go at once, and the rest after the delay', async () => {
    const { server, batches } = await serve(
      echo('m', {
        config: 'max_batch_size: 8 dynamic_batching { preferred_batch_size: [2] max_queue_delay_microseconds: 300000 }',
      }),
    );
    await Promise.all(range(5).map((index) => server.infer('m', row(index))));
    expect(await batches('m')).toEqual({ 1: 1, 2: 2 });
  });

  test('max_batch_size alone batches, unless that is turned off, and the served config is unchanged', async () => {
    const slow = (name: string, more = '') => echo(name, { delayMs: 30, config: `max_batch_size: 8 ${more}` });
    const { server, stats, get } = await serve({ ...slow('on'), ...slow('off', parameter('nereid.batching', 'off')) });
    await Promise.all(['on', 'off'].flatMap((name) => range(8).map((index) => server.infer(name, row(index)))));
    expect((await stats('on')).execution_count).toBeLessThan(8);
    expect((await stats('off')).execution_count).toBe(8);
    expect(await get('/v2/models/on/config')).not.toHaveProperty('dynamic_batching');
  });
});

describe('callers are kept apart', () => {
  test("one request's data fails only that request", async () => {
    const { server } = await serve(model('m', LOOKUP, batchesOf(3)));
    const outcomes = await Promise.allSettled(
      [0, 777, 2].map((index) => server.infer('m', { inputs: { x: { data: [index], shape: [1, 1] } } })),
    );
    expect(outcomes).toMatchObject([
      { value: { outputs: { y: { data: Float32Array.of(10) } } } },
      { reason: { code: 'INVALID_ARG', message: expect.stringContaining('777') } },
      { value: { outputs: { y: { data: Float32Array.of(30) } } } },
    ]);
  });

  test('an output with no row per request is never divided', async () => {
    const flatten = onnx({
      inputs: { x: ['FP32', ['batch', 2]] },
      outputs: { y: ['FP32', ['rows', 1]] },
      nodes: [['y', 'Reshape', ['x', 'column']]],
      constants: { column: [BigInt64Array.of(-1n, 1n), [2]] },
    });
    const { server, batches } = await serve(model('m', flatten, batchesOf(2)));
    expect(ys(await Promise.all([server.infer('m', row(1, 2)), server.infer('m', row(3, 4))]))).toEqual([
      [1, 2],
      [3, 4],
    ]);
    // With no second request to wait for, this is answered only because the model no longer batches.
    expect(ys([await server.infer('m', row(5, 6))])).toEqual([[5, 6]]);
    expect(await batches('m')).toEqual({ 1: 3 });
  });

  const positives = onnx({
    inputs: { x: ['FP32', ['batch', 2]] },
    outputs: { y: ['FP32', ['batch', 1]] },
    nodes: [
      ['mask', 'Greater', ['x', 'zero']],
      ['found', 'NonZero', ['mask']],
      ['places', 'Transpose', ['found']],
      ['values', 'GatherND', ['x', 'places']],
      ['y', 'Unsqueeze', ['values', 'one']],
    ],
    constants: { zero: [Float32Array.of(0), []], one: [BigInt64Array.of(1n), [1]] },
  });

  test('detections whose count equals the batch size by chance stay with their caller', async () => {
    const { server } = await serve(model('m', positives, batchesOf(2)));
    expect(ys(await Promise.all([server.infer('m', row(7, 8)), server.infer('m', row(0, 0))]))).toEqual([[7, 8], []]);
    expect(server.models[0].diagnostics).toMatchObject([
      { code: 'unbatchable', message: expect.stringContaining('NonZero') },
    ]);
  });

  test.each([
    ['equal', [1, 1]],
    ['unequal', [1, 5]],
  ])('a model that normalises over its rows is found out by %s requests', async (_, values) => {
    const dims = ['n', 1];
    const softmax = onnx({
      inputs: { x: ['FP32', dims] },
      outputs: { y: ['FP32', dims] },
      nodes: [['y', 'Softmax', ['x'], { axis: 0 }]],
    });
    const { server, batches } = await serve(model('m', softmax, batchesOf(2)));
    expect(ys(await Promise.all(values.map((value) => server.infer('m', row(value)))))).toEqual([[1], [1]]);
    expect(await batches('m')).toEqual({ 1: 2 });
  });

  test('mixing that equal requests hide is found by the first unequal ones', async () => {
    const dims = ['n', 1];
    const nodes = [
      ['most', 'ReduceMax', ['x']],
      ['y', 'Div', ['x', 'most']],
    ];
    const { server, batches } = await serve(
      model('m', onnx({ inputs: { x: ['FP32', dims] }, outputs: { y: ['FP32', dims] }, nodes }), batchesOf(2)),
    );
    for (const values of [
      [3, 3],
      [8, 2],
    ]) {
      expect(ys(await Promise.all(values.map((value) => server.infer('m', row(value)))))).toEqual([[1], [1]]);
    }
    expect(await batches('m')).toEqual({ 1: 2, 2: 1 });
  });

  test.each([
    ['the file names another axis as the batch', scale(1, ['time', 'batch_size']), undefined],
    ['max_batch_size is written as 0', scale(1, ['a', 'b']), 'max_batch_size: 0'],
  ])('completion adds no batching where %s', async (_, file, config) => {
    const { get } = await serve(model('m', file, config));
    expect(await get('/v2/models/m/config')).toMatchObject({ max_batch_size: 0, input: [{ dims: [-1, -1] }] });
  });

  test('the owner can vouch for such a model', async () => {
    const { server, batches } = await serve(model('m', positives, batchesOf(2) + parameter('nereid.batching', 'on')));
    expect(ys(await Promise.all([server.infer('m', row(7, 0)), server.infer('m', row(0, 8))]))).toEqual([[7], [8]]);
    expect(await batches('m')).toEqual({ 2: 1 });
  });

  test('rows that compare the whole batch are not shared out', async () => {
    const nodes = [
      ['transposed', 'Transpose', ['x']],
      ['y', 'MatMul', ['x', 'transposed']],
    ];
    const similarity = onnx({
      inputs: { x: ['FP32', ['batch', 1]] },
      outputs: { y: ['FP32', ['batch', 'batch']] },
      nodes,
    });
    const { server } = await serve(model('m', similarity, batchesOf(2)));
    expect(ys(await Promise.all([server.infer('m', row(2)), server.infer('m', row(3))]))).toEqual([[4], [9]]);
  });
});

describe('nereid.fixed_batch', () => {
  test.each([
    [1, 'true'],
    [4, 'true'],
    [4, '4'],
    [4, '1'],
  ])('a model exported at %i takes any size, given "%s"', async (exported, value) => {
    const { server } = await serve(model('m', scale(2, [exported, 2]), parameter('nereid.fixed_batch', value)));
    expect((await server.metadata('m')).inputs[0].shape).toEqual([-1, 2]);
    const requests = [1, 3, 4, 9, 2, 1, 50].map(async (rows) => {
      const data = Float32Array.from(range(rows * 2), (index) => rows * 1000 + index);
      const { outputs } = await server.infer('m', { inputs: { x: { data, shape: [rows, 2] } } });
      expect(outputs.y).toEqual({ datatype: 'FP32', shape: [rows, 2], data: data.map((item) => item * 2) });
    });
    await Promise.all(requests);
  });
});

describe('the queue', () => {
  /** Requests wait in this queue until four are there. */
  const waiting = (policy = '') => echo('m', { config: batchesOf(4, policy) });

  test('a higher priority is batched first', async () => {
    const { server } = await serve(waiting('priority_levels: 3 default_priority_level: 2'));
    const order: number[] = [];
    await Promise.all(
      [3, 0, 1, 2].map((priority, index) =>
        server.infer('m', { ...row(index), priority }).then(() => order.push(index)),
      ),
    );
    expect(order).toEqual([2, 1, 3, 0]);
  });

  test('a timeout fires while the only instance is still busy', async () => {
    const { server, stats } = await serve(echo('m', { delayMs: 1500, config: 'max_batch_size: 1' }));
    server.infer('m', row(1)).catch(() => {});
    await expect(server.infer('m', { ...row(2), queueTimeoutMs: 20 })).rejects.toMatchObject({
      code: 'UNAVAILABLE',
      message: expect.stringContaining('Request timeout expired'),
    });
    expect((await stats('m')).inference_stats).toMatchObject({ success: { count: 0 }, fail: { count: 1 } });
  });

  test("the policy's timeout applies to every request", async () => {
    const { server } = await serve(waiting('default_queue_policy { default_timeout_microseconds: 1000 }'));
    await expect(server.infer('m', row(1))).rejects.toThrow('Request timeout expired');
  });

  test.each([
    ['requests', waiting('default_queue_policy { max_queue_size: 1 }'), {}, 'max_queue_size'],
    ['bytes', waiting(), { maxQueueByteSize: 5000 }, '--max-queue-byte-size'],
  ])('a queue full of %s refuses at once, and names its limit', async (_, files, options, limit) => {
    const { server, post } = await serve(files, options);
    server.infer('m', row(...range(1000))).catch(() => {});
    const refused = await post('m', { inputs: [{ name: 'x', datatype: 'FP32', shape: [1, 1], data: [1] }] });
    expect([refused.status, refused.headers.get('retry-after')]).toEqual([503, '1']);
    expect((await refused.json()).error).toMatch(new RegExp(`^Exceeds maximum queue size.*${limit}`));
  });

  test('an aborted request is never run', async () => {
    const { server, stats } = await serve(waiting());
    const controller = new AbortController();
    const aborted = server.infer('m', row(99), { signal: controller.signal });
    controller.abort();
    await expect(aborted).rejects.toMatchObject({ code: 'CANCELLED' });
    await Promise.all(range(4).map((index) => server.infer('m', row(index))));
    expect(await stats('m')).toMatchObject({ inference_count: 4, inference_stats: { fail: { count: 1 } } });
  });

  test('an HTTP caller who leaves gives up its place', async () => {
    const { post, stats } = await serve(waiting('default_queue_policy { max_queue_size: 1 }'));
    const controller = new AbortController();
    const body = { inputs: [{ name: 'x', datatype: 'FP32', shape: [1, 1], data: [1] }] };
    const both = [0, 1].map(() => post('m', body, { signal: controller.signal }));
    // The refusal of one shows that the other is queued.
    expect((await Promise.race(both)).status).toBe(503);
    controller.abort();
    await Promise.allSettled(both);
    await expect.poll(() => stats('m')).toMatchObject({ inference_count: 0, inference_stats: { fail: { count: 2 } } });
  });

  test('preserve_ordering holds back an answer that is ready early', async () => {
    for (const [preserve, expected] of [
      [false, [1, 2, 0, 3]],
      [true, [0, 1, 2, 3]],
    ]) {
      const { server, stats } = await serve(echo('m', { config: batchesOf(2, `preserve_ordering: ${preserve}`) }));
      const order: number[] = [];
      const send = (index: number, ...values: number[]) =>
        server.infer('m', row(...values)).then(() => order.push(index));
      const early = [send(0, 1), send(1, 1, 1), send(2, 1, 1)];
      await expect.poll(() => stats('m')).toMatchObject({ inference_count: 2 });
      await Promise.all([...early, send(3, 1)]);
      expect(order).toEqual(expected);
    }
  });
});
