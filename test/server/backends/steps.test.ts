import { readFileSync } from 'node:fs';
import { describe, expect, test } from 'vitest';
import { pending } from '../../support/metrics.js';
import { png } from '../../support/png.js';
import { everywhere, inferEverywhere } from '../../support/protocols.js';
import { batchesOf, diagnose, type Files, parameter, serve } from '../../support/repository.js';
import { tokenizerJson } from '../../support/text.js';

type Parameters = Record<string, string | number>;

function files(backend: string, parameters: Parameters = {}, more: Files = {}, config = ''): Files {
  const written = Object.entries(parameters).map(([key, value]) => parameter(key, value));
  const inside = Object.entries(more).map(([path, content]) => [`step/${path}`, content]);
  return {
    'step/1/': '',
    'step/config.pbtxt': `backend: "${backend}" ${config} ${written.join('')}`,
    ...Object.fromEntries(inside),
  };
}

/** Gives a function from a request's tensors to each output's elements, and its shape. */
async function start(repository: Files) {
  const { server } = await serve(repository);
  return async (inputs: Record<string, { data: unknown; shape: number[]; datatype?: string }>) => {
    const outputs = Object.entries((await server.infer('step', { inputs })).outputs);
    const plain = (value: unknown) => (typeof value === 'bigint' ? Number(value) : value);
    return {
      ...Object.fromEntries(outputs.map(([name, { data }]) => [name, Array.from(data, plain)])),
      shapes: Object.fromEntries(outputs.map(([name, { shape }]) => [name, shape])),
    };
  };
}

const rows = (...data: (string | Uint8Array)[]) => ({ data, shape: [data.length, 1] });
const near = (...values: number[]) => values.map((value) => expect.closeTo(value, 5));
const refusal = (message: string) => ({ code: 'INVALID_ARG', message: expect.stringContaining(message) });
const errors = async (repository: Files) => (await diagnose(repository)).filter(({ severity }) => severity === 'error');

describe('the tokenizer', () => {
  const tokenizer = (parameters?: Parameters, json?: object, config?: string) =>
    files('tokenizer', parameters, { '1/tokenizer.json': tokenizerJson(json) }, config);

  test('needs only its file, and pads a request to its own longest text whatever the file says', async () => {
    const padding = { strategy: { Fixed: 128 }, direction: 'Right', pad_id: 3, pad_type_id: 0, pad_token: '[PAD]' };
    const run = await start({ 'step/1/tokenizer.json': tokenizerJson({ padding }) });
    expect(await run({ text: rows('😀 adam', 'good') })).toMatchObject({
      input_ids: [1, 0, 6, 7, 2, 1, 4, 2, 3, 3],
      attention_mask: [1, 1, 1, 1, 1, 1, 1, 1, 0, 0],
      position_ids: [0, 1, 2, 3, 4, 0, 1, 2, 0, 0],
      special_tokens_mask: [1, 0, 0, 0, 1, 1, 0, 1, 1, 1],
      word_ids: [-1, 0, 1, 1, -1, -1, 0, -1, -1, -1],
      offsets: [0, 0, 0, 1, 2, 5, 5, 6, 0, 0, 0, 0, 0, 4, 0, 0, 0, 0, 0, 0],
      token_count: [5, 3],
      shapes: { input_ids: [2, 5], offsets: [2, 5, 2], token_count: [2, 1] },
    });
    expect((await run({ text: rows(...Array(100).fill('bad')) })).shapes.input_ids).toEqual([100, 3]);
  });

  test('keeps the lengths of concurrent requests apart', async () => {
    const run = await start(tokenizer());
    const counts = Array.from({ length: 40 }, (_, index) => index);
    const answers = await Promise.all(counts.map((count) => run({ text: rows('good '.repeat(count)) })));
    expect(answers.map(({ shapes }) => shapes.input_ids[1])).toEqual(counts.map((count) => count + 2));
  });

  test('never shares a run, whatever its config says, so a bad text fails no other request', async () => {
    const { server, batches } = await serve(tokenizer({ max_text_bytes: 5 }, {}, batchesOf(3)));
    const texts = ['good', 'far too long', 'bad'].map((text) => server.infer('step', { inputs: { text: rows(text) } }));
    expect((await Promise.allSettled(texts)).map(({ status }) => status)).toEqual([
      'fulfilled',
      'rejected',
      'fulfilled',
    ]);
    expect(await batches('step')).toEqual({ 1: 2 });
  });

  test('gives the outputs and types that the config lists, for a pair too', async () => {
    const config = `max_batch_size: 4 input [{ name: "text" }, { name: "text_pair" optional: true }]
      output [{ name: "token_type_ids" data_type: TYPE_INT32 }, { name: "input_ids" }]`;
    const { server } = await serve(tokenizer({}, {}, config));
    const { outputs } = await server.infer('step', { inputs: { text: rows('good'), text_pair: rows('bad') } });
    expect(outputs).toEqual({
      token_type_ids: { datatype: 'INT32', shape: [1, 5], data: Int32Array.of(0, 0, 0, 1, 1) },
      input_ids: { datatype: 'INT64', shape: [1, 5], data: BigInt64Array.of(1n, 4n, 2n, 5n, 2n) },
    });
  });

  test('takes no misspelt input for a parameter', async () => {
    const { call } = await serve(tokenizer({}, {}, 'input [{ name: "text" }, { name: "text_pair" optional: true }]'));
    const refused = { status: 400, body: { error: expect.stringContaining("did you mean 'text_pair'?") } };
    for (const route of ['generate', 'generate_stream'])
      for (const more of [
        { textPair: 'a' },
        { text_pairs: ['a'] },
        { txt_pair: 'a' },
        { parameters: { TextPair: 'a' } },
      ])
        expect(await call(`/v2/models/step/${route}`, { text: 'good', ...more })).toEqual(refused);
    for (const more of [{ top_k: 3 }, { parameters: { txt_pair: 'a' } }])
      expect((await call('/v2/models/step/generate', { text: 'good', ...more })).status).toBe(200);
    expect((await call('/v1/models/step:predict', { instances: [{ text: 'a' }], textPair: 'a' })).body.error).toContain(
      "give the input 'text_pair' within 'instances'",
    );
  });

  const truncation = { max_length: 3, direction: 'Left', strategy: 'LongestFirst', stride: 0 };
  test.each([
    [{ max_length: 4 }, {}, [1, 0, 5, 2]],
    [{ max_length: 4, truncation: 'left' }, {}, [1, 5, 8, 2]],
    [{}, { truncation }, [1, 8, 2]],
    [{ max_length: 7, padding: 'max_length', pad_id: 9 }, { truncation }, [1, 0, 5, 8, 2, 9, 9]],
    [{ add_special_tokens: 'false', lowercase: 'true' }, {}, [4, 5, 8]],
  ])('follows %j over the file', async (parameters, json, ids) => {
    const run = await start(tokenizer(parameters, json));
    expect((await run({ text: rows('GOOD bad paris') })).input_ids).toEqual(ids);
  });

  test.each([
    [{}, Uint8Array.of(0xff), "row 1 of 'text' is not text"],
    [{ max_length: 3, truncation: 'refuse' }, 'good bad', 'row 1: the text has 4 tokens, and max_length is 3'],
    [{ padding: 'none' }, 'good bad', 'the texts differ in length'],
    [{ max_text_bytes: 5 }, 'good bad', 'raise the parameter max_text_bytes'],
  ])('with %j refuses a bad text, and serves the next', async (parameters, text, message) => {
    const run = await start(tokenizer(parameters));
    await expect(run({ text: rows('good', text) })).rejects.toMatchObject(refusal(message));
    expect((await run({ text: rows('good') })).input_ids).toEqual([1, 4, 2]);
  });

  test.each([
    ['right', (text: string) => `${text} unknown`],
    ['left', (text: string) => `unknown ${text}`],
  ])('spends nothing on the words that a cut on the %s drops', async (truncation, addUnknown) => {
    // With no token for unknown words, tokenizing one is an error.
    const model = { ...JSON.parse(tokenizerJson()).model, unk_token: 'none' };
    const run = await start(tokenizer({ max_length: 4, truncation }, { model }));
    await expect(run({ text: rows(addUnknown('good')) })).rejects.toMatchObject(refusal('cannot be tokenized'));
    expect((await run({ text: rows(addUnknown('good good good')) })).input_ids).toEqual([1, 4, 4, 2]);
  });

  test('finds the kept tokens of a long text wherever they are', async () => {
    const run = await start(tokenizer({ max_length: 4 }));
    // The first prefix that it tries has 536 bytes.
    for (const gap of [0, 270, 526, 529, 531, 533, 2140, 30_000]) {
      const text = `bad ${' '.repeat(gap)}adam ${'paris '.repeat(2000)}`;
      expect(await run({ text: rows(text) })).toMatchObject({
        input_ids: [1, 5, 6, 2],
        offsets: [0, 0, 0, 3, gap + 4, gap + 7, 0, 0],
      });
    }
  });

  test.each([
    ['longest', [1, 4, 5, 6, 2, 1, 6, 7, 2, 3]],
    ['none', [1, 4, 5, 6, 2, 1, 5, 6, 7, 2]],
  ])('covers a long text with windows, with padding %s', async (padding, input_ids) => {
    const run = await start(tokenizer({ max_length: 5, truncation: 'windows', stride: 1, padding }));
    expect(await run({ text: rows('good bad adam') })).toMatchObject({ input_ids, text_index: [0, 0] });
  });

  test('refuses to pad many texts to one that is very long', async () => {
    const run = await start(tokenizer());
    const text = rows('.'.repeat(20_000), ...Array(1000).fill(''));
    await expect(run({ text })).rejects.toMatchObject(refusal('send fewer at once'));
  });

  test.each([
    [files('tokenizer'), 'tokenizer.json does not exist'],
    [files('tokenizer', {}, { '1/tokenizer.json': '{"model": 1}' }), 'not a tokenizer that can be read'],
    [files('tokenizer', {}, { '1/tokenizer.json': 'version https://git-lfs.github.com/spec/v1' }), 'Git LFS pointer'],
    [tokenizer({ max_length: 2 }), 'leaves no room beside the 2 special tokens'],
    [tokenizer({ padding: 'max_length' }), 'set the parameter max_length'],
    [tokenizer({ truncation: 'windows' }), 'no length for the windows'],
    [tokenizer({ truncation: 'windows', max_length: 6, stride: 4 }), 'has 4 tokens of text, and stride must be less'],
    [tokenizer({ prompts: '[]' }), "parameter 'prompts' takes a JSON object"],
    [tokenizer({ default_prompt_name: 'query' }), "has no prompt named 'query'"],
    [tokenizer({ truncation: 'middle' }), 'takes one of right, left, refuse'],
    [tokenizer({}, {}, 'output { name: "input_ids" data_type: TYPE_FP32 }'), 'the model has TYPE_INT64'],
    [{ 'step/1/tokenizer.json': tokenizerJson(), 'step/1/bert.onnx': '' }, 'Could not determine backend'],
  ])('%#: says why it cannot load', async (repository, message) => {
    expect(await errors(repository)).toMatchObject([{ message: expect.stringContaining(message) }]);
  });
});

describe('the image step', () => {
  const RED_BLUE = png([[255, 0, 0, 0, 0, 255]]);

  test('takes a file, its base64 or a data URL', async () => {
    const run = await start(files('image'));
    const base64 = RED_BLUE.toString('base64');
    const forms = [RED_BLUE, base64, `data:image/png;base64,${base64}`, RED_BLUE.toString('base64url'), `${base64}\n`];
    const { pixel_values, shapes } = await run({ image: rows(...forms) });
    expect(pixel_values).toEqual(forms.flatMap(() => [1, 0, 0, 0, 0, 1]));
    expect(shapes.pixel_values).toEqual([5, 3, 1, 2]);
  });

  test.each([
    [{ layout: 'hwc', channels: 'bgr', scale: 1 }, [1, 1, 2, 3], [0, 0, 255, 255, 0, 0]],
    [{ mean: '0.5, 0, 1', std: 0.5 }, [1, 3, 1, 2], [1, -1, 0, 0, -2, 0]],
    [{ resize: '1x2', filter: 'box', scale: 1 }, [1, 3, 2, 1], [128, 128, 0, 0, 128, 128]],
    [{ resize: 2, crop: '2x1', filter: 'nearest' }, [1, 3, 1, 2], [1, 0, 0, 0, 0, 1]],
  ])('follows %j', async (parameters, shape, values) => {
    const run = await start(files('image', parameters));
    expect(await run({ image: rows(RED_BLUE) })).toEqual({
      pixel_values: near(...values),
      shapes: { pixel_values: shape },
    });
  });

  test('needs only its file, which parameters override', async () => {
    const file = {
      '1/preprocessor_config.json': '{"image_processor_type": "CLIPImageProcessor", "size": 8, "crop_size": 6}',
    };
    const alone = await serve({ 'step/1/preprocessor_config.json': Object.values(file)[0] });
    expect((await alone.server.metadata('step')).outputs).toEqual([
      { name: 'pixel_values', datatype: 'FP32', shape: [-1, 3, 6, 6] },
    ]);
    const run = await start(files('image', { crop: 'none' }, file));
    expect((await run({ image: rows(RED_BLUE) })).shapes.pixel_values).toEqual([1, 3, 8, 16]);
  });

  test('crops a thin strip without enlarging all of it', async () => {
    const run = await start(files('image', { resize: 256, crop: 4 }));
    const strip = png([Array(60_000 * 3).fill(255)]);
    expect((await run({ image: rows(strip) })).pixel_values).toEqual(Array(48).fill(1));
  });

  test.each([
    [{}, ['hello'], 'row 0: the image is not a JPEG, PNG or WebP file'],
    [{}, [''], 'the image is not a JPEG, PNG or WebP file'],
    [{}, ['https://example.com/cat.jpg'], 'the server fetches none'],
    [{}, [RED_BLUE, RED_BLUE.subarray(0, 45)], 'row 1: the PNG file cannot be decoded'],
    [{}, [Buffer.from('ffd8ffe10004ffd9ffda0002aabb', 'hex')], 'the JPEG file is cut off'],
    [{}, [png([[0, 0, 0]], { width: 9000, height: 9000 })], 'the image is 9000x9000, and the limit is 67108864 pixels'],
    [{}, [RED_BLUE, png([[0, 0, 0]])], 'the image becomes 1x1, and those before it 2x1'],
    [{ crop: 2 }, [RED_BLUE], 'too small to crop to 2x2'],
    [{ resize: '4x4', max_pixels: 20 }, [RED_BLUE, RED_BLUE], '2 images of 4x4 exceed the limit of 20 pixels'],
  ])('%#: refuses bad images', async (parameters, images, message) => {
    const run = await start(files('image', parameters));
    await expect(run({ image: rows(...images) })).rejects.toMatchObject(refusal(message));
  });

  test.each([
    [{ resize: 'large' }, '{}', "parameter 'resize' takes WIDTHxHEIGHT"],
    [{ std: '1, 0, 1' }, '{}', "parameter 'std' takes one number or three, above 0"],
    [{ resize: 8, crop: 9 }, '{}', 'crops to 9x9, which is more than it resizes to'],
    [{}, '{"size": {"shortest_edge": 800, "longest_edge": 1333}}', "'size' takes a size"],
    [{}, '{"do_pad": true}', 'does not pad images'],
    [{}, '{', 'JSON'],
  ])('%#: says why it cannot load', async (parameters, json, message) => {
    const repository = files('image', parameters, { '1/preprocessor_config.json': json });
    expect(await errors(repository)).toMatchObject([{ message: expect.stringContaining(message) }]);
  });

  test.each([
    [{ image_processor_type: 'OddImageProcessor' }, 'OddImageProcessor is not one of the image processors'],
    [{ feature_extractor_type: 'WhisperFeatureExtractor', feature_size: 80 }, 'WhisperFeatureExtractor is not'],
    [{ image_processor_type: 'CLIPImageProcessor', auto_map: { AutoImageProcessor: 'own.Code' } }, 'own code'],
    [{ size: 224, crop_pct: 0.9 }, "not known what 'crop_pct' means"],
  ])('does not guess at %j', async (file, message) => {
    expect(await errors({ 'step/1/preprocessor_config.json': JSON.stringify(file) })).toMatchObject([
      { code: 'unknown-processor', message: expect.stringContaining(message) },
    ]);
  });

  test('stops at the next row when its caller leaves', async () => {
    const config = 'instance_group { count: 1 }';
    const { server, metricsUrl } = await serve(
      files('image', { resize: '1x1', filter: 'nearest', max_request_pixels: 2 ** 40 }, {}, config),
    );
    // Decoding all of these takes many minutes.
    const blank = readFileSync(new URL('../../fixtures/blank-8192.png', import.meta.url));
    const leave = new AbortController();
    const endless = server.infer(
      'step',
      { inputs: { image: rows(...Array(1024).fill(blank)) } },
      { signal: leave.signal },
    );
    await expect.poll(pending(metricsUrl)).toBe(0);
    const next = server.infer('step', { inputs: { image: rows(RED_BLUE) } });
    await expect.poll(pending(metricsUrl)).toBe(1);
    leave.abort();
    await expect(endless).rejects.toThrow();
    expect((await next).outputs.pixel_values.shape).toEqual([1, 3, 1, 1]);
  });

  test('refuses too many pixels from the headers, before it decodes any', async () => {
    const run = await start({ 'step/1/preprocessor_config.json': '{"image_processor_type": "ViTImageProcessor"}' });
    // It has no pixels to match its header, so decoding it would give another error.
    const huge = png([[0, 0, 0]], { width: 8192, height: 8192 });
    await expect(run({ image: rows(...Array(1024).fill(huge)) })).rejects.toMatchObject(
      refusal('the first 9 images have 603979776 pixels, and a request may have 536870912'),
    );
    expect((await run({ image: rows(RED_BLUE) })).shapes.pixel_values).toEqual([1, 3, 224, 224]);
  });

  test('refuses too many pixels on every protocol', async () => {
    const served = await serve(files('image', { resize: '1x1' }));
    const data = Array(1024).fill(png([[0, 0, 0]], { width: 8192, height: 8192 }).toString('base64'));
    const errors = await inferEverywhere(served, 'step', [
      { name: 'image', datatype: 'BYTES', shape: [1024, 1], data },
    ]);
    expect(errors).toEqual(everywhere(expect.stringContaining('a request may have 536870912')));
  });
});

describe('pooling', () => {
  // The first row is padded on the right, and the second on the left.
  const last_hidden_state = { data: [1, 6, 5, 2, 99, 99, 99, 99, -3, 0, -1, -4], shape: [2, 3, 2] };
  const attention_mask = { data: [1, 1, 0, 0, 1, 1], shape: [2, 3] };

  test.each([
    [{}, [3, 4, -2, -2]],
    [{ normalize: 'true' }, [0.6, 0.8, -Math.SQRT1_2, -Math.SQRT1_2]],
    [{ mode: 'cls' }, [1, 6, -3, 0]],
    [{ mode: 'last' }, [5, 2, -1, -4]],
    [{ mode: 'max' }, [5, 6, -1, 0]],
  ])('with %j leaves out the padding', async (parameters, values) => {
    const run = await start(files('pooling', parameters));
    expect(await run({ last_hidden_state, attention_mask })).toEqual({
      embedding: near(...values),
      shapes: { embedding: [2, 2] },
    });
  });

  test('reads half precision', async () => {
    const config = 'input [{ name: "last_hidden_state" data_type: TYPE_FP16 }, { name: "attention_mask" }]';
    const run = await start(files('pooling', {}, {}, config));
    expect((await run({ last_hidden_state, attention_mask })).embedding).toEqual([3, 4, -2, -2]);
  });

  test.each([
    [{ data: [1, 1, 1, 1], shape: [2, 2] }, 'must have the same tokens'],
    [{ data: [1, 1, 1, 0, 0, 0], shape: [2, 3] }, 'row 1 has no token to pool'],
  ])('%#: refuses a mask that does not fit', async (mask, message) => {
    const run = await start(files('pooling'));
    await expect(run({ last_hidden_state, attention_mask: mask })).rejects.toMatchObject(refusal(message));
  });
});

describe('the classifier', () => {
  const labels = { 'labels.txt': 'cat\r\ndog\r\nowl\r\n' };
  const logits = { data: [0, Math.log(3), Math.log(6), 1000, 0, 0], shape: [2, 3] };

  test.each([
    [{}, ['owl', 'cat'], [0.6, 1]],
    [{ top_k: 2, activation: 'sigmoid' }, ['owl', 'dog', 'cat', 'dog'], [6 / 7, 3 / 4, 1, 0.5]],
    [
      { top_k: 9, activation: 'none' },
      ['owl', 'dog', 'cat', 'cat', 'dog', 'owl'],
      [Math.log(6), Math.log(3), 0, 1000, 0, 0],
    ],
  ])('follows %j', async (parameters, label, score) => {
    const run = await start(files('classifier', parameters, labels));
    expect(await run({ logits })).toMatchObject({ label, score: near(...score), shapes: { scores: [2, 3] } });
  });

  test('gives no label for logits that are not numbers', async () => {
    const run = await start(files('classifier', {}, labels));
    await expect(run({ logits: { data: [1, Number.NaN, 0], shape: [1, 3] } })).rejects.toThrow('the scores are NaN');
  });

  test('needs one label for each logit', async () => {
    const run = await start(files('classifier', {}, labels));
    await expect(run({ logits: { data: [1, 2], shape: [1, 2] } })).rejects.toMatchObject(refusal('[-1,3]'));
    expect(await errors(files('classifier', {}, { 'labels.txt': '\n' }))).toMatchObject([{ code: 'no-labels' }]);
    expect(await errors(files('classifier'))).toMatchObject([{ code: 'missing-file' }]);
  });
});

describe('entities', () => {
  const labels = { '1/labels.txt': 'O\nB-PER\nI-PER\n' };
  const chances = [
    [0.1, 0.8, 0.1],
    [0.8, 0.1, 0.1],
    [0.3, 0.6, 0.1],
    [0.7, 0.2, 0.1],
    [0.05, 0.05, 0.9],
    [0.1, 0.8, 0.1],
  ];
  /** [CLS], the emoji, two pieces of one name, a second name, and padding. */
  const request = {
    text: rows('😀 Adam 민수'),
    logits: { data: chances.flat().map(Math.log), shape: [1, 6, 3] },
    offsets: { data: [0, 0, 0, 1, 2, 5, 5, 6, 7, 9, 0, 0], shape: [1, 6, 2] },
    word_ids: { data: [-1, 0, 1, 1, 2, -1], shape: [1, 6] },
  };
  const person = (word: string, start: number, end: number, score: number) => ({
    entity_group: 'PER',
    word,
    start,
    end,
    score: expect.closeTo(score, 5),
  });

  test.each([
    ['simple', [person('Ada', 2, 5, 0.6), person('민수', 7, 9, 0.9)]],
    ['first', [person('Adam 민수', 2, 9, 0.75)]],
    ['average', [person('민수', 7, 9, 0.9)]],
    ['max', [person('민수', 7, 9, 0.9)]],
  ])('%s groups tokens into spans of the text', async (aggregation, expected) => {
    const run = await start(files('entities', { aggregation }, labels));
    expect(JSON.parse((await run(request)).entities[0])).toEqual(expected);
  });

  test('reads the marks for the end of an entity and for one of a single token', async () => {
    const run = await start(files('entities', { aggregation: 'first' }, { '1/labels.txt': 'O\nS-PER\nE-PER\n' }));
    expect(JSON.parse((await run(request)).entities[0])).toEqual([person('Adam 민수', 2, 9, 0.75)]);
  });

  test.each([
    [{ text: rows('Ada') }, "are not within the text's 3 characters"],
    [{ text_index: { data: [1], shape: [1, 1] } }, "row 0 of 'text_index' is 1, but there are 1 texts"],
    [{ word_ids: { data: [0], shape: [1, 1] } }, 'must have the same tokens'],
  ])('%#: refuses inputs that do not belong together', async (change, message) => {
    const inputs = ['text', 'logits', 'offsets', 'word_ids'].map((name) => `input { name: "${name}" }`).join(' ');
    const run = await start(files('entities', {}, labels, `${inputs} input { name: "text_index" optional: true }`));
    await expect(run({ ...request, ...change })).rejects.toMatchObject(refusal(message));
  });
});
