/** No name that a caller, a config or a model's file gives leads out of its place. Each aims at a file that would do. */

import { mkdirSync, readdirSync, symlinkSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { describe, expect, onTestFinished, test, vi } from 'vitest';
import { grpcClient, rowMessage } from '../../support/grpc.js';
import { onnx, scale } from '../../support/onnx.js';
import { diagnose, ensemble, folder, model, row, serve, write } from '../../support/repository.js';
import { tokenizerJson } from '../../support/text.js';

const TENSOR = 'data_type: TYPE_FP32 dims: 2';
const warmup = (path: string) =>
  `model_warmup { name: "w" batch_size: 1 inputs { key: "x" value { ${TENSOR} input_data_file: "${path}" } } }`;
const labelled = (path: string) => `output { name: "y" label_filename: "${path}" }`;
const named = (backend: string) => (path: string) => `backend: "${backend}" default_model_filename: "${path}"`;

/** y = x × w, with w in the file at `location`. */
const external = (location: string) =>
  onnx({
    inputs: { x: ['FP32', ['batch', 2]] },
    outputs: { y: ['FP32', ['batch', 2]] },
    nodes: [['y', 'Mul', ['x', 'w']]],
    external: { w: { location, length: '4' } },
  });

const floats = (...values: number[]) => new Uint8Array(Float32Array.from(values).buffer);

describe('a config cannot name a file outside its model', () => {
  test.each([
    ['a model', 'model.onnx', scale(1), named('onnxruntime')],
    ['a script', 'model.js', 'export default {}', named('javascript')],
    ['a Python model', 'model.py', '', named('python')],
    ['a tokenizer', 'tokenizer.json', tokenizerJson(), named('tokenizer')],
    ["a classifier's labels", 'labels.txt', 'a\nb', named('classifier')],
    ["an output's labels", 'labels.txt', 'a\nb', labelled],
    ['a warm-up sample', 'sample', floats(1, 2), warmup],
    [
      'an initial state',
      'state',
      floats(1, 2),
      (
        path: string,
      ) => `backend: "identity" max_batch_size: 1 input { name: "x" ${TENSOR} } output { name: "y" ${TENSOR} }
        sequence_batching { state { input_name: "before" output_name: "after" ${TENSOR}
        initial_state { name: "i" ${TENSOR} data_file: "${path}" } } }`,
    ],
  ])('as %s', async (_, name, content, config) => {
    const root = folder({ [name]: content, [`models/${name}`]: content });
    const paths = { up: `../../${name}`, round: `a/../../../${name}`, absolute: join(root, name) };
    const models = Object.entries(paths).map(([way, path]) => model(way, scale(1), config(path)));
    const modelRepository = join(root, 'models');
    write(modelRepository, Object.assign({}, ...models));
    const errors = (await diagnose({}, { modelRepository })).filter(({ severity }) => severity === 'error');
    expect(errors.map(({ code }) => code)).toEqual(Array(3).fill('path-escape'));
  });

  test('when it comes with a load request either', async () => {
    const { server } = await serve({ ...model('m', scale(1)), 'labels.txt': 'a\nb' }, { modelControlMode: 'explicit' });
    const config = { output: [{ name: 'y', label_filename: '../labels.txt' }] };
    for (const files of [{}, { '1/model.onnx': scale(1) }])
      await expect(server.load('m', { config, files })).rejects.toMatchObject({
        diagnostics: [{ code: 'path-escape' }],
      });
  });
});

test.each(['onnxruntime', 'openvino', 'tensorrt'])(
  'an ONNX file for %s cannot have weights outside its folder',
  async (backend) => {
    const root = folder({ weights: floats(3) });
    const config = `backend: "${backend}" default_model_filename: "model.onnx"`;
    const modelRepository = write(join(root, 'models'), {
      ...model('up', external('../../../weights'), config),
      ...model('absolute', external(join(root, 'weights')), config),
    });
    const refusal = { severity: 'error', message: expect.stringMatching(/weights, which is outside its folder$/) };
    expect(await diagnose({}, { modelRepository })).toMatchObject([refusal, refusal]);
  },
);

test('--model-config-name is a name, and no path', async () => {
  const files = { ...model('m', scale(1)), 'other.pbtxt': 'max_batch_size: 3' };
  await expect(serve(files, { modelConfigName: '../../other' })).rejects.toThrow("a name with no '/'");
});

test("a model's name or version reaches no folder that the repository does not list", async () => {
  const root = folder({
    ...model('outside', scale(2)),
    ...model('models/.hidden', scale(2)),
    ...model('models/m', scale(1)),
    ...ensemble(
      'models/chain',
      ['x FP32 2'],
      ['y FP32 2'],
      [['../outside', { x: 'x' }, { y: 'y' }]],
      'max_batch_size: 1',
    ),
  });
  const { server, call, grpc } = await serve(join(root, 'models'), { modelControlMode: 'lazy' });
  const codeOf = (calling: Promise<unknown>) => calling.catch(({ code }) => code);
  for (const name of ['../outside', 'm/../../outside', join(root, 'outside'), '.hidden', 'm/1/..', 'm\0']) {
    const codes = [
      server.load(name),
      server.infer(name, row(1, 1)),
      grpcClient(grpc).call('ModelInfer', rowMessage(name, 1, 1)),
    ].map(codeOf);
    expect(await Promise.all(codes)).toEqual(Array(3).fill('NOT_FOUND'));
    expect((await call(`/v2/repository/models/${encodeURIComponent(name)}/load`)).body.error).toContain('not found');
  }
  await expect(server.infer('m', { ...row(1, 1), version: '../../../outside/1' })).rejects.toThrow('version');
  await expect(server.load('chain')).rejects.toThrow('there is no such model');
  expect((await server.infer('m', row(1, 1))).outputs.y.data[0]).toBe(1);
});

test('files that come with a load are written nowhere but in its own folder', async () => {
  const { server } = await serve({}, { modelControlMode: 'explicit' });
  const temporary = folder();
  vi.stubEnv('TMPDIR', temporary);
  onTestFinished(() => void vi.unstubAllEnvs());
  const load = (name: string, ...paths: string[]) =>
    server.load(name, { config: {}, files: Object.fromEntries(paths.map((path) => [path, scale(1)])) });
  for (const path of ['../../out', '1/../../../out', join(temporary, 'out'), '..', '.', '', '1/', '1/\0'])
    await expect(load('m', '1/model.onnx', path)).rejects.toThrow("within the model's folder");
  for (const name of ['../../out', '..', 'a/b', 'a\n'])
    await expect(load(name, '1/model.onnx')).rejects.toThrow('no name');
  await expect(load('m', '1', '1/model.onnx')).rejects.toThrow('cannot be stored');
  expect(readdirSync(temporary)).toEqual([]);
  await load('m', './1/model.onnx', '..weights');
});

test("the owner's links lead anywhere, as those of Hugging Face's cache do", async () => {
  const config = `${labelled('labels.txt')} ${warmup('sample')}`;
  const files = {
    'config.pbtxt': config,
    'labels.txt': 'low\nhigh',
    'warmup/sample': floats(1, 2),
    '1/model.onnx': external('model.onnx_data'),
    '1/model.onnx_data': floats(3),
  };
  const blobs = folder(Object.fromEntries(Object.values(files).map((content, index) => [index, content])));
  const root = folder();
  for (const [index, path] of Object.keys(files).entries()) {
    mkdirSync(dirname(join(root, 'm', path)), { recursive: true });
    symlinkSync(join(blobs, String(index)), join(root, 'm', path));
  }
  const { server } = await serve(root);
  const { outputs } = await server.infer('m', { ...row(1, 2), outputs: { y: { classification: 1 } } });
  expect(outputs.y.data).toEqual([expect.stringMatching(/^6.*:1:high$/)]);
});
