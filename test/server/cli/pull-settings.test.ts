/** `pull` follows a model's settings as its own library does, or refuses the model. */

import { readdirSync } from 'node:fs';
import { describe, expect, test } from 'vitest';
import { mockHub, modules, pulled, textModel } from '../../support/hub.js';
import { onnx } from '../../support/onnx.js';
import { png } from '../../support/png.js';
import { type Files, folder } from '../../support/repository.js';
import { lookupModel, tokenizerJson, VOCABULARY } from '../../support/text.js';

const json = JSON.stringify;
const SETTINGS = 'config_sentence_transformers.json';

const pull = (files: Files, ...args: string[]) => pulled({ 'acme/m': { files } }, ...args);

/** The largest value of each of the tokens' two axes, scaled to length 1. */
function embedder(more: Files): Files {
  return textModel(
    lookupModel('last_hidden_state', { good: [3, 0], bad: [0, 4] }),
    { architectures: ['BertModel'] },
    {
      'modules.json': modules('Transformer', 'Pooling', 'Normalize'),
      '1_Pooling/config.json': json({ pooling_mode: 'max' }),
      ...more,
    },
  );
}

function classifier(config: object, more: Files = {}): Files {
  const model = lookupModel('logits', { good: [0, 8], bad: [1, 0] }, { sums: true });
  return textModel(model, { architectures: ['BertForSequenceClassification'], ...config }, more);
}

/** Its logits are the mean of each channel. */
function imageClassifier(config: object, preprocessor: object): Files {
  const model = onnx({
    inputs: { pixels: ['FP32', ['batch', 3, 2, 2]] },
    outputs: { logits: ['FP32', ['batch', 3]] },
    nodes: [['logits', 'ReduceMean', ['pixels'], { axes: [2, 3], keepdims: 0 }]],
  });
  return {
    'model.onnx': model,
    'config.json': json({ architectures: ['OddForImageClassification'], problem_type: 'regression', ...config }),
    'preprocessor_config.json': json({ size: 2, crop_size: 2, ...preprocessor }),
  };
}

describe('sentence-transformers', () => {
  test.each([
    ['0_Transformer/sentence_bert_config.json', { max_seq_length: 4 }],
    ['sentence_roberta_config.json', { max_seq_length: 4 }],
    ['sentence_bert_config.json', { max_seq_length: 9, tokenizer_args: { model_max_length: 4 } }],
    ['0_Transformer/tokenizer_config.json', { model_max_length: 4 }],
  ])('the length in %s is followed', async (path, content) => {
    const { generate } = await pull(embedder({ [path]: json(content) }));
    expect(await generate('m', { text: 'good good bad' })).toMatchObject({ embedding: [1, 0], token_count: 4 });
  });

  test('`dimensions` keeps a unit vector at length 1, and only cuts any other', async () => {
    const request = { model: 'm', input: 'good bad', dimensions: 1 };
    const unit = await pull(embedder({}));
    expect((await unit.call('/v1/embeddings', request)).body.data[0].embedding).toEqual([1]);
    const plain = await pull(embedder({ 'modules.json': modules('Transformer', 'Pooling') }));
    expect((await plain.call('/v1/embeddings', request)).body.data[0].embedding).toEqual([3]);
  });

  test('truncate_dim cuts an embedding after it is normalized', async () => {
    const { call } = await pull(embedder({ [SETTINGS]: json({ truncate_dim: 1 }) }));
    const { body } = await call('/v1/embeddings', { model: 'm', input: 'good bad' });
    expect(body.data[0].embedding).toEqual([Math.fround(0.6)]);
  });

  test('a prompt is put before the text: the one that is named, or else the default', async () => {
    const settings = { prompts: { query: 'bad ', document: '', other: '"\n' }, default_prompt_name: 'query' };
    const { call, generate } = await pull(embedder({ [SETTINGS]: json(settings) }));
    const embed = async (more: object) => (await call('/v1/embeddings', { model: 'm', input: 'good', ...more })).body;
    const prompted = [0.6, 0.8].map(Math.fround);
    expect((await embed({})).data[0].embedding).toEqual(prompted);
    expect((await embed({ prompt_name: 'query' })).data[0].embedding).toEqual(prompted);
    expect((await embed({ prompt_name: 'document' })).data[0].embedding).toEqual([1, 0]);
    expect((await generate('m', { text: 'good', prompt_name: 'document' })).embedding).toEqual([1, 0]);
    expect((await embed({ prompt_name: 'passage' })).error).toMatchObject({
      param: 'prompt_name',
      message: expect.stringContaining("it has 'document', 'other', 'query'"),
    });
  });

  const IDENTITY = 'torch.nn.modules.linear.Identity';
  test.each([
    [{ sbert_ce_default_activation_function: IDENTITY }, {}],
    [{ sentence_transformers: { activation_fn: IDENTITY } }, {}],
    [{}, { [SETTINGS]: json({ model_type: 'CrossEncoder', activation_fn: IDENTITY }) }],
  ])("%#: a cross-encoder's scores have its own activation", async (config, more) => {
    const { generate } = await pull(classifier(config, more));
    expect((await generate('m', { text: 'good', text_pair: 'bad', outputs: 'scores' })).scores).toEqual([1, 8]);
  });
});

describe('transformers', () => {
  test("do_lower_case comes before the tokenizer's own normalizer", async () => {
    const normalizer = { type: 'BertNormalizer', clean_text: true, handle_chinese_chars: true, lowercase: false };
    const more = {
      'tokenizer.json': tokenizerJson({ normalizer }),
      'tokenizer_config.json': json({ do_lower_case: true }),
    };
    expect((await (await pull(embedder(more))).generate('m', { text: 'GOOD' })).embedding).toEqual([1, 0]);
  });

  test("a file that names no image processor has that of the model's type", async () => {
    const { generate } = await pull(imageClassifier({ model_type: 'mobilevit' }, {}));
    const { scores } = await generate('m', { image: png([[255, 51, 0]]).toString('base64'), outputs: 'scores' });
    expect(scores).toEqual([0, 0.2, 1]);
  });

  test('with --task=raw, a model whose processor is unknown takes tensors', async () => {
    const { root, output } = await pull(imageClassifier({}, { image_processor_type: 'Odd' }), '--task=raw');
    expect([readdirSync(root), output]).toEqual([['m'], expect.stringContaining('is the ONNX model alone')]);
  });
});

describe('padding', () => {
  /** Its logits are those of its last position, whatever the mask says. */
  const readsLast = (last: Record<string, number[]>) =>
    onnx({
      inputs: { input_ids: ['INT64', ['batch', 'length']], attention_mask: ['INT64', ['batch', 'length']] },
      outputs: { logits: ['FP32', ['batch', 2]] },
      nodes: [
        ['vectors', 'Gather', ['table', 'input_ids']],
        ['logits', 'Gather', ['vectors', 'last'], { axis: 1 }],
      ],
      constants: {
        table: [Float32Array.from(VOCABULARY.flatMap((token) => last[token] ?? [0, 0])), [VOCABULARY.length, 2]],
        last: [BigInt64Array.of(-1n), []],
      },
    });
  const config = { architectures: ['OddForSequenceClassification'], id2label: { 0: 'padded', 1: 'alone' } };
  const hasPadding = async (get) => 'nereid.pad' in (await get('/v2/models/m-onnx/config')).parameters;

  test('a model that reads its last position gives its lone answer beside a longer text', async () => {
    const { server, get, generate } = await pull(textModel(readsLast({ '[SEP]': [0, 1], '[PAD]': [1, 0] }), config));
    const texts = ['good', 'good bad', 'good '.repeat(9), 'good '.repeat(10)];
    const { outputs } = await server.infer('m', { inputs: { text: { data: texts, shape: [4, 1] } } });
    const answers = await Promise.all(texts.map((text) => generate('m', { text })));
    expect([...outputs.label.data, ...answers.map(({ label }) => label)]).toEqual(Array(8).fill('alone'));
    expect(await hasPadding(get)).toBe(false);
  });

  test.each([
    [{ model_type: 'xlnet' }, {}],
    [{}, { 'tokenizer_config.json': json({ padding_side: 'left' }) }],
  ])('%#: a model whose files say that it pads on the left gets none', async (own, more) => {
    const { get } = await pull(classifier(own, more));
    expect(await hasPadding(get)).toBe(false);
  });
});

const PROMPTED = json({ prompts: { query: 'bad ' }, default_prompt_name: 'query' });
test.each([
  [classifier({ sbert_ce_default_activation_function: 'torch.nn.Tanh' }), "scores need 'torch.nn.Tanh'"],
  [embedder({ 'modules.json': modules('Pooling') }), "no Pooling module's config.json"],
  [embedder({ 'sentence_bert_config.json': json({ tokenizer_args: { add_eos_token: true } }) }), "'add_eos_token'"],
  [embedder({ [SETTINGS]: PROMPTED, '1_Pooling/config.json': '{"include_prompt": false}' }), 'out of the pooling'],
  [imageClassifier({}, { image_processor_type: 'DonutImageProcessor' }), 'DonutImageProcessor is not one of'],
  [imageClassifier({ model_type: 'odd' }, {}), 'it names no processor'],
])('%#: what no step can follow is refused', async (files, message) => {
  const [{ pull }, repository] = [await mockHub({ 'acme/m': { files } }), folder()];
  const { code, output } = await pull(repository, ['acme/m']).ended;
  expect(output).toContain(message);
  expect([code, readdirSync(repository)]).toEqual([1, []]);
});
