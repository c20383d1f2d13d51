/** Engines built from ONNX, against ONNX Runtime on the CPU. A rehearsal has ONNX Runtime on both sides. */

import assert from 'node:assert/strict';
import { readFile } from 'node:fs/promises';
import { join } from 'node:path';
import { type Device, exportNetwork, type Network } from '../../../benches/networks.js';
import type { Request } from '../../../benches/workload.js';
import type { Check } from '../check.js';
import { expectAnswers, expectGraphs, expectIndependentRows, scratch, withServer, write } from '../harness.js';

const COMMON = { seconds: 210, computes: true, needs: ['tensorrt', 'python:torch', 'python:onnx'] } as const;

const ON_CPU = 'instance_group { kind: KIND_CPU }';
const BACKENDS: Record<Device, string> = { cuda: 'backend: "tensorrt" instance_group { gpus: 0 }', cpu: ON_CPU };

async function prepare(model: Network, rows: number) {
  const repository = await scratch();
  const options = { file: 'model.onnx', device: 'cpu', precision: 'FP32', instances: 1, config: ON_CPU } as const;
  const exported = await exportNetwork({ ...options, repository, model, rows });
  const requests = model === 'bert_base' ? exported.requests.map(shorten) : exported.requests;
  const answers = await withServer({ modelRepository: repository }, ({ answer }) =>
    Promise.all(requests.map((request) => answer(model, request))),
  );
  const configure = (config: string) => write(join(repository, model, 'config.pbtxt'), config);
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

export function builtEngine(model: Network): Check {
  return {
    name: `${model}-tensorrt`,
    claim: 'an engine matches ONNX Runtime, and a second start finds it in the cache',
    ...COMMON,
    async run(device) {
      const { repository, configure, expected } = await prepare(model, device === 'cuda' ? 12 : 2);
      await configure(BACKENDS[device]);
      const start = (mayBuild: boolean) =>
        withServer({ modelRepository: repository }, async (served) => {
          const detail = await expectAnswers(device, (request) => served.answer(model, request), expected);
          expectIndependentRows(served);
          if (device === 'cuda') expectGraphs(served);
          assert.ok(mayBuild || served.logged(/building an engine/).length === 0, 'the engine was built again');
          return { detail };
        });
      await start(true);
      return start(false);
    },
  };
}

const UPSCALER = `
  max_batch_size: 1
  input { name: "input" data_type: TYPE_FP32 dims: [3, 540, 960] }
  output { name: "output" data_type: TYPE_FP32 dims: [3, 1080, 1920] }
  dynamic_batching { }`;

export const readyPlan: Check = {
  name: 'upscaler-plan',
  claim: 'a ready plan takes 3×540×960 to 3×1080×1920',
  ...COMMON,
  async run(device) {
    const { repository, configure, expected } = await prepare('upscaler', 2);
    await configure(`${BACKENDS[device]} max_batch_size: 1`);
    const log = await withServer({ modelRepository: repository }, async ({ logged }) => logged(/\.plan/).join('\n'));
    const built = device === 'cuda' ? /\/\S+\.plan/.exec(log)?.[0] : join(repository, 'upscaler/1/model.onnx');
    assert.ok(built, 'the log did not name the engine');

    const plans = await scratch();
    const [file, platform] = device === 'cuda' ? ['model.plan', 'tensorrt_plan'] : ['model.onnx', 'onnxruntime_onnx'];
    for (const version of ['1', '2']) await write(join(plans, 'sr', version, file), await readFile(built));
    await write(join(plans, 'sr/config.pbtxt'), `platform: "${platform}" ${UPSCALER}`);
    return withServer({ modelRepository: plans }, async ({ answer }) => ({
      detail: await expectAnswers(device, (request) => answer('sr', request), expected),
    }));
  },
};
