import { expect, test } from 'vitest';
import { serve } from '../../support/repository.js';
import { TASK_MODELS } from '../../support/tasks.js';

async function start(options = {}) {
  const served = await serve(TASK_MODELS, options);
  const rerank = (body: object, path = '/v2/rerank', headers = {}) =>
    served.call(path, { model: 'ranker', query: 'ada', documents: ['good'], ...body }, headers);
  return { ...served, rerank };
}

const pairs = ({ body }) => body.results.map(({ index, relevance_score }) => [index, relevance_score]);

const LONG = 'bad '.repeat(20);

test.each(['1', '2'])("/v%s/rerank answers in Cohere's shape, best first and with ties in order", async (version) => {
  const { rerank } = await start();
  const path = `/v${version}/rerank`;
  const documents = ['bad', 'good ada', 'good good', 'good'];
  expect((await rerank({ model: 'acme/ranker', query: 'paris', documents, top_n: null }, path)).body).toEqual({
    id: expect.any(String),
    model_version: '1',
    results: [
      { index: 2, relevance_score: 102 },
      { index: 1, relevance_score: 101 },
      { index: 3, relevance_score: 101 },
      { index: 0, relevance_score: 99 },
    ],
    meta: { api_version: { version } },
  });
  const mixed = { documents: ['bad', 'good', { text: 'good good', id: 7 }], top_n: 2, return_documents: true };
  expect((await rerank(mixed, path)).body.results).toEqual([
    { index: 2, relevance_score: 2, document: { text: 'good good', id: 7 } },
    { index: 1, relevance_score: 1, document: { text: 'good' } },
  ]);
  const fields = { documents: [{ title: 'good', body: 'paris', text: 'bad' }], rank_fields: ['title', 'body'] };
  expect(pairs(await rerank({ ...fields, top_n: 5, prompt_name: 'kind' }, path))).toEqual([[0, 102]]);
  expect(pairs(await rerank({ documents: [] }, path))).toEqual([]);
});

test('thousands of documents keep their own scores, from a model that loads on demand', async () => {
  const { rerank } = await start({ modelControlMode: 'lazy' });
  const counts = Array.from({ length: 2500 }, (_, index) => (index * 7) % 6);
  const answer = await rerank({ documents: counts.map((count) => 'good '.repeat(count)) });
  // Four tokens are left beside the query.
  const scores = counts.map((count, index) => [index, Math.min(count, 4)]);
  expect(pairs(answer)).toEqual(scores.sort((a, b) => b[1] - a[1]));
  expect(answer.body.meta.truncated_documents).toEqual(counts.flatMap((count, index) => (count > 4 ? index : [])));
});

test('a truncated document is reported, even if top_n leaves it out', async () => {
  const { rerank } = await start();
  const documents = [LONG, 'good'];
  expect((await rerank({ documents, max_tokens_per_doc: 8, max_chunks_per_doc: 1 })).body.results).toEqual([
    { index: 1, relevance_score: 1 },
    { index: 0, relevance_score: -4, truncated: true },
  ]);
  expect((await rerank({ documents, top_n: 1 })).body.meta).toMatchObject({
    warnings: [expect.stringContaining('[0] were truncated')],
    truncated_documents: [0],
  });
  expect(pairs(await rerank({ max_tokens_per_doc: 5, max_chunks_per_doc: 10 }))).toEqual([[0, 1]]);
});

test('a model that takes no long list gets it in parts, and must give one finite score for a pair', async () => {
  const { server, rerank } = await start();
  const text = { datatype: 'BYTES', dims: [1] };
  const register = (name: string, width: number, score: (text: string) => number) =>
    server.register(name, {
      maxBatchSize: 2,
      inputs: { text, text_pair: text },
      outputs: { scores: { datatype: 'FP32', dims: [width] } },
      execute: ({ text_pair }) => ({ scores: text_pair.data.map(score) }),
    });
  await Promise.all([register('number', 1, Number), register('labels', 3, Number)]);
  const documents = Array.from({ length: 11 }, (_, index) => String(index));
  expect(pairs(await rerank({ model: 'number', documents }))).toEqual(documents.map((_, at) => [10 - at, 10 - at]));
  expect(await rerank({ model: 'number' })).toEqual({
    status: 500,
    body: { message: "model 'number' gave a score that is not finite" },
  });
  expect((await rerank({ model: 'labels' })).body.message).toContain('it gives 3 scores for a pair, and not one');
});

test("mistakes get Cohere's errors", async () => {
  const { rerank } = await start();
  const mistakes = [
    [{ model: undefined }, "'model' is missing"],
    [{ model: 'vectors' }, "model 'vectors' cannot rerank"],
    [{ query: undefined }, "'query' is missing"],
    [{ documents: 'good' }, "'documents' takes a list"],
    [{ documents: ['a', 1] }, 'documents[1] must be a string or an object'],
    [{ documents: [{ title: 'a' }] }, "documents[0] has no string 'text'"],
    [{ rank_fields: ['a', 'a'] }, 'different names'],
    [{ top_n: 0 }, "'top_n' takes an integer of 1 or more"],
    [{ top_k: 1 }, "did you mean 'top_n'?"],
    [{ returnDocuments: true }, "did you mean 'return_documents'?"],
    [{ documents: [LONG, 'a'], truncate: false }, 'the query with documents[0]: the text has 24 tokens'],
    [{ documents: ['a', LONG], max_tokens_per_doc: 3 }, 'or set it to 8 or more'],
    [{ documents: ['a', LONG], max_chunks_per_doc: 2 }, 'documents[1] is too long'],
  ] as const;
  for (const [request, message] of mistakes)
    expect(await rerank(request)).toEqual({ status: 400, body: { message: expect.stringContaining(message) } });
  expect((await rerank({ model: 'absent' })).status).toBe(404);
});

test('both routes need an inference key', async () => {
  const key = 'k'.repeat(32);
  const { rerank } = await start({ apiKeys: { inference: [key] } });
  for (const path of ['/v1/rerank', '/v2/rerank']) {
    expect(await rerank({}, path)).toEqual({ status: 401, body: { message: expect.any(String) } });
    expect((await rerank({}, path, { Authorization: `Bearer ${key}` })).status).toBe(200);
  }
});
