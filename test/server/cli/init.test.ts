import { readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { onnx, scale } from '../../support/onnx.js';
import { TORCHSCRIPT } from '../../support/plans.js';
import { launch, NEREID } from '../../support/process.js';
import { folder, row, serve, write } from '../../support/repository.js';

const init = (cwd: string, ...args: string[]) => launch([...NEREID, 'init', ...args], { cwd }).ended;

test.each([
  ['free', ['batch', 2], [], 'max_batch_size: 8', '[2]'],
  ['free, with a size given', ['batch', 2], ['--max-batch-size=32'], 'max_batch_size: 32', '[2]'],
  ['free, with none wanted', ['batch', 2], ['--max-batch-size=0'], 'max_batch_size: 0', '[-1, 2]'],
  ['fixed', [1, 2], [], 'max_batch_size: 0', '[1, 2]'],
])('a model whose first axis is %s gets a whole config, and serves', async (_, dims, flags, batch, written) => {
  const root = folder({ '내 모델.bin': scale(3, dims) });
  expect(await init(root, '내 모델.bin', '--model-repository=new/models', ...flags)).toMatchObject({ code: 0 });
  const lines = readFileSync(join(root, 'new/models/내 모델/config.pbtxt'), 'utf8').split('\n');
  expect(lines).toEqual(
    expect.arrayContaining([
      batch,
      `input { name: "x" data_type: TYPE_FP32 dims: ${written} }`,
      expect.stringMatching(/^# /),
    ]),
  );
  const { server } = await serve(join(root, 'new/models'), { autoCompleteConfig: false });
  const { outputs } = await server.infer('내 모델', { inputs: { x: { data: Float32Array.of(1, 2), shape: [1, 2] } } });
  expect(outputs.y.data).toEqual(Float32Array.of(3, 6));
});

test('external weights come along, and a file called model is named after its folder', async () => {
  const graph = { inputs: { x: ['FP32', [1]] }, outputs: { y: ['FP32', [1]] }, nodes: [['y', 'Mul', ['x', 'w']]] };
  const root = folder({ 'bert/onnx/model.onnx': onnx({ ...graph, external: { w: { location: 'w.data' } } }) });
  expect((await init(root, 'bert/onnx/model.onnx')).output).toContain(
    'its weights are in w.data, which is not beside it',
  );
  write(root, { 'bert/onnx/w.data': new Uint8Array(4) });
  expect(await init(root, 'bert/onnx/model.onnx')).toMatchObject({ code: 0 });
  expect(readdirSync(join(root, 'model_repository/bert/1'))).toEqual(['model.onnx', 'w.data']);
});

test.each([
  [['page.onnx'], 'page.onnx is a web page'],
  [['fixed.onnx', '--max-batch-size=8'], 'does not support batching'],
  [['fixed.onnx', '--name=mine'], 'is already there'],
  [['fixed.onnx', '--name=../up'], 'is no name for a model'],
  [['absent.onnx'], 'does not exist'],
])('%j writes nothing, and says why', async (args, words) => {
  const root = folder({ 'page.onnx': '<!DOCTYPE html>', 'fixed.onnx': scale(1, [1, 2]), 'model_repository/mine/': '' });
  const { code, output } = await init(root, ...args);
  expect(output).toContain(words);
  expect([code, readdirSync(join(root, 'model_repository'), { recursive: true })]).toEqual([1, ['mine']]);
});

test('a bucket is refused, and is not taken for a local folder', async () => {
  const root = folder({ 'm.onnx': scale(1) });
  expect((await init(root, 'm.onnx', '--model-repository=s3://127.0.0.1:9/b')).output).toContain('writes to no bucket');
  expect(readdirSync(root)).toEqual(['m.onnx']);
});

test('a file of one fixed batch size is told of nereid.fixed_batch, and the advice works', async () => {
  const root = folder({ 'fixed.onnx': scale(3, [2, 2]), 'free.onnx': scale(3) });
  expect((await init(root, 'free.onnx')).output).not.toContain('fixed_batch');
  expect((await init(root, 'fixed.onnx')).output).toMatch(/fixed at 2.*nereid.fixed_batch/);
  const config = 'model_repository/fixed/config.pbtxt';
  const followed = readFileSync(join(root, config), 'utf8')
    .replace('max_batch_size: 0', 'max_batch_size: 8')
    .replaceAll('[2, 2]', '[2]')
    .replace('# parameters', 'parameters');
  const { server } = await serve(join(write(root, { [config]: followed }), 'model_repository'));
  expect([...(await server.infer('fixed', row(1, 2))).outputs.y.data]).toEqual([3, 6]);
});

test("it says so before it compiles PyTorch's bridge", async () => {
  const torch = folder({ 'lib/libtorch_cpu.so': '', 'lib/libc10.so': '', 'include/torch/script.h': '' });
  const flags = ['--input=x:FP32:1', '--output=y:FP32:1', `--runtime-path=pytorch=${torch}`];
  const options = { cwd: folder({ 'm.pt': TORCHSCRIPT }), env: { CXX: 'false', NEREID_CACHE_DIR: folder() } };
  const { output } = await launch([...NEREID, 'init', 'm.pt', ...flags], options).ended;
  expect(output).toMatch(/^compiling the bridge to .*libtorch_cpu.so; this can take a minute/);
});
