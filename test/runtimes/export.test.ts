/** `pull` exports folders of tiny seeded models. test/hub-models has the real ones. */

import { readdirSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { launch, NEREID } from '../support/process.js';
import { generate, largestDifference } from '../support/python.js';
import { folder, serve } from '../support/repository.js';

const TEXTS = ['Ada', 'met Charles in London', 'the engine weaves patterns as a loom weaves flowers and leaves'];
const INPUTS = { inputs: { text: { data: TEXTS, shape: [TEXTS.length, 1] } } };

async function pullSaved(name: string) {
  const [saved, repository] = [folder(), folder()];
  const answers = await generate('runtimes/saved_models.py', [saved, JSON.stringify(TEXTS)], { folder: saved });
  const command = [...NEREID, 'pull', join(saved, name), `--model-repository=${repository}`];
  // With no index, an environment that lacks a package fails the test, and installs nothing.
  const { code, output } = await launch(command, { env: { PIP_NO_INDEX: '1', OMP_NUM_THREADS: '1' } }).ended;
  return { code, output, repository, expected: JSON.parse(answers) };
}

test('a saved sentence-transformer gives its own embeddings, in shared batches', async () => {
  const { output, repository, expected } = await pullSaved('embedder');
  expect(output).toMatch(/^compared with sentence-transformers .* in batches of 1, 3, 7/m);
  expect(output).not.toContain('warning');
  const { server, stats } = await serve(repository);
  const { outputs } = await server.infer('embedder', INPUTS);
  expect(largestDifference([...outputs.embedding.data], expected.embeddings.flat())).toBeLessThan(1e-5);

  const before = await stats('embedder-onnx');
  const one = (text: string) => server.infer('embedder', { inputs: { text: { data: [text], shape: [1, 1] } } });
  await Promise.all(Array.from({ length: 64 }, (_, index) => one(TEXTS[index % 3])));
  expect((await stats('embedder-onnx')).execution_count - before.execution_count).toBeLessThan(64);
});

test("a fine-tune with pickled tensors and only a vocab.txt finds the entities of transformers' pipeline", async () => {
  const { output, repository, expected } = await pullSaved('tagger');
  expect(output).toMatch(/^compared with transformers /m);
  const { outputs } = await (await serve(repository)).server.infer('tagger', INPUTS);
  const spans = (entities) => entities.map(({ entity_group, start, end }) => [entity_group, start, end]);
  expect(expected.entities.flat().length).toBeGreaterThan(2);
  expect(outputs.entities.data.map((row) => spans(JSON.parse(row)))).toEqual(expected.entities.map(spans));
});

test('a pickle that would run code is refused', async () => {
  const { code, output, repository } = await pullSaved('pickled');
  expect(output).toContain('has a pickle that holds more than tensors');
  expect([code, readdirSync(repository)]).toEqual([1, []]);
});
