import { describe, expect, test } from 'vitest';
import { LOOKUP, scale } from '../../support/onnx.js';
import { batchesOf, diagnose, echo, ensemble, model, parameter, row, serve } from '../../support/repository.js';

const SPLIT = parameter('nereid.split', 'true');
const range = (count: number) => Array.from({ length: count }, (_, index) => index);
const rows = (count: number) => ({ inputs: { x: { data: Float32Array.from(range(2 * count)), shape: [count, 2] } } });

describe('a request of more rows than max_batch_size', () => {
  test('is refused by default, with the parameter that allows it', async () => {
    const { server } = await serve(model('m', scale(3), 'max_batch_size: 4'));
    await expect(server.infer('m', rows(5))).rejects.toThrow(/must be <= 4.*nereid\.split/);
  });

  test('runs in parts on any instance, and comes back whole and in order', async () => {
    const config = `max_batch_size: 4 instance_group { kind: KIND_CPU count: 3 } ${SPLIT}`;
    const { server, batches } = await serve(model('m', scale(3), config));
    const { y } = (await server.infer('m', rows(403))).outputs;
    expect([y.shape, [...y.data]]).toEqual([[403, 2], range(806).map((x) => 3 * x)]);
    expect(await batches('m')).toEqual({ 4: 100, 3: 1 });
  });

  test("shares its last part's batch with other callers", async () => {
    const { server, batches } = await serve(model('m', scale(2), batchesOf(4) + SPLIT));
    const [large, small] = await Promise.all([server.infer('m', rows(7)), server.infer('m', row(50, 60))]);
    expect([...large.outputs.y.data]).toEqual(range(14).map((x) => 2 * x));
    expect([...small.outputs.y.data]).toEqual([100, 120]);
    expect(await batches('m')).toEqual({ 4: 2 });
  });

  test('may hold strings, go through an ensemble, and ask for classes', async () => {
    const { server, post } = await serve({
      ...echo('text', { type: 'BYTES', dims: '1', config: `max_batch_size: 2 ${SPLIT}` }),
      ...model('step', scale(-1), 'max_batch_size: 2'),
      ...ensemble(
        'chain',
        ['x FP32 2'],
        ['y FP32 2'],
        [['step', { x: 'x' }, { y: 'y' }]],
        `max_batch_size: 2 ${SPLIT}`,
      ),
    });
    const words = ['a', '', 'ccc', 'é', 'five'];
    expect((await server.infer('text', { inputs: { x: { data: words, shape: [5, 1] } } })).outputs.y.data).toEqual(
      words,
    );
    const reply = await post('chain', {
      inputs: [{ name: 'x', datatype: 'FP32', shape: [3, 2], data: [1, 2, 4, 3, 5, 6] }],
      outputs: [{ name: 'y', parameters: { classification: 1 } }],
    });
    expect((await reply.json()).outputs[0].data).toEqual(['-1.000000:0', '-3.000000:1', '-5.000000:0']);
  });

  test('fails as a whole if one part does', async () => {
    const { server } = await serve(model('m', LOOKUP, `max_batch_size: 2 ${SPLIT}`));
    const lookUp = (...data: number[]) => server.infer('m', { inputs: { x: { data, shape: [data.length, 1] } } });
    await expect(lookUp(0, 1, 2, 7, 0)).rejects.toThrow(/out of data bounds/);
    expect([...(await lookUp(2, 1, 0)).outputs.y.data]).toEqual([30, 20, 10]);
  });

  test('takes its parts out of the queue when it is cancelled', async () => {
    const { server, stats } = await serve(echo('m', { config: `max_batch_size: 2 ${SPLIT}`, delayMs: 200 }));
    const abort = new AbortController();
    const cancelled = server.infer('m', rows(2000), { signal: abort.signal });
    abort.abort();
    await expect(cancelled).rejects.toMatchObject({ code: 'CANCELLED' });
    await server.infer('m', row(1));
    expect((await stats('m')).execution_count).toBeLessThan(100);
  });

  test.each([
    [2 * 4096, ''],
    [2 * 4096, 'dynamic_batching { default_queue_policy { max_queue_size: 3 } }'],
  ])('may have %d rows and no more, however few bytes they hold', async (most, more) => {
    const { post } = await serve(echo('m', { config: `max_batch_size: 2 ${SPLIT} ${more}` }));
    const send = (count: number) =>
      post('m', { inputs: [{ name: 'x', datatype: 'FP32', shape: [count, 0], data: [] }] });
    expect((await (await send(most)).json()).outputs[0].shape).toEqual([most, 0]);
    const reply = await send(most + 1);
    expect([reply.status, (await reply.json()).error]).toEqual([400, expect.stringContaining(`at most ${most};`)]);
  });

  test.each([
    ['has no batch axis', echo('m', { config: SPLIT })],
    ['has sequences', echo('m', { config: `max_batch_size: 2 sequence_batching {} ${SPLIT}` })],
  ])('cannot be split by a model that %s', async (why, files) => {
    expect(await diagnose(files)).toMatchObject([{ code: 'invalid-parameter', message: expect.stringContaining(why) }]);
  });
});
