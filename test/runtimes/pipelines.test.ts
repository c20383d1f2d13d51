import { readdirSync, readFileSync, statSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { CACHE } from '../../benches/download.js';
import { mockHub } from '../support/hub.js';
import { NEREID, startCommand, succeed } from '../support/process.js';
import { generate, largestDifference, python } from '../support/python.js';
import { folder, model, serve } from '../support/repository.js';

const HUB_CACHE = join(CACHE, 'models/exports/hub');
const SST2 = 'distilbert-base-uncased-finetuned-sst-2-english';

/**
 * Pulls the model's export from a hub on loopback, and returns what transformers answers for `inputs`.
 * Files that `inputs` name must be in `scratch`.
 */
async function pullExport(task: string, model: string, inputs: (string | string[])[], scratch = folder()) {
  const exported = join(scratch, 'export');
  const args = [task, model, exported, JSON.stringify(inputs), HUB_CACHE];
  const expected = JSON.parse(await generate('runtimes/pipelines.py', args, { folder: scratch }));
  return { repository: await pullFolder(model, exported), expected, exported };
}

async function pullFolder(model: string, exported: string, replaced = {}) {
  const paths = readdirSync(exported, { recursive: true, encoding: 'utf8' });
  const files = paths.filter((path) => statSync(join(exported, path)).isFile());
  const contents = Object.fromEntries(files.map((path) => [path, readFileSync(join(exported, path))]));
  const [{ pull }, repository] = [await mockHub({ [model]: { files: { ...contents, ...replaced } } }), folder()];
  const { code, output } = await pull(repository, [model]).ended;
  expect(output).not.toMatch(/warning|error/);
  expect(code).toBe(0);
  return repository;
}

function rows(name: string, data: (string | Uint8Array)[]) {
  return { inputs: { [name]: { data, shape: [data.length, 1] } } };
}

test("after a pull, OpenAI's client gets the embeddings of sentence-transformers", async ({ annotate }) => {
  const repository = folder();
  await succeed([...NEREID, 'pull', 'Xenova/all-MiniLM-L6-v2', `--model-repository=${repository}`]);
  const { url } = await startCommand([...NEREID, `--model-repository=${repository}`]);
  const reference = await generate('runtimes/embeddings_reference.py', [HUB_CACHE]);
  const file = join(folder({ 'reference.json': reference }), 'reference.json');
  const { refusals, models, ...calls } = JSON.parse(await python('runtimes/embeddings.py', url, file));

  expect(calls).toMatchObject({ list: { count: 101 }, floats: { count: 8 }, string: { count: 1 } });
  for (const [name, { count, cosine, difference, tokens }] of Object.entries(calls)) {
    await annotate(`${name}: ${count} texts, least cosine ${cosine}, largest difference ${difference}`);
    expect(cosine).toBeGreaterThan(0.999);
    expect(difference).toBeLessThan(1e-5);
    expect(tokens[0]).toBe(tokens[1]);
  }
  expect(refusals).toEqual([
    ['NotFoundError', 'model_not_found', null],
    ['BadRequestError', null, 'input'],
  ]);
  expect(models).toContain('all-MiniLM-L6-v2');
});

test("bert-base-NER finds the entities of transformers' pipeline", async ({ annotate }) => {
  const texts = [
    'My name is Wolfgang and I live in Berlin.',
    '🎉👨‍👩‍👧 안녕하세요! Kim Min-su (김민수) joined Samsung Electronics in Seoul 🇰🇷 before moving to New York.',
    '서울은 대한민국의 수도이다',
    'Zoë Ångström of Hugging Face met Nereidopoulos at the UN in São Paulo during the World Cup.',
    'nothing here is a name',
    ['Paris', 'Berlin', 'Tokyo', 'Washington']
      .map((city) => `${'the weather was mild and nothing happened. '.repeat(19)}Then John Smith flew to ${city}. `)
      .join(''),
  ];
  const { repository, expected } = await pullExport('ner', 'dslim/bert-base-NER', texts);
  const { server } = await serve(repository, { modelControlMode: 'explicit', models: ['bert-base-NER'] });
  const file = join(repository, 'bert-base-NER-entities/config.pbtxt');
  const config = readFileSync(file, 'utf8');
  const spans = (entities) => entities.map(({ entity_group, start, end }) => [entity_group, start, end]);
  // Where windows overlap, transformers keeps the higher score, so the long text's may differ.
  const scores = (all) =>
    all
      .slice(0, -1)
      .flat()
      .map(({ score }) => score);

  for (const [aggregation, wanted] of Object.entries(expected)) {
    writeFileSync(file, config.replace('"simple"', `"${aggregation}"`));
    await server.load('bert-base-NER-entities');
    // Short texts in one request, and the long one beside it.
    const requests = [texts.slice(0, -1), texts.slice(-1)].map((some) =>
      server.infer('bert-base-NER', rows('text', some)),
    );
    const found = (await Promise.all(requests)).flatMap(({ outputs }) =>
      outputs.entities.data.map((row) => JSON.parse(row)),
    );

    expect(found.map(spans)).toEqual(wanted.map(spans));
    expect(found.at(-1).at(-1)).toMatchObject({ word: 'Washington', end: texts.at(-1).length - 2 });
    const difference = largestDifference(scores(found), scores(wanted));
    await annotate(`${aggregation}: ${found.flat().length} entities, largest difference in score ${difference}`);
    expect(difference).toBeLessThan(1e-4);
    expect(found[1].map(({ word }) => word)).toEqual(
      expect.arrayContaining(['Samsung Electronics', 'Seoul', 'New York']),
    );
  }
});

test("SST-2 DistilBERT gives the labels of transformers' pipeline, to callers who share batches", async ({
  annotate,
}) => {
  const opinions = [
    'I loved it',
    'A dull, lifeless film',
    'Not bad at all 😀',
    '최고의 영화 but too long',
    'It is a film',
  ];
  const texts = [1, 2, 3, 5].flatMap((times) => opinions.map((opinion) => `${opinion}. `.repeat(times)));
  texts.push('', 'What a waste of an evening. '.repeat(100));
  const { repository, expected } = await pullExport('text-classification', `distilbert/${SST2}`, texts);
  const { call, stats } = await serve(repository);

  const answers = await Promise.all(
    texts.map(async (text) => (await call(`/v2/models/${SST2}/generate`, { text })).body),
  );
  const wanted = expected.flat();
  expect(answers.map(({ label }) => label)).toEqual(wanted.map(({ label }) => label));
  expect(new Set(answers.map(({ label }) => label))).toEqual(new Set(['POSITIVE', 'NEGATIVE']));
  const difference = largestDifference(
    answers.map(({ score }) => score),
    wanted.map(({ score }) => score),
  );
  const { execution_count } = await stats(`${SST2}-onnx`);
  await annotate(`${texts.length} texts in ${execution_count} batches, largest difference in score ${difference}`);
  expect(difference).toBeLessThan(1e-4);
  expect(execution_count).toBeLessThan(texts.length);
});

test('quantized SST-2 DistilBERT gives its lone answers to 64 callers, by itself and pulled', async () => {
  const subjects = ['film', 'plot', 'cast', 'music', 'ending', 'script', 'story', 'acting'];
  const verdicts = ['fine', 'long', 'odd', 'wonderful', 'awful', 'quiet', 'not so bad', 'there, I guess'];
  const texts = subjects.flatMap((subject) => verdicts.map((verdict) => `The ${subject} was ${verdict}.`));
  const scratch = folder();
  const { exported } = await pullExport('text-classification', `distilbert/${SST2}`, [], scratch);
  const quantized = join(scratch, 'quantized.onnx');
  const args = [exported, quantized, JSON.stringify(texts)];
  const alone = JSON.parse(await generate('runtimes/quantized.py', args, { folder: scratch }));

  const bare = await serve(model('m', readFileSync(quantized), 'max_batch_size: 16'));
  const logits = alone.map(async ({ ids }) => {
    const tensor = (data: number[]) => ({ data: BigInt64Array.from(data, BigInt), shape: [1, data.length] });
    const inputs = { input_ids: tensor(ids), attention_mask: tensor(ids.map(() => 1)) };
    return [...(await bare.server.infer('m', { inputs })).outputs.logits.data];
  });
  const expected = alone.flatMap(({ logits }) => logits);
  expect(largestDifference((await Promise.all(logits)).flat(), expected)).toBeLessThan(1e-4);

  const replaced = { 'onnx/model.onnx': readFileSync(quantized) };
  const { call } = await serve(await pullFolder(`distilbert/${SST2}`, exported, replaced));
  const scores = texts.map(async (text) => (await call(`/v2/models/${SST2}/generate`, { text })).body.score);
  const wanted = alone.map(({ logits: [negative, positive] }) => 1 / (1 + Math.exp(-Math.abs(positive - negative))));
  expect(largestDifference(await Promise.all(scores), wanted)).toBeLessThan(1e-4);
});

test('a cross-encoder gives the scores of CrossEncoder.predict', async () => {
  const question = 'How many people live in Berlin?';
  const passages = [
    'Berlin had a population of 3,520,031 registered inhabitants in an area of 891.82 square kilometers.',
    'Berlin is well known for its museums.',
  ];
  const name = 'ms-marco-MiniLM-L6-v2';
  const pairs = passages.map((passage) => [question, passage]);
  const { repository, expected } = await pullExport('text-classification', `cross-encoder/${name}`, pairs);
  const { call } = await serve(repository);
  const answers = pairs.map(([text, text_pair]) => call(`/v2/models/${name}/generate`, { text, text_pair }));
  const scores = (await Promise.all(answers)).map(({ body }) => body.score);
  expect(largestDifference(scores, expected)).toBeLessThan(1e-4);
  expect(scores[0]).toBeCloseTo(8.607, 3);

  const documents = Array.from({ length: 40 }, (_, index) => passages[(index + 1) % 2]);
  const { results } = (await call('/v2/rerank', { model: name, query: question, documents })).body;
  expect(results.map(({ index }) => index % 2)).toEqual(documents.map((_, rank) => Number(rank < 20)));
  const wanted = results.map(({ index }) => expected[(index + 1) % 2]);
  const ranked = results.map(({ relevance_score }) => relevance_score);
  expect(largestDifference(ranked, wanted)).toBeLessThan(1e-4);
});

test("ResNet-50 labels a JPEG as transformers' pipeline does", async ({ annotate }) => {
  const images = folder();
  await generate('runtimes/images.py', [images, '{}'], { folder: images });
  const paths = ['china.jpg', 'flower.jpg', 'turned.jpg', 'china.png'].map((name) => join(images, name));
  const { repository, expected } = await pullExport('image-classification', 'microsoft/resnet-50', paths, images);
  const { server, call, url } = await serve(repository);
  const files = paths.map((path) => readFileSync(path));

  const { outputs } = await server.infer('resnet-50', {
    ...rows('image', files),
    outputs: { label: {}, scores: { classification: 5 } },
  });
  expect(outputs.label.data).toEqual(expected.map(([best]) => best.label));
  const top = outputs.scores.data.map((entry) => entry.split(':'));
  expect(top.map(([, , label]) => label)).toEqual(expected.flat().map(({ label }) => label));
  const difference = largestDifference(
    top.map(([score]) => Number(score)),
    expected.flat().map(({ score }) => score),
  );
  await annotate(`${outputs.label.data.join('; ')}: largest difference in score ${difference}`);
  expect(difference).toBeLessThan(0.005);

  const { body } = await call('/v2/models/resnet-50/generate', { image: files[1].toString('base64') });
  expect(body.label).toBe(expected[1][0].label);
  const form = new FormData();
  form.append('image', new Blob([files[1]]));
  const uploaded = await fetch(`${url}/v2/models/resnet-50/generate`, { method: 'POST', body: form });
  expect((await uploaded.json()).label).toBe(expected[1][0].label);
});
