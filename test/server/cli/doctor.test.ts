import { readdirSync, readFileSync, statSync } from 'node:fs';
import { join } from 'node:path';
import { createServer } from 'nereid-server';
import { describe, expect, test } from 'vitest';
import { CODES } from '../../../ts/base/codes.js';
import { applyFix } from '../../support/fixes.js';
import { onnx, scale } from '../../support/onnx.js';
import { launch, NEREID, ROOT } from '../../support/process.js';
import { ensemble, folder, model, serve } from '../../support/repository.js';
import { useSimulatedGpu } from '../../support/simulated-gpu.js';

async function doctor(cwd: string, args: string[], env = {}) {
  const { code, stdout } = await launch([...NEREID, 'doctor', ...args, '--json'], { cwd, env }).ended;
  return { code, ...JSON.parse(stdout) };
}

const brief = ({ severity, code, file, line }) => [severity, code, file, line].filter(Boolean).join(' ');
const snapshot = (root: string) =>
  readdirSync(root, { recursive: true }).map((path) => [path, statSync(join(root, path)).mtimeMs]);

const BROKEN = {
  ...model('good', scale(1)),
  'lfs/1/model.onnx': `version https://git-lfs.github.com/spec/v1\noid sha256:${'0'.repeat(64)}\nsize 9\n`,
  'old/v1/model.onnx': scale(1),
  'old/config.pbtxt': `max_batch_size: \${size}`,
  ...model(
    'many',
    scale(1),
    `name: "other"
max_batchsize: 4
input { name: "X" data_type: TYPE_FLOAT dims: [-1, 2] }
output { name: "y" data_type: TYPE_INT64 dims: [2] label_filename: "labels.txt" }
instance_group { kind: KIND_GPU }`,
  ),
};

describe('a repository', () => {
  test('has every problem reported in one run, and is not changed', async () => {
    const [root, home] = [folder(BROKEN), folder()];
    const before = snapshot(root);
    const { code, diagnostics, models } = await doctor(root, ['.'], { NEREID_CACHE_DIR: home, TMPDIR: home });
    expect(diagnostics.map(brief)).toEqual([
      'error wrong-format lfs/1/model.onnx',
      'error unknown-field many/config.pbtxt 2',
      'error unknown-value many/config.pbtxt 3',
      'error name-mismatch many/config.pbtxt 1',
      'error invalid-instance-group many/config.pbtxt 5',
      'error unknown-tensor many/config.pbtxt 3',
      'error shape-mismatch many/config.pbtxt 3',
      'error type-mismatch many/config.pbtxt 4',
      'error missing-file many/config.pbtxt 4',
      'error unfilled-placeholder old/config.pbtxt 1',
      'error no-version old',
    ]);
    expect(Object.keys(diagnostics[0])).toEqual(['severity', 'code', 'message', 'fix', 'file', 'line', 'column']);
    expect(models.filter(({ loads }) => loads)).toEqual([{ name: 'good', versions: ['1'], loads: true }]);
    expect([code, snapshot(root), snapshot(home)]).toEqual([1, before, []]);
  });

  test('gets the same diagnostics from a start, the load API and the library', async () => {
    const root = folder(BROKEN);
    const { diagnostics } = await doctor(root, [root]);
    await expect(createServer({ modelRepository: root })).rejects.toMatchObject({ diagnostics });
    const { server, call } = await serve(root, { modelControlMode: 'explicit' });
    const ofMany = diagnostics.filter(({ file }) => file.startsWith(join(root, 'many')));
    const error = await server.load('many').catch((thrown) => thrown);
    expect(error.diagnostics).toEqual(ofMany);
    expect(await call('/v2/repository/models/many/load')).toEqual({ status: 400, body: { error: error.message } });
    for (const { fix } of ofMany) expect(error.message).toContain(`help: ${fix}`);
  });

  test('is shown to people with each line marked, and the block that would be right', async () => {
    const config = 'max_batch_size: 4\ninput { name: "x" data_type: TYPE_FP32 dims: [-1, 2] }';
    const { code, stdout } = await launch([...NEREID, 'doctor'], {
      cwd: folder(model('model_repository/m', scale(1), config)),
    }).ended;
    expect(stdout).toContain(` --> model_repository/m/config.pbtxt:2:40
 2 | input { name: "x" data_type: TYPE_FP32 dims: [-1, 2] }
   |                                        ^^^^
help: max_batch_size already adds the batch axis; write \`dims: [2]\`, so that the block is \`input { name: "x" data_type: TYPE_FP32 dims: [2] }\`

1 error; 0 of 1 model can be served, but not m`);
    expect(code).toBe(1);
  });

  test('that is sound exits 0, advice or not, and the runtime is named', async () => {
    const { code, diagnostics, machine } = await doctor(folder(model('m', scale(1), 'max_batch_size: 0')), ['.']);
    expect([code, diagnostics.filter(({ file }) => file).map(brief)]).toEqual([
      0,
      ['notice could-batch m/config.pbtxt 1'],
    ]);
    const { version } = JSON.parse(readFileSync(join(ROOT, 'node_modules/onnxruntime-node/package.json'), 'utf8'));
    expect(machine.runtimes[0]).toMatchObject({
      name: 'onnxruntime',
      version,
      path: expect.stringContaining('native'),
    });
  });

  test('with a model newer than the runtime is told what to install', async () => {
    const graph = { inputs: { x: ['FP32', [1]] }, outputs: { y: ['FP32', [1]] }, nodes: [['y', 'Abs', ['x']]] };
    const root = folder({
      ...model('ir', onnx({ ...graph, irVersion: 99 })),
      ...model('ops', onnx({ ...graph, opset: 99 })),
    });
    const newer = { message: expect.stringContaining('99'), fix: expect.stringContaining('newer than this runtime') };
    expect((await doctor(root, ['.'])).diagnostics).toMatchObject([newer, newer]);
  });
});

test("a model's folder is checked among its neighbours, and alone of them", async () => {
  const steps = [['good', { x: 'x' }, { y: 'y' }]];
  const root = folder({ ...BROKEN, ...ensemble('chain', ['x FP32 2'], ['y FP32 2'], steps, 'max_batch_size: 2') });
  const { code, diagnostics, models } = await doctor(root, ['chain/']);
  expect(diagnostics).toMatchObject([
    { code: 'model-as-repository', fix: `to serve it, pass --model-repository=${root}` },
  ]);
  expect([code, models.map(({ name }) => name)]).toEqual([0, ['chain', 'good']]);
});

test('what a model prints stays out of the JSON', async () => {
  const source = `process.stdout.write('raw'); console.log('logged');
    const x = { datatype: 'FP32', dims: [1] };
    export default { inputs: { x }, outputs: { x }, execute: (inputs) => inputs };`;
  expect(await doctor(folder({ 'm/1/model.mjs': source }), ['.'])).toMatchObject({ code: 0 });
});

test.each([
  ['name: "any" backend: "tensorrt" instance_group { kind: KIND_GPU gpus: [3] } input { name: "x" }', 0, []],
  ['backend: "dali"', 0, ['warning unsupported a.pbtxt 1']],
  ['backend: "tensorrtllm"', 0, ['warning unsupported a.pbtxt 1']],
  ['backend: "onnxruntme"', 1, ['error unknown-backend a.pbtxt 1']],
  [
    'max_batch_size: 2\ndynamic_batching { preferred_batch_size: 4 }\ninput { data_type: TYPE_FP32 dims: 0 name: "x" }',
    1,
    ['error invalid-tensor a.pbtxt 3', 'error invalid-config a.pbtxt 2'],
  ],
])('a config by itself needs no model or GPU: %j', async (config, exit, found) => {
  const { code, diagnostics } = await doctor(folder({ 'a.pbtxt': config }), ['a.pbtxt']);
  expect([code, diagnostics.map(brief)]).toEqual([exit, found]);
});

describe('with GPUs', () => {
  const { env, run } = useSimulatedGpu({ emptyCache: true });
  const report = async (files, ...flags: string[]) =>
    JSON.parse((await run('doctor', files, '--json', ...flags)).stdout);

  test('the driver and each GPU are listed, and a runtime that cannot use them is named', async () => {
    const { machine, diagnostics } = await report(model('m', scale(1)), '--min-supported-compute-capability=8.0');
    expect(machine).toMatchObject({
      driver: { cuda: '13.0' },
      gpus: [{ compute_capability: '9.0', memory_bytes: 2 ** 30 }, { compute_capability: '7.5' }],
    });
    expect(diagnostics.slice(0, 3)).toMatchObject([
      { code: 'gpu-unused', message: expect.stringContaining("model 'm' runs on the CPU") },
      { code: 'gpu-unused', fix: 'pass --min-supported-compute-capability=7.5' },
      { code: 'runtime-mismatch', fix: 'run `nereid install onnxruntime-gpu`' },
    ]);
  });

  test('a runtime for a newer CUDA than the driver has is named', async () => {
    const library = readFileSync(join(env.LD_LIBRARY_PATH, 'libnvinfer.so.10'));
    const packages = folder({ 'tensorrt_libs/libnvinfer.so.10': library, 'tensorrt_cu14_libs-10.16.1.dist-info/': '' });
    const { diagnostics } = await report({}, `--runtime-path=tensorrt=${packages}`);
    expect(diagnostics.map(({ message }) => message)).toContainEqual(
      expect.stringMatching(/^TensorRT 10.* is built for CUDA 14, but the driver runs only up to 13.0/),
    );
  });

  test('an engine is built to check the model, and is not left in the cache', async () => {
    const root = folder(model('m', scale(1), 'backend: "tensorrt" instance_group { kind: KIND_CPU }'));
    const [error] = (await report(root)).diagnostics;
    expect((await report(applyFix(error, root))).models).toMatchObject([{ name: 'm', loads: true }]);
    expect(() => readdirSync(env.NEREID_CACHE_DIR)).toThrow('ENOENT');
  }, 180_000);
});

test('the page of diagnostics has a row for each code, and for no other', () => {
  const codes = readFileSync(join(ROOT, 'docs/reference/diagnostics.md'), 'utf8');
  expect([...codes.matchAll(/^\| `([a-z-]+)` \|/gm)].map(([, code]) => code).sort()).toEqual([...CODES].sort());
});
