/** Where `pull` gets a model's files: folders, a hub that is busy or gated, proxies, and downloads left by earlier runs. */

import { once } from 'node:events';
import { readdirSync, readFileSync, statSync, writeFileSync } from 'node:fs';
import { createServer } from 'node:http';
import { type AddressInfo, connect } from 'node:net';
import { join } from 'node:path';
import { describe, expect, onTestFinished, test } from 'vitest';
import { mockHub, modules, textModel } from '../../support/hub.js';
import { type Files, folder, serve } from '../../support/repository.js';
import { lookupModel, tokenizerJson } from '../../support/text.js';

const json = JSON.stringify;
const VECTORS = textModel(lookupModel('last_hidden_state', { good: [3, 0], bad: [0, 4] }), {
  architectures: ['BertForMaskedLM'],
});
const POOLING = {
  'modules.json': modules('Transformer', 'Pooling', 'Normalize'),
  '1_Pooling/config.json': json({ pooling_mode: 'max' }),
};
const MODEL = { files: { ...VECTORS, ...POOLING } };

function under(parent: string, files: Files): Files {
  return Object.fromEntries(Object.entries(files).map(([path, content]) => [join(parent, path), content]));
}

/** Each file below `root`, apart from the record of where a model came from. */
function contents(root: string): Record<string, string> {
  const paths = readdirSync(root, { recursive: true, encoding: 'utf8' });
  const files = paths.filter((path) => statSync(join(root, path)).isFile() && !path.endsWith('nereid-pull.json'));
  return Object.fromEntries(files.map((path) => [path, readFileSync(join(root, path), 'latin1')]));
}

describe('a folder', () => {
  const card = '---\npipeline_tag: feature-extraction\nbase_model: lab/m\n---\n# A conversion\n';

  test("gives the same files as its name on the hub, with its card's task and original", async () => {
    const info = { pipeline_tag: 'feature-extraction', cardData: { base_model: 'lab/m' } };
    const { pull } = await mockHub({ 'acme/m': { files: VECTORS, info }, 'lab/m': { files: POOLING } });
    const parent = folder(under('acme/m', { ...VECTORS, 'README.md': card }));
    const before = contents(parent);
    const [byName, byFolder] = [folder(), folder()];
    await pull(byName, ['acme/m']).ended;
    const { output } = await pull(byFolder, ['acme/m'], {}, parent).ended;

    expect(output).toMatch(/^pulled the folder .*acme\/m into/m);
    expect(contents(byFolder)).toEqual(contents(byName));
    expect(contents(parent)).toEqual(before);
    const { call } = await serve(byFolder);
    expect((await call('/v2/models/m/generate', { text: 'good bad' })).body.embedding).toEqual([0.6, 0.8]);
  });

  test('needs no hub, and may hold the repository', async () => {
    const { 'onnx/model.onnx': model, ...rest } = MODEL.files;
    const [{ pull }, root] = [await mockHub({}), folder({ ...rest, 'only.onnx': model, 'models/a/other.onnx': '' })];
    const { code, output } = await pull('models', ['.', '--name=m'], { HF_ENDPOINT: 'no URL' }, root).ended;
    expect(code, output).toBe(0);
  });

  test('whose original cannot be asked for is pulled only with HF_HUB_OFFLINE', async () => {
    const [{ pull }, root] = [await mockHub({}), folder({ ...MODEL.files, 'README.md': card })];
    const env = { HF_ENDPOINT: 'no URL' };
    expect((await pull(folder(), [root, '--name=m'], env).ended).output).toContain('or set HF_HUB_OFFLINE=1');
    expect((await pull(folder(), [root, '--name=m'], { ...env, HF_HUB_OFFLINE: '1' }).ended).code).toBe(0);
  });

  test.each([
    ['m/config.json', [], 'is a file'],
    ['m', ['--revision=v1'], '--revision is for a model on the hub'],
    ['cloned', [], 'is only a Git LFS pointer'],
    ['trained', [], 'trained/checkpoint-9'],
  ])('%s %j is refused', async (path, flags, message) => {
    const parent = folder({
      ...under('m', MODEL.files),
      ...under('cloned', { ...MODEL.files, 'onnx/model.onnx': 'version https://git-lfs.github.com/spec/v1\n' }),
      ...under('trained/checkpoint-9', { 'config.json': '{}', 'model.safetensors': '' }),
    });
    const { code, output } = await (await mockHub({})).pull(folder(), [join(parent, path), ...flags]).ended;
    expect([code, output]).toEqual([1, expect.stringContaining(message)]);
  });
});

describe('what the small files rule out is refused before any weights are fetched', () => {
  const weights = (architecture: string, more: Files = {}, config: object = {}) => ({
    'model.safetensors': 'weights',
    'config.json': json({ model_type: 'any', architectures: [architecture], ...config }),
    ...more,
  });
  const preprocessor = (settings: object) => ({ 'preprocessor_config.json': json(settings) });
  const { 'tokenizer.json': _, ...untokenized } = MODEL.files;

  test.each([
    ['for speech recognition', weights('WhisperForConditionalGeneration', preprocessor({ sampling_rate: 16000 }))],
    ['for image segmentation', weights('DetrForSegmentation', preprocessor({ size: 800 }))],
    ['only .pt checkpoints.*yolo export', { 'best.pt': '' }, 'object-detection'],
    ['for text with images', weights('CLIPModel', preprocessor({ size: 224 }), { vision_config: {} })],
    ['for text to speech, which pull lacks; .*--task=raw', { 'low.onnx': '', 'high.onnx': '' }, 'text-to-speech'],
    ['for depth estimation', weights('Odd'), 'depth-estimation'],
    ['for filling in masked words.*--task=embedding', weights('BertForMaskedLM')],
    ['a Dense module', weights('BertModel', { ...POOLING, 'modules.json': modules('Pooling', 'Dense') })],
    ['Donut.* is not one of', weights('AForImageClassification', preprocessor({ image_processor_type: 'Donut' }))],
    ['has no tokenizer.json', untokenized],
    ['--trust-remote-code', weights('BertModel', {}, { auto_map: { AutoModel: 'mine.Model' } })],
    ['only an adapter', { 'adapter_config.json': '{}', 'adapter_model.safetensors': '' }],
    ['takes Python 3.11 or later, and python3 does not run', weights('BertModel')],
  ])('%s', async (...[message, files, tag]) => {
    const fetched: string[] = [];
    const intercept = (path: string) => void fetched.push(path);
    const { pull } = await mockHub({ 'acme/m': { files, info: { pipeline_tag: tag } } }, { intercept });
    const repository = folder();
    const { code, output } = await pull(repository, ['acme/m'], { NEREID_CACHE_DIR: folder() }).ended;
    expect(output).toMatch(new RegExp(message));
    expect([code, readdirSync(repository), fetched.filter((path) => !path.endsWith('.json'))]).toEqual([1, [], []]);
  });
});

describe('the hub', () => {
  test('is asked again after a 503, and no sooner than its Retry-After', async () => {
    const times: number[] = [];
    const interceptApi = (response) =>
      times.push(performance.now()) === 1 && response.writeHead(503, { 'Retry-After': '1' }).end();
    const { pull } = await mockHub({ 'acme/m': MODEL }, { interceptApi });
    expect((await pull(folder(), ['acme/m']).ended).code).toBe(0);
    expect(times[1] - times[0]).toBeGreaterThan(990);
  });

  test('is not waited for if it asks for an hour', async () => {
    const interceptApi = (response) => response.writeHead(429, { 'Retry-After': '3600' }).end();
    const { pull } = await mockHub({ 'acme/m': MODEL }, { interceptApi });
    expect((await pull(folder(), ['acme/m']).ended).output).toContain('pull again in 3600 s');
  });

  test('gets the token that `hf auth login` stored', async () => {
    const { pull } = await mockHub({ 'acme/m': MODEL }, { token: 'hf_right' });
    const env = { HF_TOKEN_PATH: '', HF_HUB_DISABLE_IMPLICIT_TOKEN: '', HF_HOME: folder({ token: 'hf_right\n' }) };
    expect((await pull(folder(), ['acme/m'], env).ended).code).toBe(0);
  });

  test.each([
    ['config_sentence_transformers.json', 0, 'warning: going on without config_sentence_transformers.json'],
    ['modules.json', 1, 'only the original of acme/m says how to pool its tokens'],
  ])("may withhold a gated original's %s", async (gated, status, message) => {
    const info = { pipeline_tag: 'feature-extraction', cardData: { base_model: 'lab/m' } };
    const original = { files: { ...POOLING, 'config_sentence_transformers.json': '{}' } };
    const intercept = (path, _, __, response) =>
      path === gated && response.writeHead(403, { 'X-Error-Code': 'GatedRepo' }).end();
    const { pull } = await mockHub({ 'acme/m': { files: VECTORS, info }, 'lab/m': original }, { intercept });
    const { code, output } = await pull(folder(), ['acme/m']).ended;
    expect([code, output]).toEqual([status, expect.stringContaining(message)]);
  });

  test.each([
    ['10.0.0.0/8', true],
    ['example.org, 127.0.0.0/8', false],
  ])(
    'is reached through a proxy given as HOST:PORT, unless NO_PROXY has its range: %s',
    async (no_proxy, isProxied) => {
      const { pull, endpoint } = await mockHub({ 'acme/m': MODEL });
      let tunnels = 0;
      const proxy = createServer().on('connect', (_, client) => {
        tunnels++;
        const hub = connect(Number(new URL(endpoint).port), '127.0.0.1');
        for (const socket of [client, hub]) socket.on('error', () => {});
        client.write('HTTP/1.1 200 OK\r\n\r\n');
        client.pipe(hub).pipe(client);
      });
      onTestFinished(() => void proxy.close());
      await once(proxy.listen(0, '127.0.0.1'), 'listening');
      const address = `127.0.0.1:${(proxy.address() as AddressInfo).port}`;
      const { code, output } = await pull(folder(), ['acme/m'], { http_proxy: address, https_proxy: address, no_proxy })
        .ended;
      expect([code, tunnels > 0], output).toEqual([0, isProxied]);
    },
  );
});

test.each([
  ['goes on in the next run', false, [undefined, 'bytes=500000-']],
  ['starts again if what it kept is damaged', true, [undefined, 'bytes=500000-', undefined]],
])('a download that was killed %s', async (_, isDamaged, expected) => {
  const large = tokenizerJson().padEnd(2e6);
  const ranges: unknown[] = [];
  const intercept = (path, content, request, response) =>
    path === 'tokenizer.json' && ranges.push(request.headers.range) === 1 && [response.write(content.subarray(0, 5e5))];
  const { pull } = await mockHub({ 'acme/m': { files: { ...MODEL.files, 'tokenizer.json': large } } }, { intercept });
  const [repository, cache] = [folder(), folder()];
  const kept = () => Object.entries(contents(cache)).filter(([, content]) => content.length > 0);

  const first = pull(repository, ['acme/m'], { NEREID_CACHE_DIR: cache });
  await expect.poll(() => kept().map(([, content]) => content.length)).toEqual([5e5]);
  first.child.kill('SIGKILL');
  await first.ended;
  if (isDamaged) writeFileSync(join(cache, kept()[0][0]), Buffer.alloc(5e5));

  expect((await pull(repository, ['acme/m'], { NEREID_CACHE_DIR: cache }).ended).code).toBe(0);
  expect(ranges).toEqual(expected);
  expect(readFileSync(join(repository, 'm-tokenizer/1/tokenizer.json'), 'utf8') === large).toBe(true);
  expect(contents(cache)).toEqual({});
});
