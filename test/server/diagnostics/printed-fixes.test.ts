/** Each mistake is made in a model that doubles its input. The printed fix is applied, and the model must then serve. */

import { symlinkSync } from 'node:fs';
import { availableParallelism } from 'node:os';
import { join } from 'node:path';
import { createServer, type Diagnostic, LoadError } from 'nereid-server';
import { expect, test } from 'vitest';
import { DiagnosticCollector } from '../../../ts/base/diagnostic.js';
import { findModels } from '../../../ts/models/control/startup.js';
import { resolveOptions } from '../../../ts/options/options.js';
import { applyFix } from '../../support/fixes.js';
import { onnx, scale } from '../../support/onnx.js';
import { ensemble, type Files, folder, model, parameter, row, serve, write } from '../../support/repository.js';

const DOUBLE = scale(2);
const tensors = (x = 'dims: [2]', y = 'dims: [2]') =>
  `input [\n  { name: "x" data_type: TYPE_FP32 ${x} }\n]\noutput { name: "y" data_type: TYPE_FP32 ${y} }\n`;
const GOOD = `max_batch_size: 4\n${tensors()}`;
const config = (text: string, file = DOUBLE) => model('m', file, text);
const slip = (right: string, wrong: string) => config(GOOD.replace(right, wrong));
const ONNX = 'backend: "onnxruntime"\n';
const TOO_MANY = availableParallelism() + 1;

const EXTERNAL = onnx({
  inputs: { x: ['FP32', ['batch', 2]] },
  outputs: { y: ['FP32', ['batch', 2]] },
  nodes: [['y', 'Mul', ['x', 'factor']]],
  external: { factor: { location: 'best.onnx.data' } },
});
const WEIGHTS = new Uint8Array(Float32Array.of(2).buffer);

const { 'm/config.pbtxt': CHAIN } = ensemble(
  'm',
  ['x FP32 2'],
  ['y FP32 2'],
  [['inner', { x: 'x' }, { y: 'y' }]],
  'max_batch_size: 4',
);
const chain = (right: string, wrong: string) => ({
  ...model('inner', DOUBLE),
  'm/config.pbtxt': CHAIN.replace(right, wrong),
});

const MISTAKES: [code: string, what: string, files: Files, path?: string][] = [
  ['wrong-level', 'a path too high', { 'app/models/m/1/model.onnx': DOUBLE, 'src/main.py': '' }],
  ['wrong-level', "a version's folder", model('m', DOUBLE), 'm/1'],
  ['wrong-level', "the model's file", model('m', DOUBLE), 'm/1/model.onnx'],
  ['model-as-repository', "the model's folder", model('m', DOUBLE), 'm'],
  ['no-repository', 'a misspelt path', { 'models/m/1/model.onnx': DOUBLE }, 'model'],
  ['no-version', 'a repository among models', { ...model('other', DOUBLE), 'more/m/1/model.onnx': DOUBLE }],
  ['no-version', 'no version folder', { 'm/best.onnx': DOUBLE }],
  ['no-version', 'no version folder, with weights', { 'm/best.onnx': EXTERNAL, 'm/best.onnx.data': WEIGHTS }],
  ['no-version', 'v1 and final', { 'm/v1/model.onnx': scale(7), 'm/final/model.onnx': DOUBLE }],
  ['no-version', 'a policy that selects nothing', config('version_policy { latest { } }')],
  ['skipped-version', 'v2 beside 1', { 'm/1/model.onnx': scale(7), 'm/v2/model.onnx': DOUBLE }],
  ['misplaced-file', 'a file in the repository', { 'm.onnx': DOUBLE }],
  ['misplaced-file', 'a file beside its version', { 'm/1/': '', 'm/model.onnx': DOUBLE }],
  ['misplaced-file', 'another name', { 'm/1/best.onnx': DOUBLE, 'm/1/export.py': '' }],
  ['misplaced-file', 'a folder deeper', { 'm/1/onnx/model.onnx': DOUBLE }],
  ['missing-file', 'another name, with a config', { 'm/1/My Model.ONNX': DOUBLE, 'm/config.pbtxt': ONNX }],
  ['missing-file', 'weights left behind', { 'm/1/model.onnx': EXTERNAL, 'm/best.onnx.data': WEIGHTS }],
  [
    'missing-file',
    'labels in the version',
    { ...config('output { name: "y" label_filename: "labels.txt" }'), 'm/1/labels.txt': 'a\nb' },
  ],
  ['unread-config', 'config.pbtxt.txt', { ...model('m', DOUBLE), 'm/config.pbtxt.txt': GOOD }],
  ['unread-config', 'a config in the version', { ...model('m', DOUBLE), 'm/1/config.pbtxt': GOOD }],
  [
    'wrong-format',
    'ONNX under the name of TorchScript',
    { 'm/1/model.pt': DOUBLE, 'm/config.pbtxt': `platform: "pytorch_libtorch"\n${GOOD}` },
  ],
  ['wrong-format', "another format's platform", config(`platform: "pytorch_libtorch"\n${GOOD}`)],
  ['name-mismatch', 'another name', config('name: "resnet"')],
  ['syntax', 'no comma', config('output [\n{ name: "y" }\n]\ninstance_group [\n{ count: 1 }\n{ count: 1 }\n]')],
  ['unknown-field', 'a misspelling', slip('max_batch_size', 'max_batchsize')],
  ['unknown-field', "another tool's name", slip('dims', 'shape')],
  ['duplicate-field', 'twice', config('max_batch_size: 4\nmax_batch_size: 4')],
  ['unknown-value', 'a type', slip('TYPE_FP32', 'TYPE_FLOAT')],
  ['unknown-value', 'a kind', config('instance_group { kind: CPU }')],
  ['invalid-value', 'no quotes', slip('"x"', 'x')],
  ['invalid-value', 'quotes', slip('4', '"4"')],
  ['invalid-value', 'None', config(tensors('dims: [None, 2]', 'dims: [-1, 2]'))],
  ['invalid-value', 'a bare parameter', config('parameters { key: "nereid.batching" value: "on" }')],
  ['unknown-backend', 'onnx', config('backend: "onnx"')],
  ['unknown-backend', 'a misspelling', config('backend: "onnxruntme"')],
  ['invalid-platform', 'a backend as the platform', config('platform: "onnxruntime"')],
  ['invalid-platform', 'a pair', config(`${ONNX}platform: "tensorrt_plan"`)],
  ['invalid-platform', 'an ensemble with a backend', chain('platform', `${ONNX}platform`)],
  ['unknown-backend', 'a platform as the backend', config('backend: "onnxruntime_onnx"')],
  ['unknown-backend', 'ensemble', chain('platform', 'backend')],
  ['invalid-platform', 'a misspelt ensemble', chain('"ensemble"', '"ensamble"')],
  ['no-version', 'the usual name among others', { 'm/decoder.onnx': scale(7), 'm/model.onnx': DOUBLE }],
  [
    'no-version',
    'a name from the config',
    { 'm/net.onnx': DOUBLE, 'm/config.pbtxt': 'default_model_filename: "net.onnx"' },
  ],
  ['misplaced-file', 'a file beside its model', { 'm/1/model.onnx': scale(7), 'm.onnx': DOUBLE }],
  [
    'unread-config',
    'config.pbtxt.txt beside a backup',
    { ...model('m', DOUBLE), 'm/config.pbtxt.bak': '{', 'm/config.pbtxt.txt': GOOD },
  ],
  ['unsupported', 'a runtime', config('runtime: "libmine.so"')],
  ['unknown-parameter', 'a misspelling', config(parameter('nereid.bathcing', 'on'))],
  ['invalid-instance-group', 'no GPU', config('instance_group { kind: KIND_GPU }')],
  ['invalid-instance-group', 'GPUs on the CPU', config('instance_group { kind: KIND_CPU gpus: [0] }')],
  ['invalid-tensor', 'a format', slip('dims', 'format: FORMAT_NCHW dims')],
  ['invalid-tensor', 'optional', slip('dims', 'optional: true dims')],
  ['invalid-config', 'a preferred size', config(`${GOOD}dynamic_batching { preferred_batch_size: [2, 9] }`)],
  ['invalid-config', 'a negative batch', config('max_batch_size: -1')],
  [
    'skipped-warmup',
    'no rows',
    config(
      `${GOOD}model_warmup { name: "w" inputs { key: "x" value { data_type: TYPE_FP32 dims: [2] zero_data: true } }\nbatch_size: 0 }`,
    ),
  ],
  ['missing-member', 'a misspelt step', chain('"inner"', '"iner"')],
  ['invalid-ensemble', "a misspelt input of a step's model", chain('key: "x"', 'key: "X"')],
  ['invalid-ensemble', 'a misspelt tensor', chain('value: "x"', 'value: "X"')],
  ['unknown-tensor', 'another name', slip('"x"', '"input"')],
  ['unknown-tensor', 'one too many', config(`${GOOD}output { name: "z" data_type: TYPE_FP32 dims: [2] }`)],
  ['type-mismatch', 'FP64', slip('FP32', 'FP64')],
  ['shape-mismatch', 'the batch axis twice', slip('[2]', '[-1, 2]')],
  ['shape-mismatch', 'no batch axis', config(`max_batch_size: 0\n${tensors('dims: [2]', 'dims: [-1, 2]')}`)],
  ['shape-mismatch', 'a wrong size', slip('[2]', '[3]')],
  ['shape-mismatch', 'a wrong reshape', slip('[2]', '[3] reshape { shape: [3] }')],
  ['loose-dims', '-1 for a fixed axis', config(`max_batch_size: 4\n${tensors('dims: [2]', 'dims: [-1]')}`)],
  ['cannot-batch', 'a fixed batch', config(`${GOOD}dynamic_batching { preferred_batch_size: [4] }`, scale(2, [1, 2]))],
  ['could-batch', 'batching left off', config(`max_batch_size: 0\n${tensors('dims: [-1, 2]', 'dims: [-1, 2]')}`)],
  ['could-batch', 'one row', slip('4', '1')],
  ['too-many-threads', 'instances', config(`instance_group { kind: KIND_CPU count: ${TOO_MANY} }`)],
  ['too-many-threads', 'threads', config(parameter('intra_op_thread_count', TOO_MANY))],
];

async function findAll(modelRepository: string): Promise<Diagnostic[]> {
  const report = new DiagnosticCollector();
  await findModels(resolveOptions({ modelRepository }), report).catch(() => {});
  if (report.failed) return report.diagnostics;
  const server = await createServer({ modelRepository, exitOnError: false });
  await server.close();
  return [...report.diagnostics, ...server.models.flatMap(({ diagnostics }) => diagnostics)];
}

test.each(MISTAKES)('%s: %s', async (code, _, files, path = '') => {
  // Every command must survive such a path.
  const root = write(join(folder(), "내 모델's folder"), files);
  const found = (await findAll(join(root, path))).filter((it) => it.code !== 'could-batch' || code === it.code);
  expect(found.map((diagnostic) => diagnostic.code)).toEqual([code]);

  const repository = applyFix(found[0], join(root, path));
  expect((await findAll(repository)).filter((it) => it.code !== 'could-batch' || code === it.code)).toEqual([]);
  const { server } = await serve(repository);
  expect((await server.infer('m', row(1, 2))).outputs.y.data).toEqual(Float32Array.of(2, 4));
});

test('input-count: an input that is left out', async () => {
  const sum = onnx({
    inputs: { x: ['FP32', ['batch', 2]], offset: ['FP32', ['batch', 2]] },
    outputs: { y: ['FP32', ['batch', 2]] },
    nodes: [['y', 'Add', ['x', 'offset']]],
  });
  const root = folder(config(GOOD, sum));
  const error = await createServer({ modelRepository: root }).catch((thrown) => thrown);
  expect(error).toBeInstanceOf(LoadError);
  expect(error.diagnostics).toMatchObject([{ code: 'input-count' }]);
  const { server } = await serve(applyFix(error.diagnostics[0], root));
  const { outputs } = await server.infer('m', { inputs: { ...row(1, 2).inputs, offset: row(10, 20).inputs.x } });
  expect(outputs.y.data).toEqual(Float32Array.of(11, 22));
});

test.each<[string, Files]>([
  ['two models', { 'm/1/a.onnx': DOUBLE, 'm/1/b.onnx': DOUBLE }],
  ["another model's weights", { 'm/1/model.onnx': EXTERNAL, 'm/1/best2.onnx.data': WEIGHTS }],
  ['other labels', { ...config('output { name: "y" label_filename: "labels2.txt" }'), 'm/labels1.txt': 'a' }],
  ['a backup of a version', { ...model('m', DOUBLE), 'm/1_old/model.onnx': DOUBLE }],
])('no command is printed where it could take the wrong file: %s', async (_, files) => {
  expect(await findAll(folder(files))).toMatchObject([{ fix: expect.not.stringContaining('`mv') }]);
});

test("a sound repository's other files and folders are left in peace", async () => {
  const root = folder({
    ...model('7/net.onnx', DOUBLE),
    '7/net.onnx/3rdparty/a.py': '',
    '7/net.onnx/label_map.pbtxt': '',
  });
  symlinkSync('1', join(root, '7/net.onnx/latest'));
  expect(await findAll(join(root, '7'))).toEqual([]);
});
