import { expect, test } from 'vitest';
import { serve } from '../support/repository.js';
import { INPUTS, pullSaved } from '../support/saved-models.js';

test("a fine-tune with pickled tensors and only a vocab.txt finds the entities of transformers' pipeline", async () => {
  const { output, repository, expected } = await pullSaved('tagger');
  expect(output).toMatch(/^compared with transformers /m);
  const { outputs } = await (await serve(repository)).server.infer('tagger', INPUTS);
  const spans = (entities) => entities.map(({ entity_group, start, end }) => [entity_group, start, end]);
  expect(expected.entities.flat().length).toBeGreaterThan(2);
  expect(outputs.entities.data.map((row) => spans(JSON.parse(row)))).toEqual(expected.entities.map(spans));
});
