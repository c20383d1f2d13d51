import { appendFileSync } from 'node:fs';
import { join } from 'node:path';
import type { ServerOptions } from 'nereid-server';
import { expect, test } from 'vitest';
import { mockHub } from '../../support/hub.js';
import { echo, ensemble, folder, serve } from '../../support/repository.js';
import { lookupModel, tokenizerJson } from '../../support/text.js';

/** The mean of n times "good" and two special tokens is [n, -n] / (n + 2). */
const FILES = {
  'model.onnx': lookupModel('last_hidden_state', { good: [1, -1] }),
  'tokenizer.json': tokenizerJson(),
  'config.json': '{"architectures": ["BertModel"]}',
};

async function start(options?: ServerOptions, onnxConfig = '', more = {}) {
  const [{ pull }, repository] = [
    await mockHub({ 'acme/vectors': { files: FILES } }),
    folder({ ...echo('plain'), ...more }),
  ];
  expect((await pull(repository, ['acme/vectors']).ended).code).toBe(0);
  appendFileSync(join(repository, 'vectors-onnx/config.pbtxt'), onnxConfig);
  const served = await serve(repository, options);
  const embed = (body: object, headers = {}) => served.call('/v1/embeddings', { model: 'vectors', ...body }, headers);
  return { ...served, embed };
}

test("answers in OpenAI's shape, as floats or base64, under either name", async () => {
  const { embed } = await start();
  expect((await embed({ input: 'good good', user: 'ada', dimensions: 2, encoding_format: null })).body).toEqual({
    object: 'list',
    data: [{ object: 'embedding', index: 0, embedding: [0.5, -0.5] }],
    model: 'vectors',
    model_version: '1',
    usage: { prompt_tokens: 4, total_tokens: 4 },
  });
  const { body } = await embed({ model: 'acme/vectors', input: ['good good', ''], encoding_format: 'base64' });
  const decode = ({ embedding }) => [...new Float32Array(Uint8Array.from(Buffer.from(embedding, 'base64')).buffer)];
  expect(body.data.map(decode)).toEqual([
    [0.5, -0.5],
    [0, 0],
  ]);
});

test.each(['none', 'lazy'] as const)(
  'in mode %s, /v1/models lists a pulled pipeline without its members',
  async (mode) => {
    const { get, call } = await start({ modelControlMode: mode }, '', {
      ...echo('vectors-extra'),
      ...echo('own-step'),
      ...ensemble('own', ['x'], ['y'], [['own-step', { x: 'x' }, { y: 'y' }]]),
    });
    const models = ['own', 'own-step', 'plain', 'vectors', 'vectors-extra'];
    expect(await get('/v1/models')).toMatchObject({ models, data: models.map((id) => ({ id, object: 'model' })) });
    expect((await call('/v2/repository/index')).body.map(({ name }) => name)).toContain('vectors-onnx');
  },
);

test("/v1/models/OWNER/NAME describes the model, or fails in OpenAI's shape", async () => {
  const { url } = await serve(echo('vectors'));
  const retrieve = (name: string) => fetch(`${url}/v1/models/${name}`).then(async (it) => [it.status, await it.json()]);
  for (const slash of ['/', '%2F']) {
    expect(await retrieve(`acme${slash}vectors`)).toMatchObject([200, { id: 'vectors', object: 'model' }]);
    expect(await retrieve(`acme${slash}absent`)).toMatchObject([404, { error: { code: 'model_not_found' } }]);
  }
});

test('a list longer than max_batch_size comes back whole and in order, from a model that loads on demand', async () => {
  const { embed } = await start({ modelControlMode: 'lazy' });
  const counts = Array.from({ length: 300 }, (_, index) => (index * 7) % 23);
  const { body } = await embed({ input: counts.map((count) => 'good '.repeat(count)) });
  expect(body.data.map(({ index, embedding }) => [index, embedding[0]])).toEqual(
    counts.map((count, index) => [index, expect.closeTo(count / (count + 2), 6)]),
  );
  expect(body.usage.total_tokens).toBe(counts.reduce((sum, count) => sum + count + 2, 0));
});

test('a caller who leaves takes the work with them', async () => {
  const { url, metricsUrl } = await start({}, 'dynamic_batching { max_queue_delay_microseconds: 500000000 }');
  const waiting = async () =>
    /pending_request_count\{model="vectors-onnx".*\} (\d+)/.exec(await (await fetch(metricsUrl)).text())?.[1];
  const leave = new AbortController();
  const body = JSON.stringify({ model: 'vectors', input: 'good' });
  const sent = fetch(`${url}/v1/embeddings`, { method: 'POST', body, signal: leave.signal });
  await expect.poll(waiting, { timeout: 20_000 }).toBe('1');
  leave.abort();
  await expect(sent).rejects.toThrow();
  await expect.poll(waiting, { timeout: 20_000 }).toBe('0');
});

test("mistakes get OpenAI's errors", async () => {
  const { embed, call } = await start();
  const mistakes = [
    [{ model: undefined, input: 'a' }, 'model', "'model' is missing"],
    [{ model: 'plain', input: 'a' }, 'model', "model 'plain' gives no embeddings"],
    [{}, 'input', "'input' takes a string"],
    [{ input: [] }, 'input', 'a list of one or more'],
    [{ input: ['a', null] }, 'input', "got ['a', null]"],
    [{ input: [[9906, 1917]] }, 'input', 'holds token ids'],
    [{ input: Array(2049).fill('a') }, 'input', 'the limit is 2048'],
    [{ input: 'a', encoding_format: 'hex' }, 'encoding_format', 'takes one of float, base64'],
    [{ input: 'a', truncate: 'END' }, 'truncate', 'takes true or false'],
    [{ input: 'a', truncation: false }, 'truncation', "did you mean 'truncate'?"],
    [{ input: 'a', promptName: 'query' }, 'promptName', "did you mean 'prompt_name'?"],
    [{ input: 'a', prompt_name: 'query' }, 'prompt_name', 'the model has no such prompt; it has none'],
    [{ input: 'a', dimensions: 3 }, 'dimensions', 'gives 2 dimensions, not 3'],
    [{ input: ['a', 'a'.repeat(2 ** 20 + 1)] }, 'input', 'input[1]: the text has 1048577 bytes'],
  ] as const;
  for (const [request, param, message] of mistakes) {
    const error = { message: expect.stringContaining(message), type: 'invalid_request_error', param, code: null };
    expect(await embed(request)).toEqual({ status: 400, body: { error } });
  }
  expect(await embed({ model: 'absent', input: 'a' })).toMatchObject({
    status: 404,
    body: { error: { code: 'model_not_found' } },
  });
  expect((await call('/v1/embeddings', '{')).body.error.message).toContain('the body is not JSON');
});

test("a restriction on inference checks the client's key", async () => {
  const { embed } = await start({
    httpRestrictedApi: [{ apis: ['inference'], header: 'Authorization', value: 'Bearer key' }],
  });
  expect(await embed({ input: 'a' }, { Authorization: 'Bearer other' })).toMatchObject({
    status: 403,
    body: { error: { type: 'invalid_request_error' } },
  });
  expect((await embed({ input: 'a' }, { Authorization: 'Bearer key' })).status).toBe(200);
});

test("an error names the caller's own text, and a vector that is not finite is no answer", async () => {
  const { server, embed } = await start();
  const { body } = await embed({ input: ['a '.repeat(600_000), 'b', 'c'] });
  expect(body.error).toMatchObject({ param: 'input', message: expect.stringContaining('input[0]') });
  await server.register('broken', {
    maxBatchSize: 1,
    inputs: { text: { datatype: 'BYTES', dims: [1] } },
    outputs: { embedding: { datatype: 'FP32', dims: [2] } },
    execute: () => ({ embedding: [1, Number.NaN] }),
  });
  expect((await embed({ model: 'broken', input: 'a' })).status).toBe(500);
});
