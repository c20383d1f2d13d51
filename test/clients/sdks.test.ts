/** The JavaScript clients of OpenAI's and Cohere's APIs, each given only the server's URL and a key. */

import { execFileSync } from 'node:child_process';
import { createRequire } from 'node:module';
import { expect, test } from 'vitest';
import { serve } from '../support/repository.js';
import { TASK_MODELS } from '../support/tasks.js';

const load = createRequire(`${execFileSync('scripts/install-js-packages.sh', ['sdks'], { encoding: 'utf8' }).trim()}/`);

const KEY = 'k'.repeat(32);
const TEXTS = ['bad', 'good good', 'good'];
const VECTORS = [
  [0, 1],
  [2, 0],
  [1, 0],
];
const BEST = [
  { index: 1, relevanceScore: 102 },
  { index: 2, relevanceScore: 101 },
];

const start = async () => (await serve(TASK_MODELS, { apiKeys: { inference: [KEY] } })).url;

test("OpenAI's client", async () => {
  const { OpenAI } = load('openai');
  const client = new OpenAI({ baseURL: `${await start()}/v1`, apiKey: KEY });
  const { data } = await client.embeddings.create({ model: 'vectors', input: TEXTS });
  expect(data.map(({ embedding }) => embedding)).toEqual(VECTORS);
  expect((await client.models.list()).data.map(({ id }) => id)).toContain('vectors');
  await expect(client.embeddings.create({ model: 'absent', input: 'a' })).rejects.toThrow(OpenAI.NotFoundError);
});

test("Cohere's clients, of both versions", async () => {
  const { Cohere, CohereClient, CohereClientV2 } = load('cohere-ai');
  const options = { environment: await start(), token: KEY };
  const request = { model: 'ranker', query: 'paris', documents: TEXTS, topN: 2 };
  expect((await new CohereClientV2(options).rerank(request)).results).toEqual(BEST);
  const { results } = await new CohereClient(options).rerank({ ...request, returnDocuments: true });
  expect(results).toEqual(BEST.map((result) => ({ ...result, document: { text: TEXTS[result.index] } })));
  await expect(new CohereClientV2({ ...options, token: 'other' }).rerank(request)).rejects.toThrow(
    Cohere.UnauthorizedError,
  );
});

test('LangChain', async () => {
  const url = await start();
  const { OpenAIEmbeddings } = load('@langchain/openai');
  const embeddings = new OpenAIEmbeddings({ model: 'vectors', apiKey: KEY, configuration: { baseURL: `${url}/v1` } });
  expect(await embeddings.embedDocuments(TEXTS)).toEqual(VECTORS);

  const client = new (load('cohere-ai').CohereClient)({ environment: url, token: KEY });
  const reranker = new (load('@langchain/cohere').CohereRerank)({ client, model: 'ranker', topN: 2 });
  expect(await reranker.rerank(TEXTS, 'paris')).toEqual(BEST);
});

test('the AI SDK', async () => {
  const url = await start();
  const { embedMany, rerank } = load('ai');
  const openai = load('@ai-sdk/openai').createOpenAI({ baseURL: `${url}/v1`, apiKey: KEY });
  expect((await embedMany({ model: openai.embedding('vectors'), values: TEXTS })).embeddings).toEqual(VECTORS);

  const cohere = load('@ai-sdk/cohere').createCohere({ baseURL: `${url}/v2`, apiKey: KEY });
  const request = { query: 'paris', documents: TEXTS, topN: 2 };
  expect((await rerank({ model: cohere.reranking('ranker'), ...request })).ranking).toEqual([
    { originalIndex: 1, score: 102, document: 'good good' },
    { originalIndex: 2, score: 101, document: 'good' },
  ]);
  await expect(rerank({ model: cohere.reranking('vectors'), ...request })).rejects.toThrow('cannot rerank');
});
