/** What the pipeline for each task answers. The models are small enough to work out by hand. */

import { readdirSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { field } from '../../../benches/clients/protobuf.js';
import { mockHub, pulled, textModel } from '../../support/hub.js';
import { onnx } from '../../support/onnx.js';
import { png } from '../../support/png.js';
import { type Files, folder, serve } from '../../support/repository.js';
import { lookupModel, VOCABULARY } from '../../support/text.js';

const json = JSON.stringify;
const pull = (files: Files, ...args: string[]) => pulled({ 'acme/m': { files } }, ...args);
const near = (value: number) => expect.closeTo(value, 3);
const black = (width: number, height: number) =>
  png(Array.from({ length: height }, () => Array(3 * width).fill(0))).toString('base64');

test('a classifier gives the top_k of each request, and every score only if asked', async () => {
  const model = lookupModel('logits', { good: [0, Math.log(3)] }, { sums: true });
  const config = { architectures: ['BertForSequenceClassification'], id2label: { 0: 'sad', 1: 'glad' } };
  const { generate, server } = await pull(textModel(model, config));
  const about = { model_name: 'm', model_version: '1' };
  expect(await generate('m', { text: 'good' })).toEqual({ ...about, label: 'glad', score: near(0.75) });
  const both = { ...about, label: ['glad', 'sad'], score: [near(0.75), near(0.25)] };
  for (const top_k of [2, 99]) expect(await generate('m', { text: 'good', top_k })).toEqual(both);
  expect((await generate('m', { text: 'good', outputs: 'scores' })).scores).toEqual([near(0.25), near(0.75)]);
  for (const top_k of [0, 1.5, '2'])
    expect((await generate('m', { text: 'good', top_k })).error).toContain("'top_k' takes an integer of 1 or more");
  const { outputs } = await server.infer('m', { inputs: { text: Array(70).fill('good') }, parameters: { top_k: 2 } });
  expect([outputs.label.shape, outputs.scores.shape]).toEqual([
    [70, 2],
    [70, 2],
  ]);
});

describe('answers', () => {
  const table = (token: string): [Float32Array, number[]] => [
    Float32Array.from(VOCABULARY, (each) => (each === token ? 20 : each === '[CLS]' ? 10 : 0)),
    [VOCABULARY.length],
  ];
  /** An answer starts at "ada" and ends at "paris". Without those, the model points at the first token. */
  const model = onnx({
    inputs: { input_ids: ['INT64', ['batch', 'length']], attention_mask: ['INT64', ['batch', 'length']] },
    outputs: { start_logits: ['FP32', ['batch', 'length']], end_logits: ['FP32', ['batch', 'length']] },
    nodes: [
      ['start_logits', 'Gather', ['starts', 'input_ids']],
      ['end_logits', 'Gather', ['ends', 'input_ids']],
    ],
    constants: { starts: table('ada'), ends: table('paris') },
  });
  const config = { architectures: ['BertForQuestionAnswering'], max_position_embeddings: 24 };

  test('are found anywhere in a long context, and never in the question', async () => {
    const { server, generate, output } = await pull(textModel(model, config));
    expect(output).toContain('"question":');
    expect((await generate('m', { question: 'ada paris', context: '😀 adam in paris.' })).answers).toEqual([
      { answer: 'adam in paris', score: near(1), start: 2, end: 15 },
    ]);
    const context = Array.from(
      { length: 50 },
      (_, at) => `${'good '.repeat(at)}ada bad paris ${'bad '.repeat(at % 7)}`,
    );
    const { outputs } = await server.infer('m', { inputs: { question: context.map(() => 'ada?'), context } });
    expect(outputs.answers.data.map((row) => JSON.parse(row))).toEqual(
      context.map((_, at) => [{ answer: 'ada bad paris', score: near(1), start: 5 * at, end: 5 * at + 13 }]),
    );
  });

  test('may be several, or the empty one, and need room beside the question', async () => {
    const { generate } = await pull(textModel(model, config));
    const ask = async (context: string, more = {}) => generate('m', { question: 'good', context, ...more });
    expect((await ask('ada paris paris', { top_k: 2 })).answers).toEqual([
      { answer: 'ada paris', score: near(0.5), start: 0, end: 9 },
      { answer: 'ada paris paris', score: near(0.5), start: 0, end: 15 },
    ]);
    expect((await ask('bad', { handle_impossible_answer: true })).answers).toEqual([
      { answer: '', score: near(1), start: 0, end: 0 },
    ]);
    expect((await ask('')).answers).toEqual([]);
    expect((await ask('bad '.repeat(30), { question: 'good '.repeat(9) })).error).toContain('under 9 tokens');
  });
});

/** A model of images whose outputs are constants. Their shapes leave out the batch axis. */
function constantModel(input: (number | string)[], outputs: Record<string, number[][]>, metadata = {}): Uint8Array {
  const entries = Object.entries(outputs).map(([name, rows]) => ({ name, rows, dims: [rows.length, rows[0].length] }));
  const model = onnx({
    inputs: { images: ['FP32', input] },
    outputs: Object.fromEntries(entries.map(({ name, dims }) => [name, ['FP32', [input[0], ...dims]]])),
    nodes: [
      ['mean', 'ReduceMean', ['images'], { axes: [1, 2, 3], keepdims: 1 }],
      ['squeezed', 'ReduceMean', ['mean'], { axes: [3], keepdims: 0 }],
      ['zeros', 'Sub', ['squeezed', 'squeezed']],
      ...entries.map(({ name }) => [name, 'Add', ['zeros', `${name} values`]]),
    ],
    constants: Object.fromEntries(
      entries.map(({ name, rows, dims }) => [`${name} values`, [Float32Array.from(rows.flat()), dims]]),
    ),
  });
  const stored = Object.entries(metadata).map(([key, value]) => field(14, field(1, key), field(2, value)));
  return Buffer.concat([model, ...stored]);
}

const box = (xmin: number, ymin: number, xmax: number, ymax: number) => ({ xmin, ymin, xmax, ymax });

test('DETR gives boxes in the pixels of each image, whatever their sizes', async () => {
  const logits = [
    [0, Math.log(8), 0],
    [Math.log(2), 0, Math.log(7)],
  ];
  const pred_boxes = [
    [0.5, 0.25, 0.5, 0.5],
    [0.9, 0.9, 0.4, 0.4],
  ];
  const { generate, server } = await pull({
    'model.onnx': constantModel(['batch', 3, 'height', 'width'], { logits, pred_boxes }),
    'config.json': json({ architectures: ['DetrForObjectDetection'], id2label: { 0: 'cat', 1: 'dog' } }),
    'preprocessor_config.json': json({ feature_extractor_type: 'DetrFeatureExtractor', size: 8, max_size: 12 }),
  });
  const dog = (width: number, height: number) => ({
    label: 'dog',
    score: near(0.8),
    box: box(width / 4, 0, (3 * width) / 4, height / 2),
  });
  expect((await generate('m', { image: black(40, 10), threshold: 0.1 })).detections).toEqual([
    dog(40, 10),
    { label: 'cat', score: near(0.2), box: box(28, 7, 40, 10) },
  ]);
  const { outputs } = await server.infer('m', { inputs: { image: [black(40, 10), black(20, 30)] } });
  expect(outputs.detections.data.map((row) => JSON.parse(row))).toEqual([[dog(40, 10)], [dog(20, 30)]]);
});

describe('YOLO', () => {
  const YOLOV5 = { stride: '32', names: `{0: 'cat', 1: "potter's wheel"}` };
  const ULTRALYTICS = { ...YOLOV5, task: 'detect', imgsz: '[32, 32]', args: "{'nms': False, 'opset': None}" };
  const FIXED = [1, 3, 32, 32];
  /** Centre, size and two scores. The second box is the first again, a little worse and a little to the right. */
  const anchors = [
    [8, 16, 8, 8, 0.9, 0],
    [8.5, 16, 8, 8, 0.8, 0],
    [8.5, 16, 8, 8, 0, 0.7],
    [24, 16, 8, 8, 0.2, 0.1],
    [24, 16, 8, 8, 0, 0],
  ];
  const byColumn = anchors[0].map((_, value) => anchors.map((anchor) => anchor[value]));
  const kept = [
    [4, 12, 12, 20, 0.9, 0],
    [4.5, 12, 12.5, 20, 0.7, 1],
    [0, 0, 0, 0, 0, 0],
  ];
  // An image of 64×32 becomes 32×16, with 8 rows of grey above it.
  const found = [
    { label: 'cat', score: near(0.9), box: box(8, 8, 24, 24) },
    { label: "potter's wheel", score: near(0.7), box: box(9, 8, 25, 24) },
  ];

  test.each([
    ['YOLOv8', FIXED, byColumn, ULTRALYTICS],
    ['YOLOv8 of a free size', ['batch', 3, 'height', 'width'], byColumn, ULTRALYTICS],
    ['YOLOv5', FIXED, anchors.map((anchor) => anchor.toSpliced(4, 0, 1)), YOLOV5],
    ['end-to-end', FIXED, kept, { ...ULTRALYTICS, end2end: 'True' }],
  ])('a %s export is pulled from its file alone', async (_, input, output0, metadata) => {
    const [saved, repository] = [folder({ 'best.onnx': constantModel(input, { output0 }, metadata) }), folder()];
    const { code, output } = await (await mockHub({})).pull(repository, [join(saved, 'best.onnx')]).ended;
    expect([code, output.includes('warning')], output).toEqual([0, false]);
    const { server } = await serve(repository);
    const { outputs } = await server.infer('best', { inputs: { image: Array(3).fill(black(64, 32)) } });
    expect(outputs.detections.data.map((row) => JSON.parse(row))).toEqual([found, found, found]);
  });

  test('an export that suppresses for one image only is given one at a time', async () => {
    const metadata = { ...ULTRALYTICS, batch: '1', args: "{'nms': True}" };
    const { server, batches } = await pull({
      'best.onnx': constantModel(['batch', 3, 32, 32], { output0: kept }, metadata),
    });
    await server.infer('m', { inputs: { image: Array(3).fill(black(64, 32)) } });
    expect(await batches('m-onnx')).toEqual({ 1: 3 });
  });

  test('a request sets the thresholds, in a form too', async () => {
    const { url } = await pull({ 'best.onnx': constantModel(FIXED, { output0: byColumn }, ULTRALYTICS) });
    const scores = async (query: string) => {
      const body = new FormData();
      body.append('image', new Blob([Buffer.from(black(64, 32), 'base64')]));
      const reply = await (await fetch(`${url}/v2/models/m/generate?${query}`, { method: 'POST', body })).json();
      return reply.error ?? reply.detections.map(({ score }) => score);
    };
    expect(await scores('threshold=0.15')).toEqual([0.9, 0.7, 0.2]);
    expect(await scores('iou_threshold=0.95')).toEqual([0.9, 0.8, 0.7]);
    expect(await scores('top_k=1')).toEqual([0.9]);
    expect(await scores('threshold=25')).toContain("'threshold' takes a number from 0 to 1");
  });

  test.each([
    [{ task: 'pose' }, "this YOLO model's task is 'pose'"],
    [{ names: "{0: 'cat'}" }, 'does not fit its 1 classes'],
  ])('an export with %j is served as it is', async (metadata, message) => {
    const model = constantModel(FIXED, { output0: byColumn }, { ...ULTRALYTICS, ...metadata });
    const { root, output } = await pull({ 'best.onnx': model });
    expect([readdirSync(root), output]).toEqual([['m'], expect.stringContaining(message)]);
  });
});

describe('images are embedded', () => {
  /** Its output is the mean of each channel. */
  const embedder = (name: string): Files => ({
    'model.onnx': onnx({
      inputs: { pixel_values: ['FP32', ['batch', 3, 2, 2]] },
      outputs: { [name]: ['FP32', ['batch', 3]] },
      nodes: [[name, 'ReduceMean', ['pixel_values'], { axes: [2, 3], keepdims: 0 }]],
    }),
    'config.json': json({ architectures: ['ViTModel'] }),
    'preprocessor_config.json': json({ size: 2, do_normalize: false }),
  });
  const image = png([[255, 51, 0]]);

  test('by the pooled output', async () => {
    const { call, server } = await pull(embedder('pooler_output'));
    const { body } = await call('/v1/embeddings', {
      model: 'm',
      input: `data:image/png;base64,${image.toString('base64')}`,
    });
    expect(body.data[0].embedding).toEqual([1, near(0.2), 0]);
    expect([...(await server.embed('m', image)).embeddings[0]]).toEqual([1, near(0.2), 0]);
  });

  test('and a file without one answers with its own tensors', async () => {
    const { output, generate } = await pull(embedder('features'));
    expect(output).toContain('warning: the ONNX file of acme/m has no output pooler_output');
    expect((await generate('m', { image: image.toString('base64') })).features).toEqual([1, 0.2, 0]);
  });
});
