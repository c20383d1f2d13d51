/**
 * What `optimize` does with the files that its converters give. A script stands in for Python here, and
 * test/runtimes/optimize.test.ts has the real one.
 */

import { chmodSync, existsSync, readdirSync, readFileSync } from 'node:fs';
import { delimiter, join } from 'node:path';
import { expect, test } from 'vitest';
import { mockHub, modules, textModel } from '../../support/hub.js';
import { onnx } from '../../support/onnx.js';
import { png } from '../../support/png.js';
import { launch, NEREID } from '../../support/process.js';
import { isRunning, PATIENTLY } from '../../support/python-models.js';
import { echo, type Files, folder, model, parameter, serve } from '../../support/repository.js';
import { lookupModel } from '../../support/text.js';

const json = JSON.stringify;
const INT8 = ['blocks', 'dynamic', 'static'].map((kind) => `onnxruntime-int8-${kind}`);

/** A `python3` whose three int8 conversions give these files, in the order of `INT8`, or hang. */
function fakePython(files: (Uint8Array | 'hang')[]) {
  const conversions = ['onnx-int8-blocks', 'onnx-int8-dynamic', 'onnx-int8'];
  const bin = folder({
    ...Object.fromEntries(files.map((file, index) => [conversions[index], file])),
    python3: `#!${process.execPath}
      const fs = require('node:fs');
      const [flag, , jobFile] = process.argv.slice(2);
      if (flag === '-c') return console.log('{"python": "3.12", "onnx": "99", "onnxscript": "99", "onnxruntime": "99"}');
      const { conversion, output } = JSON.parse(fs.readFileSync(jobFile));
      const file = fs.readFileSync(__dirname + '/' + conversion);
      if (String(file) === 'hang') return fs.writeFileSync(__dirname + '/pid', String(require('node:child_process').spawn('sleep', ['600']).pid));
      fs.writeFileSync(output + '/model.onnx', file);
      console.log(JSON.stringify({ path: output + '/model.onnx', tools: { onnx: '99' } }));`,
  });
  chmodSync(join(bin, 'python3'), 0o755);
  return bin;
}

function start(cwd: string, converted: (Uint8Array | 'hang')[], flags: string[]) {
  const [bin, temporary] = [fakePython(converted), folder()];
  const candidates = `--candidates=${INT8.slice(0, converted.length || 1)}`;
  const command = [
    ...NEREID,
    'optimize',
    '--model-repository=models',
    '--duration=0.02',
    '--json=out.json',
    candidates,
    ...flags,
  ];
  const env = { PATH: bin + delimiter + process.env.PATH, TMPDIR: temporary };
  return { ...launch(command, { cwd, env }), temporary, pidFile: join(bin, 'pid') };
}

async function optimize(cwd: string, converted: (Uint8Array | 'hang')[], ...flags: string[]) {
  const { ended, temporary, pidFile } = start(cwd, converted, flags);
  const { code, output } = await ended;
  expect(readdirSync(temporary)).toEqual([]);
  const results = code === 0 ? JSON.parse(readFileSync(join(cwd, 'out.json'), 'utf8')) : undefined;
  return { code, output, results, pidFile, rows: results?.candidates.slice(1) };
}

/** Its logits are its input times `factors`, plus 100 and `bias`. So any two answers have a cosine near 1. */
function classifier(factors: number[], bias = 0): Uint8Array {
  return onnx({
    inputs: { x: ['FP32', ['batch', 2]] },
    outputs: { logits: ['FP32', ['batch', 2]] },
    nodes: [
      ['scaled', 'Mul', ['x', 'factors']],
      ['logits', 'Add', ['scaled', 'offsets']],
    ],
    constants: { factors: [Float32Array.from(factors), [2]], offsets: [Float32Array.of(100, 100 + bias), [2]] },
  });
}

/** The first logit leads by -39.5, -38.5 … 39.5 tenths. */
const POINTS = Array.from({ length: 80 }, (_, at) => [(at - 39.5) / 10, 0]);
const CONFIG = `max_batch_size: 4 dynamic_batching { preferred_batch_size: 4 priority_levels: 2 default_priority_level: 1 }
  output { name: "logits" data_type: TYPE_FP32 dims: 2 label_filename: "labels.txt" }`;
const project = (more: Files = {}) =>
  folder({
    'models/m/3/model.onnx': classifier([1, 1]),
    'models/m/config.pbtxt': CONFIG,
    'models/m/labels.txt': 'left\nright',
    'in.json': json({ data: POINTS.map((x) => ({ x })) }),
    ...more,
  });
const SAMPLES = ['m', '--input-data=in.json'];
/** It changes no label, since no lead is under 0.05. */
const HARMLESS = classifier([1, 1], 0.03);

test('damaged weights are rejected, and so is a high cosine with changed labels', async () => {
  const cwd = project({ 'right.txt': POINTS.map(([lead]) => (lead > 0 ? 'Left' : '1')).join('\r\n') });
  const converted = [classifier([-1, 1]), classifier([1, 1], 1), HARMLESS];
  const { results, rows, output } = await optimize(cwd, converted, ...SAMPLES, '--labels=right.txt', '--html=out.html');
  expect(results).toMatchObject({ formatVersion: 1, task: 'classification', samples: { calibration: 20, judged: 60 } });
  expect(rows).toMatchObject([
    { status: 'rejected', agreement: 0, accuracy: 0 },
    { status: 'rejected', reason: expect.stringContaining('--max-loss') },
    { status: 'accepted', agreement: 1, accuracy: 1, rounds: { length: 3 }, tools: { onnx: '99' } },
  ]);
  // An error of under 1% leaves a cosine of over 0.9999.
  expect(rows[1].outputError).toBeLessThan(0.01);
  expect(rows[1].agreement).toBeLessThan(0.95);
  expect(output).toMatch(/format +precision +verdict +size +agreement +accuracy +error +latency ms +rows\/s +speed-up/);
  expect(readFileSync(join(cwd, 'out.html'), 'utf8')).toMatch(/<table>.*<svg.*Agreement against speed/s);
});

test('of a model whose traffic is split, the highest version is both converted and compared with', async () => {
  const config = `${CONFIG} ${parameter('nereid.traffic', '2=90, 3=10')}`;
  const cwd = project({ 'models/m/2/model.onnx': classifier([-1, 1]), 'models/m/config.pbtxt': config });
  const { rows, output } = await optimize(cwd, [HARMLESS], ...SAMPLES);
  expect(rows, output).toMatchObject([{ status: 'accepted', agreement: 1 }]);
});

test('--max-loss allows a share of changed labels', async () => {
  const { rows } = await optimize(
    project(),
    [classifier([1, 1], 1), classifier([1, 1], 3)],
    ...SAMPLES,
    '--max-loss=20%',
  );
  expect(rows).toMatchObject([{ status: 'accepted' }, { status: 'rejected' }]);
});

test.each([
  [[], 'only real samples can allow'],
  [['--input-data=few.json'], 'samples are too few'],
])('with %j, less precision is never accepted, however well it matches', async (flags, reason) => {
  const cwd = project({ 'few.json': json({ data: POINTS.slice(35, 45).map((x) => ({ x })) }) });
  const { rows } = await optimize(cwd, [HARMLESS, classifier([1, 1], 1e-4)], 'm', '--max-loss=50%', ...flags);
  expect(rows).toMatchObject(Array(2).fill({ status: 'rejected', reason: expect.stringContaining(reason) }));
});

test('a converter that hangs, and a file that does not load, cost only their rows', async () => {
  const { rows, pidFile } = await optimize(
    project(),
    ['hang', Buffer.from('junk'), HARMLESS],
    ...SAMPLES,
    '--timeout=15',
  );
  expect(rows).toMatchObject([
    { status: 'failed', reason: 'converting to onnx-int8-blocks did not end within 15 s; raise --timeout' },
    { status: 'failed', reason: expect.stringContaining('load failed') },
    { status: 'accepted' },
  ]);
  await expect.poll(() => isRunning(Number(readFileSync(pidFile, 'utf8'))), PATIENTLY).toBe(false);
});

test('a file that is right for one row only is rejected', async () => {
  const summed = onnx({
    inputs: { x: ['FP32', ['batch', 2]] },
    outputs: { logits: ['FP32', ['batch', 2]] },
    nodes: [
      ['sums', 'CumSum', ['x', 'axis']],
      ['logits', 'Add', ['sums', 'offset']],
    ],
    constants: { axis: [BigInt64Array.of(0n), []], offset: [Float32Array.of(100), []] },
  });
  const { rows } = await optimize(project(), [summed], ...SAMPLES);
  expect(rows).toMatchObject([
    { agreement: 1, status: 'rejected', reason: expect.stringContaining('another batch size') },
  ]);
});

test('Ctrl-C ends the converter, and leaves nothing', async () => {
  const cwd = project();
  const { child, ended, temporary, pidFile } = start(cwd, ['hang'], [...SAMPLES, '--output=fast']);
  await expect.poll(() => existsSync(pidFile) && readFileSync(pidFile, 'utf8'), PATIENTLY).toBeTruthy();
  child.kill('SIGINT');
  expect([(await ended).code, readdirSync(temporary), readdirSync(join(cwd, 'models'))]).toEqual([130, [], ['m']]);
  await expect.poll(() => isRunning(Number(readFileSync(pidFile, 'utf8'))), PATIENTLY).toBe(false);
});

test.each(INT8.slice(0, 2))(
  "the entry for %s serves the original's requests, and the original is as it was",
  async (id) => {
    const cwd = project();
    const { output } = await optimize(cwd, [HARMLESS, HARMLESS], ...SAMPLES, '--output=fast', `--choose=${id}`);
    expect(output).toContain('wrote models/fast');
    expect(readdirSync(join(cwd, 'models/m'), { recursive: true }).sort()).toEqual([
      '3',
      '3/model.onnx',
      'config.pbtxt',
      'labels.txt',
    ]);
    expect(readFileSync(join(cwd, 'models/m/config.pbtxt'), 'utf8')).toBe(CONFIG);
    expect(readFileSync(join(cwd, 'models/fast/3/model.onnx'))).toEqual(HARMLESS);
    const record = JSON.parse(readFileSync(join(cwd, 'models/fast/nereid-optimize.json'), 'utf8'));
    expect(record).toMatchObject({ formatVersion: 1, model: 'm', candidate: { id, agreement: 1 } });

    const { call, get } = await serve(join(cwd, 'models'));
    const { body } = await call('/v2/models/fast/versions/3/infer', {
      parameters: { priority: 2 },
      inputs: [{ name: 'x', datatype: 'FP32', shape: [4, 2], data: [1, 0, 0, 1, 0, 2, 3, 0] }],
      outputs: [{ name: 'logits', parameters: { classification: 1 } }],
    });
    expect(body.outputs[0].data.map((top) => top.split(':')[2])).toEqual(['left', 'right', 'right', 'left']);
    expect(await get('/v2/models/fast')).toEqual({ ...(await get('/v2/models/m')), name: 'fast' });
  },
);

test('a pulled pipeline is judged from a file of texts, and written with members of its own', async () => {
  const vectors = { good: [3, 0], bad: [0, 4], paris: [-1, 1] };
  const more = { 'modules.json': modules('Pooling'), '0_Pooling/config.json': '{}' };
  const files = textModel(lookupModel('last_hidden_state', vectors), { architectures: ['BertModel'] }, more);
  const texts = Array.from({ length: 80 }, (_, at) => `${'good '.repeat(at + 1)}bad paris`);
  const cwd = folder({ 'texts.txt': `\uFEFF${texts.join('\r\n')}\r\n\r\n${texts[0]}` });
  await (await mockHub({ 'acme/m': { files } })).pull(join(cwd, 'models'), ['acme/m']).ended;
  const converted = [
    { ...vectors, good: [0, 0] },
    { ...vectors, bad: [0, 4.01] },
  ].map((table) => lookupModel('last_hidden_state', table));
  const flags = ['--input-data=texts.txt', '--max-loss=2%', '--output=fast', `--choose=${INT8[1]}`];
  const { results, rows, output } = await optimize(cwd, converted, 'm', ...flags);
  expect(results, output).toMatchObject({
    task: 'embedding',
    converted: 'm-onnx',
    notes: ['1 repeated samples are left out'],
  });
  expect(rows).toMatchObject([{ status: 'rejected' }, { status: 'accepted' }]);

  const { call, get } = await serve(join(cwd, 'models'));
  expect((await get('/v1/models')).data.map(({ id }) => id)).toEqual(['fast', 'm']);
  const { body } = await call('/v1/embeddings', { model: 'fast', input: Array(40).fill('bad bad') });
  expect(body.data.map(({ embedding }) => embedding)).toEqual(Array(40).fill([0, expect.closeTo(2.005, 5)]));
});

test("a folder's images are labelled by their subfolders", async () => {
  const colours = onnx({
    inputs: { x: ['FP32', ['batch', 3, 2, 2]] },
    outputs: { y: ['FP32', ['batch', 3]] },
    nodes: [['y', 'ReduceMean', ['x'], { axes: [2, 3], keepdims: 0 }]],
  });
  const photos = Array.from({ length: 8 }, (_, at) => [
    `photos/${at % 2}/${at}.PNG`,
    png([at % 2 ? [0, 200 + at, 0] : [200 + at, 0, 0]]),
  ]);
  const cwd = folder({
    ...model('models/m', colours),
    ...Object.fromEntries(photos),
    'photos/0/._0.png': 'x',
    'photos/notes.md': '',
  });
  expect((await optimize(cwd, [colours], 'm', '--input-data=photos')).output).toContain('pass --preprocess=imagenet');
  const { results } = await optimize(cwd, [colours], 'm', '--input-data=photos', '--preprocess=imagenet');
  expect(results).toMatchObject({ task: 'classification', candidates: [{ accuracy: 1 }, { accuracy: 1 }] });
});

test.each([
  [['n'], "there is no model or file 'n'"],
  [['models/m'], 'name the model, and pass --model-repository=models'],
  [['echo'], 'is for the identity backend; optimize takes TorchScript'],
  [['m', '--output=echo'], 'models/echo is already there'],
  [['m', '--output=../up'], '--output takes the name of a new model'],
  [['m', '--max-loss=0.5'], 'such as 0.5%'],
  [['m', '--input-data=models/m/labels.txt'], 'takes no texts'],
  [[...SAMPLES, '--labels=models/m/labels.txt'], 'has 2 labels, and there are 80 samples'],
  [['m', '--output=fast', `--choose=${INT8[0]}`], 'only real samples can allow'],
])('%j is refused with its cause', async (flags, message) => {
  const cwd = project(echo('models/echo'));
  expect(await optimize(cwd, [HARMLESS], ...flags)).toMatchObject({
    code: 1,
    output: expect.stringContaining(message),
  });
  expect(readdirSync(join(cwd, 'models'))).toEqual(['echo', 'm']);
});
