import { cpSync, readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { noRoom, withFileLimit } from '../../support/disk.js';
import { COMMIT, listen, mockHub, modules, pulled, textModel } from '../../support/hub.js';
import { ELEMENT, onnx, scale } from '../../support/onnx.js';
import { png } from '../../support/png.js';
import { launch, NEREID, ROOT } from '../../support/process.js';
import { folder, serve } from '../../support/repository.js';
import { lookupModel, tokenizerJson } from '../../support/text.js';

const json = JSON.stringify;
const ONNX = 'onnx/model.onnx';

const MOOD = textModel(lookupModel('logits', { good: [0, 1], bad: [1, 0] }, { sums: true }), {
  architectures: ['BertForSequenceClassification'],
  id2label: { 0: 'sad', 1: 'glad' },
});
const MOOD_MODELS = ['mood', 'mood-classifier', 'mood-onnx', 'mood-tokenizer'];

const VECTORS = textModel(lookupModel('last_hidden_state', { good: [3, 0], bad: [0, 4], paris: [9, 9] }), {
  architectures: ['BertModel'],
});

describe('what a pull writes', () => {
  test('a text classifier answers with its labels, for a pair of texts too', async () => {
    const { root, output, generate, get } = await pulled({ 'acme/mood': { files: MOOD } });
    expect(readdirSync(root)).toEqual(MOOD_MODELS);
    await serve(root, { autoCompleteConfig: false });
    expect(output).toMatch(/^onnx\/model\.onnx .* 100%$/m);
    expect(await generate('mood', { text: 'good' })).toMatchObject({ label: 'glad', score: expect.closeTo(0.731, 3) });
    expect(await generate('mood', { text: 'good', text_pair: 'bad bad' })).toMatchObject({ label: 'sad' });
    expect((await get('/v2/models/mood-onnx/config')).parameters['nereid.pad'].string_value).toBe(
      'input_ids=3, attention_mask=0',
    );
    expect(JSON.parse(readFileSync(join(root, 'mood/nereid-pull.json'), 'utf8'))).toMatchObject({
      format: 1,
      file: ONNX,
      commits: { 'acme/mood': COMMIT },
    });
  });

  test('a token classifier answers with entities', async () => {
    const model = lookupModel('output_0', { ada: [0, 9], '##m': [0, 9] });
    const files = textModel(model, { id2label: { 0: 'O', 1: 'I-PER' } });
    const { generate } = await pulled({ 'acme/names': { files, info: { pipeline_tag: 'token-classification' } } });
    const { entities } = await generate('names', { text: 'good 😀 adam' });
    expect(entities).toMatchObject([{ entity_group: 'PER', word: 'adam', start: 7, end: 11 }]);
  });

  test('an image classifier takes a file', async () => {
    const model = onnx({
      inputs: { pixels: ['FP32', ['batch', 3, 2, 2]] },
      outputs: { logits: ['FP32', ['batch', 3]] },
      nodes: [['logits', 'ReduceSum', ['pixels', 'axes'], { keepdims: 0 }]],
      constants: { axes: [BigInt64Array.of(2n, 3n), [2]] },
    });
    const config = { architectures: ['ViTForImageClassification'], id2label: { 0: 'red', 1: 'green', 2: 'blue' } };
    const files = { 'model.onnx': model, 'config.json': json(config), 'preprocessor_config.json': '{"size": 2}' };
    const { generate } = await pulled({ 'acme/colour': { files } });
    expect(await generate('colour', { image: png([[0, 200, 9]]).toString('base64') })).toMatchObject({
      label: 'green',
    });
  });

  const original = {
    files: {
      'modules.json': modules('Transformer', 'Pooling', 'Normalize'),
      '1_Pooling/config.json': json({ pooling_mode_mean_tokens: false, pooling_mode_max_tokens: true }),
      'sentence_bert_config.json': json({ max_seq_length: 4 }),
    },
  };

  test('a conversion pools and truncates as its original says', async () => {
    const info = { cardData: { base_model: 'lab/vectors' } };
    const { generate, output } = await pulled({ 'acme/vectors': { files: VECTORS, info }, 'lab/vectors': original });
    expect(output).not.toContain('warning');
    expect(output).toContain('those of its original, lab/vectors');
    expect(await generate('vectors', { text: 'good bad paris' })).toMatchObject({
      embedding: [0.6, 0.8],
      token_count: 4,
    });
  });

  test.each([
    [
      'was trained from another',
      { cardData: { base_model: 'lab/vectors' }, tags: ['base_model:finetune:lab/vectors'] },
    ],
    ['has lost its original', { cardData: { base_model: 'lab/gone' } }],
    [
      'is tagged as quantized, but has trained weights of its own,',
      { cardData: { base_model: 'lab/vectors' }, tags: ['base_model:quantized:lab/vectors'] },
      { 'model.safetensors': '' },
    ],
  ])('a model that %s takes the mean, and says so', async (...[, info, more]) => {
    const files = { ...VECTORS, ...more };
    const { generate, output } = await pulled({ 'acme/vectors': { files, info }, 'lab/vectors': original });
    expect(output).toContain('warning: acme/vectors does not say how to pool its tokens');
    expect((await generate('vectors', { text: 'good bad good bad' })).embedding).toEqual([1, expect.closeTo(4 / 3, 6)]);
  });

  test("--task=raw gives the model's own outputs, under --name, from --file at --revision", async () => {
    const files = { ...VECTORS, 'onnx/small.onnx': lookupModel('states', { good: [7, 8] }) };
    const flags = ['--task=raw', '--name=mine', '--file=small.onnx', '--revision=refs/pr/1'];
    const { generate } = await pulled({ 'acme/vectors': { files, branch: 'refs/pr/1' } }, ...flags);
    expect((await generate('mine', { text: 'good' })).states).toEqual([0, 0, 7, 8, 0, 0]);
  });

  test('a model of one fixed shape that pools by itself takes any number of texts', async () => {
    const model = onnx({
      inputs: { input_ids: ['INT64', [1, 4]], attention_mask: ['INT64', [1, 4]] },
      outputs: { sentence_embedding: ['FP32', [1, 4]] },
      nodes: [['sentence_embedding', 'Cast', ['input_ids'], { to: ELEMENT.FP32 }]],
    });
    const files = textModel(model, { architectures: ['BertModel'] }, { 'modules.json': modules('Pooling', 'Dense') });
    const { call } = await pulled({ 'acme/fixed': { files } });
    const { body } = await call('/v1/embeddings', { model: 'fixed', input: ['good bad paris', 'ada'] });
    expect(body.data.map(({ embedding }) => embedding)).toEqual([
      [1, 4, 5, 2],
      [1, 6, 2, 3],
    ]);
  });

  test('a model that no step can feed is served alone', async () => {
    const model = { files: { 'double.onnx': scale(2) }, info: { pipeline_tag: 'text-to-speech' } };
    const { root, generate, output } = await pulled({ 'acme/double': model });
    expect(output).toContain('warning: acme/double is a model for text to speech');
    expect(readdirSync(root)).toEqual(['double']);
    expect(output).toContain("so 'double' is the ONNX model alone");
    expect((await generate('double', { x: [1, 2] })).y).toEqual([2, 4]);
  });
});

describe('a pull that fails leaves nothing', () => {
  const external = (location: string) =>
    onnx({
      inputs: {},
      outputs: { y: ['FP32', [1]] },
      nodes: [['y', 'Identity', ['w']]],
      external: { w: { location } },
    });
  const { 'tokenizer.json': _, ...untokenized } = MOOD;
  const pooling = (config: object) => ({ 'modules.json': modules('Pooling'), '0_Pooling/config.json': json(config) });

  test.each([
    [['mood'], MOOD, "'mood' is not OWNER/MODEL"],
    [['acme/other'], MOOD, 'check the name, and if the model is private or gated, set HF_TOKEN'],
    [['acme/mood', '--revision=v9'], MOOD, 'no such branch, tag or commit'],
    [['acme/mood', '--name=../up'], MOOD, '--name takes letters'],
    [['acme/mood', '--file=tiny.onnx'], MOOD, 'has no tiny.onnx; pass --file with one of: onnx/model.onnx'],
    [['acme/mood', '--task=entities'], MOOD, 'no output of 3 axes to be its logits'],
    [['acme/mood', '--file=a.onnx'], { 'model.safetensors': '' }, 'acme/mood has no ONNX file'],
    [['acme/mood', '--compare=always'], MOOD, 'cannot be compared, since it has no PyTorch weights'],
    [['acme/mood'], { 'encoder.onnx': '', 'decoder.onnx': '' }, 'has several ONNX files'],
    [['acme/mood'], untokenized, 'acme/mood has no tokenizer.json'],
    [['acme/mood'], { ...MOOD, 'config.json': '{' }, 'config.json of acme/mood is not JSON'],
    [['acme/mood'], { ...MOOD, [ONNX]: '<!doctype html>' }, 'onnx/model.onnx is a web page'],
    [['acme/mood'], { ...MOOD, 'tokenizer.json': '{}' }, 'does not load, so nothing was written'],
    [
      ['acme/mood'],
      { ...MOOD, 'tokenizer.json': tokenizerJson().replace('"[UNK]":0', '"[UNK]":99') },
      'loads but does not run',
    ],
    [['acme/mood'], { [ONNX]: external('w.bin') }, 'keeps its weights in w.bin, which acme/mood lacks'],
    [['acme/mood'], { [ONNX]: external('a/../../w.bin'), 'w.bin': '1234' }, 'cannot go in its folder'],
    [['acme/mood'], { ...VECTORS, 'modules.json': modules('Pooling', 'Dense') }, 'need a Dense module'],
    [['acme/mood'], { ...VECTORS, ...pooling({ pooling_mode: ['cls', 'mean'] }) }, 'need pooling by cls with mean'],
  ])('%#: %j', async (args, files, message) => {
    const [{ pull }, parent] = [await mockHub({ 'acme/mood': { files } }), folder()];
    const { code, output } = await pull(join(parent, 'new/models'), args).ended;
    expect(output).toContain(message);
    expect([code, readdirSync(parent)]).toEqual([1, []]);
  });

  const flip = (content: Buffer) => content.map((byte, index) => (index === 9 ? byte ^ 1 : byte));
  test.each([
    [ONNX, (content, response) => response.end(flip(content)), 'onnx/model.onnx arrived damaged: its hash'],
    ['tokenizer.json', (content, response) => response.end(flip(content)), 'tokenizer.json arrived damaged: its hash'],
    [ONNX, (content, response) => response.end(content.subarray(0, 9)), 'it has 9 of the'],
    [ONNX, (content, response) => response.end(Buffer.concat([content, content])), 'it has more than the'],
    [ONNX, (_, response) => response.writeHead(403, { 'X-Error-Code': 'GatedRepo' }).end(), "accept the model's terms"],
    [ONNX, (_, response) => response.writeHead(503).end(), 'the hub answered 503 for onnx/model.onnx'],
    [ONNX, (_, response) => response.destroy(), 'check the network'],
  ])('%#: when %s goes wrong', async (faulty, answer, message) => {
    const intercept = (path, content, _, response) => path === faulty && answer(content, response);
    const [{ pull }, repository] = [await mockHub({ 'acme/mood': { files: MOOD } }, { intercept }), folder()];
    const { code, output } = await pull(repository, ['acme/mood']).ended;
    expect(output).toContain(message);
    expect([code, readdirSync(repository)]).toEqual([1, []]);
  });

  test('when the disk is full', async () => {
    const [{ endpoint }, repository] = [await mockHub({ 'acme/mood': { files: MOOD } }), folder()];
    const command = withFileLimit([...NEREID, 'pull', 'acme/mood', `--model-repository=${repository}`], 0);
    const { output } = await launch(command, { env: { HF_ENDPOINT: endpoint, HF_TOKEN: '', no_proxy: '127.0.0.1' } })
      .ended;
    expect(output).toMatch(noRoom(repository, '--model-repository'));
    expect(readdirSync(repository)).toEqual([]);
  });

  test('when HF_ENDPOINT is no hub', async () => {
    const [{ pull }, page] = [await mockHub({}), await listen((_, response) => response.end('<html>'))];
    const { output } = await pull(folder(), ['acme/mood'], { HF_ENDPOINT: page }).ended;
    expect(output).toContain('did not describe acme/mood as a hub does; check HF_ENDPOINT');
  });

  /** Gives a pull that has its ONNX file, and is waiting for the rest of its tokenizer. */
  async function stalled(repository: string) {
    let reached = () => {};
    const waiting = new Promise<void>((resolve) => {
      reached = resolve;
    });
    const intercept = (path, content, _, response) =>
      path === 'tokenizer.json' && [response.write(content.subarray(0, 9), reached)];
    const running = (await mockHub({ 'acme/mood': { files: MOOD } }, { intercept })).pull(repository, ['acme/mood']);
    await waiting;
    expect(readdirSync(repository)).toEqual([expect.stringMatching(/^\.nereid-scratch-/)]);
    return running;
  }

  test.each([
    ['SIGINT', 130],
    ['SIGTERM', 143],
  ] as const)('after %s', async (signal, status) => {
    const repository = folder();
    const { child, ended } = await stalled(repository);
    child.kill(signal);
    expect([(await ended).code, readdirSync(repository)]).toEqual([status, []]);
  });

  test('after SIGKILL there is no model, and a later pull sweeps up', async () => {
    const repository = folder();
    const { child, ended } = await stalled(repository);
    child.kill('SIGKILL');
    await ended;
    expect((await serve(repository)).server.models).toEqual([]);
    await (await mockHub({ 'acme/mood': { files: MOOD } })).pull(repository, ['acme/mood']).ended;
    expect(readdirSync(repository)).toEqual(MOOD_MODELS);
  });
});

describe('the way to the hub', () => {
  test.each([true, false])('a download that breaks off goes on (the hub knows ranges: %s)', async (knowsRanges) => {
    const ranges: unknown[] = [];
    const intercept = (path, content, request, response) => {
      if (path !== ONNX) return false;
      if (ranges.push(request.headers.range) > 1) return !knowsRanges && response.end(content);
      response.writeHead(200, { 'Content-Length': content.length }).write(content.subarray(0, 50));
      // Once the pull has shown that it has those bytes.
      return expect
        .poll(
          () =>
            readdirSync(repository, { recursive: true }).some(
              (name) => name.endsWith('model.onnx') && readFileSync(join(repository, name)).length === 50,
            ),
          { timeout: 20_000 },
        )
        .toBe(true)
        .then(() => response.destroy());
    };
    const [{ pull }, repository] = [await mockHub({ 'acme/mood': { files: MOOD } }, { intercept }), folder()];
    expect((await pull(repository, ['acme/mood']).ended).code).toBe(0);
    expect(ranges).toEqual([undefined, 'bytes=50-']);
  });

  test('HF_TOKEN goes to the hub, and not to the store that it redirects to', async () => {
    const seen: unknown[] = [];
    const store = await listen((request, response) => {
      seen.push(request.headers.authorization);
      response.end(MOOD[ONNX]);
    });
    const intercept = (path, _, __, response) => path === ONNX && response.writeHead(302, { Location: store }).end();
    const { pull } = await mockHub({ 'acme/mood': { files: MOOD } }, { token: 'hf_right', intercept });
    const refused = await pull(folder(), ['acme/mood'], { HF_TOKEN: 'hf_wrong' }).ended;
    expect(refused.output).toContain('check that HF_TOKEN is valid');
    expect(refused.output).not.toContain('hf_wrong');
    expect((await pull(folder(), ['acme/mood'], { HF_TOKEN: 'hf_right' }).ended).code).toBe(0);
    expect(seen).toEqual([undefined]);
  });
});

describe('what is already there', () => {
  const hub = () =>
    mockHub({
      'acme/mood': { files: MOOD },
      'other/mood': { files: VECTORS },
      'broken/mood': { files: { ...MOOD, 'tokenizer.json': '{}' } },
    });

  test.each([
    ['mood', [], 'is already there; pass --force'],
    ['mood-tokenizer', ['--force'], "no pull of 'mood' wrote it"],
  ])('a folder %s is kept with the flags %j', async (name, flags, text) => {
    const [{ pull }, repository] = [await hub(), folder({ [`${name}/mine.txt`]: '' })];
    const { code, output } = await pull(repository, ['acme/mood', ...flags]).ended;
    expect(output).toContain(text);
    expect([code, readdirSync(repository, { recursive: true })]).toEqual([1, [name, `${name}/mine.txt`]]);
  });

  test('--force replaces an entry and all its members, once the new one works', async () => {
    const [{ pull }, repository] = [await hub(), folder({ 'mood-board/': '' })];
    await pull(repository, ['acme/mood']).ended;
    const before = readdirSync(repository, { recursive: true });
    expect((await pull(repository, ['broken/mood', '--force']).ended).code).toBe(1);
    expect(readdirSync(repository, { recursive: true })).toEqual(before);
    expect((await pull(repository, ['other/mood', '--force']).ended).code).toBe(0);
    expect(readdirSync(repository)).toEqual(['mood', 'mood-board', 'mood-onnx', 'mood-pooling', 'mood-tokenizer']);
  });

  test('--force replaces an entry that the first release pulled', async () => {
    const [{ pull }, repository] = [await hub(), folder()];
    cpSync(join(ROOT, 'test/fixtures/pulled-without-windows'), repository, { recursive: true });
    expect((await pull(repository, ['acme/mood', '--name=names', '--force']).ended).code).toBe(0);
    expect(readdirSync(repository)).toEqual(['names', 'names-classifier', 'names-onnx', 'names-tokenizer']);
    const { call } = await serve(repository);
    expect((await call('/v2/models/names/generate', { text: 'good' })).body.label).toBe('glad');
  });

  test("a later release's entry is not guessed at", async () => {
    const [{ pull }, repository] = [await hub(), folder({ 'mood/nereid-pull.json': '{"format": 2}' })];
    expect((await pull(repository, ['acme/mood', '--force']).ended).output).toContain(
      'has format 2, from a later release',
    );
  });
});
