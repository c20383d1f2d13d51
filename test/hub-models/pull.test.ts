/**
 * Pulls real models by name from the hub. Each pull exports its model and compares the pipeline with the model's own
 * library. One takes about a minute, so choose with `-t NAME`, or set NEREID_TEST_ROTATION to any number.
 */

import { readdirSync } from 'node:fs';
import { basename } from 'node:path';
import { expect, test } from 'vitest';
import { png } from '../support/png.js';
import { launch, NEREID } from '../support/process.js';
import { folder, serve } from '../support/repository.js';

const BERLIN = {
  text: 'How many people live in Berlin?',
  text_pair: 'Berlin had a population of 3,520,031 registered inhabitants in an area of 891.82 square kilometers.',
};
/** An example on the model's card, with the answer of transformers 4's pipeline. */
const SQUAD = {
  request: { question: 'Who is the CEO?', context: '\nAlice is sitting on the bench. Bob is sitting next to her.\n' },
  answer: { answer: 'Bob', score: expect.closeTo(0.7527, 3), start: 32, end: 35 },
};
const IMAGE = { image: png([[200, 30, 30]]).toString('base64') };
const ofLength = (length: number) => expect.objectContaining({ length });

/** Each model, a request, what the answer must hold, and the largest difference that the pull may print. */
const MODELS: [name: string, request: object, answer: object, tolerance: number][] = [
  ['intfloat/e5-small-v2', { text: 'query: a cat' }, { embedding: ofLength(384) }, 1e-4],
  [
    'sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2',
    { text: '고양이' },
    { embedding: ofLength(384) },
    1e-4,
  ],
  // The score is the one on the model's card.
  ['cross-encoder/ms-marco-MiniLM-L6-v2', BERLIN, { score: expect.closeTo(8.607, 2) }, 1e-3],
  ['distilbert/distilbert-base-uncased-finetuned-sst-2-english', { text: 'I loved it' }, { label: 'POSITIVE' }, 1e-4],
  ['dslim/bert-base-NER', { text: 'I live in Berlin.' }, { entities: [{ word: 'Berlin' }] }, 1e-4],
  ['distilbert/distilbert-base-cased-distilled-squad', SQUAD.request, { answers: [SQUAD.answer] }, 1e-4],
  ['sentence-transformers/distiluse-base-multilingual-cased-v2', { text: 'a cat' }, { embedding: ofLength(512) }, 1e-4],
  ['microsoft/resnet-50', { ...IMAGE, top_k: 5 }, { label: ofLength(5) }, 0.01],
  ['google/vit-base-patch16-224', { ...IMAGE, outputs: 'scores' }, { scores: ofLength(1000) }, 0.01],
  ['timm/resnet18.a1_in1k', IMAGE, { label: expect.stringMatching(/^(?!LABEL_)/) }, 0.01],
  ['facebook/dinov2-small', IMAGE, { embedding: ofLength(384) }, 0.1],
  ['facebook/detr-resnet-50', { ...IMAGE, threshold: 0, top_k: 2 }, { detections: ofLength(2) }, 0.02],
];

const { NEREID_TEST_ROTATION: rotation } = process.env;
const chosen = rotation ? [MODELS[Number(rotation) % MODELS.length]] : MODELS;

test.for(chosen)('%s matches its own library, and batches', async ([model, request, answer, tolerance], context) => {
  const [repository, name] = [folder(), basename(model)];
  const { code, output } = await launch([...NEREID, 'pull', model, '--export', `--model-repository=${repository}`])
    .ended;
  expect(code, output).toBe(0);
  expect(output).not.toContain('warning');
  const [line, difference] = /^compared with .* is (\S+)$/m.exec(output) ?? [];
  await context.annotate(String(line));
  expect(Number(difference)).toBeLessThan(tolerance);

  const { call, stats } = await serve(repository);
  const replies = await Promise.all(Array.from({ length: 16 }, () => call(`/v2/models/${name}/generate`, request)));
  for (const { body } of replies) expect(body).toMatchObject(answer);
  expect((await stats(`${name}-onnx`)).execution_count).toBeLessThan(replies.length);
});

test.each([
  ['openai/whisper-tiny', 'speech recognition'],
  ['google-t5/t5-small', 'text generation with an encoder'],
])('%s is refused by name, before its weights', async (model, task) => {
  const repository = folder();
  const { code, output } = await launch([...NEREID, 'pull', model, `--model-repository=${repository}`]).ended;
  expect(output).toContain(`is a model for ${task}`);
  expect([code, readdirSync(repository), output.includes('safetensors')]).toEqual([1, [], false]);
});
