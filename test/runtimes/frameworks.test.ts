/** One network in every framework, with the runtimes that `nereid install` fetches. */

import { readFileSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import { beforeAll, expect, test } from 'vitest';
import { frameworkPaths, lastingFolder } from '../support/frameworks.js';
import { CACHED_COMPILER, launch, NEREID, script, startCommand, succeed } from '../support/process.js';
import { generate, largestDifference } from '../support/python.js';
import { folder, model, write } from '../support/repository.js';

// XLA is TensorFlow too. It brings in LLVM, of which PyTorch has another copy.
const MODELS = ['onnx', 'torchscript', 'openvino', 'tensorflow', 'xla'];
const saved = lastingFolder();
const repository = join(saved, 'repository');
const cache = lastingFolder();
const runtimePaths = {
  openvino: join(cache, 'v1/runtimes/openvino'),
  tensorflow: join(cache, 'v1/runtimes/tensorflow'),
};

/** The images, and each framework's scores for them in Python. */
let recorded: Record<string, number[][]>;

beforeAll(async () => {
  const args = [repository, saved];
  const environment = frameworkPaths().tensorflow;
  recorded = {
    ...JSON.parse(await generate('runtimes/network_torch.py', args, { folder: saved })),
    ...JSON.parse(await generate('runtimes/network_others.py', args, { folder: saved, environment })),
  };
  write(repository, {
    'torchscript/config.pbtxt': `max_batch_size: 4
      input { name: "image" data_type: TYPE_FP32 dims: [3, 16, 16] } output { name: "scores" data_type: TYPE_FP32 dims: 10 }`,
  });
});

test('`nereid install` fetches OpenVINO and TensorFlow', async () => {
  const wanted = ['openvino@2026.5.1', 'tensorflow@2.22.0', 'tensorrt-rtx@1.7.1.116'];
  const output = await succeed([...NEREID, 'install', ...wanted], {
    env: { ...CACHED_COMPILER, NEREID_CACHE_DIR: cache },
  });
  expect(output).toContain(`installed OpenVINO in ${runtimePaths.openvino}`);
  expect(output).toContain(`installed TensorFlow in ${runtimePaths.tensorflow}`);
});

test("one server serves it four ways, in batches, and each gives its own framework's result", async ({ annotate }) => {
  const paths = Object.entries(runtimePaths).map(([name, path]) => `--runtime-path=${name}=${path}`);
  const command = [...NEREID, `--model-repository=${repository}`, '--model-control-mode=explicit', '--load-model=*'];
  const { post, get, call, batches, child, ended } = await startCommand([...command, ...paths]);

  for (const name of MODELS) {
    const { inputs, outputs } = await get(`/v2/models/${name}`);
    expect({ inputs, outputs }).toEqual({
      inputs: [{ name: 'image', datatype: 'FP32', shape: [-1, 3, 16, 16] }],
      outputs: [{ name: 'scores', datatype: 'FP32', shape: [-1, 10] }],
    });
    const config = await get(`/v2/models/${name}/config`);
    const waiting = { ...config, dynamic_batching: { max_queue_delay_microseconds: 50_000_000 } };
    await call(`/v2/repository/models/${name}/load`, { parameters: { config: JSON.stringify(waiting) } });

    const score = async (data: number[]) => {
      const reply = await post(name, { inputs: [{ name: 'image', datatype: 'FP32', shape: [1, 3, 16, 16], data }] });
      return (await reply.json()).outputs[0].data;
    };
    const scores = (await Promise.all(recorded.images.map(score))).flat();
    const difference = largestDifference(scores, recorded[name].flat());
    await annotate(`${name}: at most ${difference} from Python`);
    expect(difference).toBeLessThan(1e-5);
    expect(largestDifference(scores, recorded.torchscript.flat())).toBeLessThan(1e-4);
    expect(await batches(name)).toEqual({ 4: 1 });
  }
  child.kill('SIGTERM');
  const { code, output } = await ended;
  expect(code).toBe(0);
  expect(output).toMatch(/using OpenVINO 2026\.5\.1 at/);
  expect(output).toMatch(/using TensorFlow 2\.22\.0 at/);
});

// An order and its reverse put each pair both ways round. With no GPU, TensorRT's part is to build an engine.
const ORDER = ['xla', 'torchscript', 'tensorrt', 'openvino', 'onnx'];

test.each([[ORDER], [ORDER.toReversed()]])('all five share a process, loaded in the order %j', async (order) => {
  const forTensorRt = folder(model('m', readFileSync(join(repository, 'onnx/1/model.onnx')), 'backend: "tensorrt"'));
  rmSync(join(cache, 'v1/engines'), { recursive: true, force: true });
  const settings = { modelRepository: repository, modelControlMode: 'lazy', runtimePaths };
  const program = script(`
    import { build } from './dist/ts/cli/build.js';
    const server = await createServer(${JSON.stringify(settings)});
    const image = { data: Float32Array.from(${JSON.stringify(recorded.images[0])}), shape: [1, 3, 16, 16] };
    const scores = {};
    for (const name of ${JSON.stringify([...order, ...MODELS])}) {
      if (name !== 'tensorrt') {
        scores[name] = [...(await server.infer(name, { inputs: { image } })).outputs.scores.data];
        continue;
      }
      const usual = process.env.NEREID_CACHE_DIR ?? '';
      process.env.NEREID_CACHE_DIR = '${cache}';
      await build(['--model-repository=${forTensorRt}']);
      process.env.NEREID_CACHE_DIR = usual;
    }
    await server.close();
    console.log(JSON.stringify(scores));`);

  const { code, output, stdout } = await launch(program).ended;
  expect({ code, output }).toMatchObject({ code: 0, output: expect.stringMatching(/using TensorRT.*m:1: built/s) });
  const scores = JSON.parse(stdout.trim().split('\n').at(-1));
  for (const name of MODELS) expect(largestDifference(scores[name], recorded[name][0])).toBeLessThan(1e-5);
});
