/** `embed`, `rerank` and inputs without a shape, which the library and the client must treat alike. */

import { createClient } from 'nereid-server/client';
import { describe, expect, onTestFinished, test } from 'vitest';
import { batchesOf, echo, serve } from '../../support/repository.js';
import { TASK_MODELS } from '../../support/tasks.js';

const MODELS = {
  ...TASK_MODELS,
  ...echo('rows', { type: 'BYTES', dims: '1', config: 'max_batch_size: 4' }),
  ...echo('list', { type: 'BYTES' }),
  ...echo('one', { type: 'BYTES', dims: '1' }),
  ...echo('floats'),
};

const lists = (vectors: Float32Array[]) => vectors.map((vector) => [...vector]);

describe.each(['library', 'http', 'ws'])('%s', (way) => {
  async function start(options = {}, more = {}) {
    const { server, url } = await serve({ ...MODELS, ...more }, options);
    if (way === 'library') return { server, caller: server };
    const caller = createClient(url.replace('http', way));
    onTestFinished(() => caller.close());
    return { server, caller };
  }

  test('embed and rerank give plain values, and report truncation', async () => {
    const { caller } = await start({ modelControlMode: 'lazy' });
    expect(await caller.embed('vectors', 'good bad bad', { promptName: 'kind', dimensions: 2 })).toEqual({
      embeddings: [Float32Array.of(2, 2)],
      modelVersion: '1',
      tokenCount: 6,
      truncated: [],
    });
    const texts = [...Array(2049).fill('bad'), 'good '.repeat(9)];
    const { embeddings, ...rest } = await caller.embed('acme/vectors', texts);
    expect(lists(embeddings)).toEqual([...Array(2049).fill([0, 1]), [6, 0]]);
    expect(rest).toEqual({ modelVersion: '1', tokenCount: 2049 * 3 + 8, truncated: [2049] });
    await expect(caller.embed('vectors', texts, { truncate: false })).rejects.toThrow('input[2049]: the text has');
    expect((await caller.embed('vectors', [])).embeddings).toEqual([]);

    expect(await caller.rerank('ranker', 'paris', ['good', 'bad '.repeat(9), 'good good'], { topN: 2 })).toEqual({
      results: [
        { index: 2, score: 102, document: 'good good' },
        { index: 0, score: 101, document: 'good' },
      ],
      modelVersion: '1',
      truncated: [1],
    });
  });

  test('strings and bytes take their shape from the model, and are copied at the call', async () => {
    const { caller } = await start({ modelControlMode: 'lazy' });
    const y = async (name: string, x: unknown) => {
      const { shape, data } = (await caller.infer(name, { inputs: { x } })).outputs.y;
      return [shape, data];
    };
    const bytes = Buffer.from('hi');
    const sent = y('rows', bytes);
    bytes.fill(0);
    expect(await sent).toEqual([[1, 1], ['hi']]);
    expect(await y('rows', ['', Buffer.from('b')])).toEqual([
      [2, 1],
      ['', 'b'],
    ]);
    expect(await y('list', ['a', 'b'])).toEqual([[2], ['a', 'b']]);
    expect(await y('one', '')).toEqual([[1], ['']]);
    const streamed = await caller.stream('one', { inputs: { x: 'a' } }).next();
    expect(streamed.value.outputs.y.data).toEqual(['a']);
  });

  test('mistakes name their cause, and only a model of images embeds bytes', async () => {
    const { server, caller } = await start();
    const signal = AbortSignal.abort();
    const mistakes = [
      [() => caller.infer('one', { inputs: { x: ['a', 'b'] } }), 'INVALID_ARG', 'a list of 2 does not fill'],
      [() => caller.infer('list', { inputs: { x: [] } }), 'INVALID_ARG', 'is an empty list'],
      [() => caller.infer('floats', { inputs: { x: new Uint8Array(4) } }), 'INVALID_ARG', 'must be { data, shape }'],
      [() => caller.infer('absent', { inputs: { x: 'a' } }), 'NOT_FOUND', 'absent'],
      [() => caller.embed('vectors', [1]), 'INVALID_ARG', 'embed takes a string'],
      [() => caller.embed('vectors', Buffer.from('good')), 'INVALID_ARG', 'cannot embed bytes'],
      [() => caller.embed('ranker', 'a'), 'INVALID_ARG', /^model 'ranker' gives no embeddings/],
      [() => caller.embed('vectors', 'a', { signal }), 'CANCELLED', 'aborted'],
      [() => caller.rerank('vectors', 'a', ['b']), 'INVALID_ARG', /^model 'vectors' cannot rerank/],
      [() => caller.rerank('ranker', 'a', 'b'), 'INVALID_ARG', 'a list of strings'],
      [() => caller.rerank('ranker', 'a', ['b'], { top_n: 1 }), 'INVALID_ARG', 'did you mean `topN`?'],
      [() => caller.rerank('absent', 'a', ['b']), 'NOT_FOUND', 'absent'],
    ] as const;
    for (const [call, code, message] of mistakes) {
      const matches = typeof message === 'string' ? expect.stringContaining(message) : expect.stringMatching(message);
      await expect(call()).rejects.toMatchObject({ code, message: matches });
    }
    await server.register('pictures', {
      inputs: { image: { datatype: 'BYTES', dims: [1] } },
      outputs: { embedding: { datatype: 'FP32', dims: [1] } },
      execute: () => ({ embedding: [7] }),
    });
    expect(lists((await caller.embed('pictures', Buffer.from('file'))).embeddings)).toEqual([[7]]);
  });
});

test('an abort takes every part of a long list out of the queue', async () => {
  const { server, metricsUrl } = await serve({ ...MODELS, 'sum/config.pbtxt': batchesOf(1 << 20) });
  const waiting = async () =>
    Number(/pending_request_count\{model="sum".*\} (\d+)/.exec(await (await fetch(metricsUrl)).text())?.[1]);
  const leave = new AbortController();
  const ranked = server.rerank('ranker', 'a', Array(2100).fill('good'), { signal: leave.signal });
  await expect.poll(waiting).toBeGreaterThan(1);
  leave.abort('enough');
  await expect(ranked).rejects.toMatchObject({ name: 'AbortError', cause: 'enough' });
  await expect.poll(waiting).toBe(0);
});

test('a close waits for the calls that were made before it', async () => {
  const { server } = await serve(MODELS);
  await server.register('slow', {
    inputs: { text: { datatype: 'BYTES', dims: [1] } },
    outputs: { embedding: { datatype: 'FP32', dims: [1] } },
    execute: ({ text }) => ({ embedding: [Number(text.data[0])] }),
  });
  const numbers = Array.from({ length: 20 }, (_, index) => index);
  const calls = [server.embed('slow', numbers.map(String)), server.infer('one', { inputs: { x: 'a' } })];
  const [{ embeddings }, { outputs }] = await Promise.all([...calls, server.close()]);
  expect([lists(embeddings).flat(), outputs.y.data]).toEqual([numbers, ['a']]);
  await expect(server.embed('slow', '1')).rejects.toThrow('the server is closed');
});
