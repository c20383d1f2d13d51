/** `pull` exports folders of tiny seeded models. test/hub-models has the real ones. */

import { readdirSync } from 'node:fs';
import { expect, test } from 'vitest';
import { largestDifference } from '../support/python.js';
import { serve } from '../support/repository.js';
import { INPUTS, pullSaved, TEXTS } from '../support/saved-models.js';

test('a saved sentence-transformer gives its own embeddings, in shared batches', async () => {
  const { output, repository, expected } = await pullSaved('embedder');
  expect(output).toMatch(/^compared with sentence-transformers .* in batches of 1, 3, 7/m);
  expect(output).not.toContain('warning');
  const { server, stats } = await serve(repository);
  const { outputs } = await server.infer('embedder', INPUTS);
  expect(largestDifference([...outputs.embedding.data], expected.embeddings.flat())).toBeLessThan(1e-5);

  const one = (text: string) => server.infer('embedder', { inputs: { text: { data: [text], shape: [1, 1] } } });
  const batchesOf64 = async () => {
    const before = await stats('embedder-onnx');
    await Promise.all(Array.from({ length: 64 }, (_, index) => one(TEXTS[index % 3])));
    return (await stats('embedder-onnx')).execution_count - before.execution_count;
  };
  // On a busy machine, each request may have run before the next arrives.
  await expect.poll(batchesOf64, { timeout: 60_000 }).toBeLessThan(64);
});

test('a pickle that would run code is refused', async () => {
  const { code, output, repository } = await pullSaved('pickled');
  expect(output).toContain('has a pickle that holds more than tensors');
  expect([code, readdirSync(repository)]).toEqual([1, []]);
});
