/** `nereid optimize` with TensorRT's candidates. A rehearsal has ONNX Runtime's in their place. */

import assert from 'node:assert/strict';
import { readFile } from 'node:fs/promises';
import { join } from 'node:path';
import { type Device, exportNetwork } from '../../../benches/networks.js';
import { relativeError, toNumbers } from '../../../benches/workload.js';
import { optimize } from '../../../ts/cli/optimize.js';
import type { OptimizeResults } from '../../../ts/tools/optimize/results.js';
import type { Check } from '../check.js';
import { scratch, withServer, write } from '../harness.js';

const MODEL = 'mnist_cnn';

/** Each candidate, with the largest relative error that its precision explains. The first is written. */
const CANDIDATES: Record<Device, Record<string, number>> = {
  cuda: { 'tensorrt-fp32': 5e-3, 'tensorrt-fp16': 2e-2, 'tensorrt-int8': 0.1 },
  cpu: { 'onnxruntime-fp32': 1e-4, 'onnxruntime-int8-static': 0.1 },
};

export const optimizedEngines: Check = {
  name: 'optimize-tensorrt',
  claim: "`optimize` builds, compares and times an engine in each precision, and what it writes gives torch's answers",
  seconds: 240,
  computes: true,
  needs: ['tensorrt', 'pytorch', 'python:torch', 'python:onnx', 'python:onnxscript', 'python:onnxruntime'],
  async run(device) {
    const [repository, work] = [await scratch(), await scratch()];
    const exported = { repository, model: MODEL, file: 'model.pt', device, precision: 'FP32' } as const;
    const { requests, answers } = await exportNetwork({ ...exported, rows: 64, instances: 1 });
    const data = requests.map((request) =>
      Object.fromEntries(Object.entries(request).map(([name, sample]) => [name, toNumbers(sample)])),
    );
    await write(join(work, 'samples.json'), JSON.stringify({ data }));

    const tolerances = CANDIDATES[device];
    const ids = Object.keys(tolerances);
    const flags = {
      'model-repository': repository,
      'input-data': join(work, 'samples.json'),
      json: join(work, 'results.json'),
      candidates: ids.join(),
      choose: ids[0],
      output: 'fast',
      duration: 0.05,
    };
    await optimize([MODEL, ...Object.entries(flags).map(([name, value]) => `--${name}=${value}`)]);
    const { candidates }: OptimizeResults = JSON.parse(await readFile(flags.json, 'utf8'));
    const figures = Object.entries(tolerances).map(([id, tolerance]) => {
      const { outputError = Infinity, speedUp, reason } = candidates.find((each) => each.id === id) ?? {};
      assert.ok(speedUp, `${id} was not timed: ${reason}`);
      assert.ok(outputError <= tolerance, `${id} has a relative error of ${outputError}, and may have ${tolerance}`);
      return `${id} ${speedUp.toFixed(2)}×`;
    });

    const served = { modelRepository: repository, modelControlMode: 'explicit', models: ['fast'] } as const;
    const given = await withServer(served, ({ answer }) => Promise.all(requests.map((each) => answer('fast', each))));
    const error = relativeError(given.flat(), answers.flat());
    assert.ok(error <= 1e-2, `the written model has a relative error of ${error}`);
    return { detail: figures.join(', '), data: candidates };
  },
};
