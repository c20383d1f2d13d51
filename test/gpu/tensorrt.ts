/** Engines built from ONNX, against ONNX Runtime on the CPU. */

import assert from 'node:assert/strict';
import { readFile } from 'node:fs/promises';
import { join } from 'node:path';
import { type TestContext, test } from 'node:test';
import { exportNetwork, type Network } from '../../benches/networks.js';
import type { Request } from '../../benches/workload.js';
import { tensorrt } from '../../ts/runtimes/tensorrt.js';
import { expectAnswers, needsGpuAnd, scratch, serve, write } from './harness.js';

const options = await needsGpuAnd(tensorrt);

async function prepare(
  context: TestContext,
  model: Network,
  rows: number,
  vary = (request: Request, _: number) => request,
) {
  const repository = await scratch(context);
  const exported = await exportNetwork({
    repository,
    model,
    file: 'model.onnx',
    device: 'cpu',
    precision: 'FP32',
    rows,
    instances: 1,
  });
  const configure = (config: string) => write(join(repository, model, 'config.pbtxt'), config);
  await configure('instance_group { kind: KIND_CPU }');
  const { answer, server } = await serve(context, { modelRepository: repository });
  const requests = exported.requests.map(vary);
  const answers = await Promise.all(requests.map((request) => answer(model, request)));
  await server.close();
  return { repository, configure, expected: { requests, answers } };
}

/** Two lengths, so that each recurs. */
function shorten(request: Request, row: number): Request {
  const length = row % 2 ? 200 : 17;
  return Object.fromEntries(
    Object.entries(request).map(([name, { datatype, data }]) => [
      name,
      { datatype, shape: [1, length], data: data.slice(0, length) },
    ]),
  );
}

for (const [model, vary] of [['resnet50'], ['bert_base', shorten]] as const) {
  test(
    `a TensorRT engine of ${model} matches ONNX Runtime, and a second start uses the cache`,
    options,
    async (context) => {
      const { repository, configure, expected } = await prepare(context, model, 12, vary);
      await configure('backend: "tensorrt" instance_group { gpus: 0 }');
      for (const start of ['first', 'second']) {
        const { server, answer, log } = await serve(context, { modelRepository: repository });
        await expectAnswers(context, (request) => answer(model, request), expected);
        await server.close();
        assert.match(log(), /trusts a CUDA graph/);
        if (start === 'second') assert.doesNotMatch(log(), /building an engine/);
      }
    },
  );
}

test('a super-resolution plan takes 3×540×960 to 3×1080×1920', options, async (context) => {
  const { repository, configure, expected } = await prepare(context, 'upscaler', 2);
  await configure('backend: "tensorrt" max_batch_size: 1 instance_group { gpus: 0 }');
  const [, built = ''] = /(\/\S+\.plan)/.exec((await serve(context, { modelRepository: repository })).log()) ?? [];

  const plans = await scratch(context);
  for (const version of ['1', '2']) await write(join(plans, 'sr', version, 'model.plan'), await readFile(built));
  const config = `
    platform: "tensorrt_plan"
    max_batch_size: 1
    input { name: "input" data_type: TYPE_FP32 dims: [3, 540, 960] }
    output { name: "output" data_type: TYPE_FP32 dims: [3, 1080, 1920] }
    dynamic_batching { }`;
  await write(join(plans, 'sr/config.pbtxt'), config);
  const { answer } = await serve(context, { modelRepository: plans });
  await expectAnswers(context, (request) => answer('sr', request), expected);
});
