import assert from 'node:assert/strict';
import { test } from 'node:test';
import { exportNetwork } from '../../benches/networks.js';
import { onnxruntime } from '../../ts/runtimes/onnxruntime.js';
import {
  device,
  expectAnswers,
  needsGpu,
  needsGpuAnd,
  rehearses,
  rehearsing,
  rows,
  scratch,
  serve,
} from './harness.js';

const onnxOptions = rehearsing ? {} : await needsGpuAnd(onnxruntime);

const CASES = [
  { model: 'resnet50', file: 'model.pt', rows, options: rehearses },
  { model: 'bert_base', file: 'model.pt', rows, options: rehearses },
  { model: 'resnet50', file: 'model.onnx', rows, options: onnxOptions },
  { model: 'upscaler', file: 'model.pt2', rows: 2, options: rehearses },
] as const;

for (const { options, ...network } of CASES) {
  test(`${network.model} as ${network.file} matches Python's torch`, options, async (context) => {
    const repository = await scratch(context);
    const expected = await exportNetwork({ ...network, repository, device, precision: 'FP32', instances: 2 });
    const { server, answer, statistics, log } = await serve(context, { modelRepository: repository });
    assert.deepEqual(
      server.models[0]?.instances,
      Array(2).fill(rehearsing ? { kind: 'cpu' } : { kind: 'gpu', gpu: 0 }),
    );

    await expectAnswers(context, (request) => answer(network.model, request), expected);
    const [{ inference_count, execution_count }] = (await statistics()).model_stats;
    assert.ok(network.rows === 2 || execution_count < inference_count, 'requests were batched');
    assert.doesNotMatch(log(), /runs each request alone|without CUDA graphs/);
    if (network.file === 'model.pt' && !rehearsing) assert.match(log(), /trusts a CUDA graph/);
  });
}

test('a model that cannot be captured runs plainly, with one notice', needsGpu, async (context) => {
  const repository = await scratch(context);
  const expected = await exportNetwork({
    repository,
    model: 'waiter',
    file: 'model.pt',
    device,
    precision: 'FP32',
    rows: 8,
    instances: 1,
  });
  const { answer, log } = await serve(context, { modelRepository: repository });
  await expectAnswers(context, (request) => answer('waiter', request), expected);
  assert.equal(log().match(/without CUDA graphs: its capture failed/g)?.length, 1);
});
