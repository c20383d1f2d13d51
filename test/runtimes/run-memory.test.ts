/** A small request cannot make PyTorch, OpenVINO or TensorFlow take more memory than runs are allowed. */

import { join } from 'node:path';
import { beforeAll, describe, expect, test } from 'vitest';
import { residentBytes } from '../../benches/proc.js';
import { answers, frameworkPaths, lastingFolder, repositoryWith } from '../support/frameworks.js';
import { NEREID, startCommand } from '../support/process.js';
import { generate, largestDifference } from '../support/python.js';
import { serve } from '../support/repository.js';

const MIB = 1 << 20;
const FLAG = '--max-total-run-byte-size';
const REFUSAL = { code: 'INVALID_ARG', message: expect.stringContaining(FLAG) };
const CONFIG = `max_batch_size: 0
  input { name: "x" data_type: TYPE_FP32 dims: -1 } output { name: "y" data_type: TYPE_FP32 dims: -1 }`;

// TensorFlow has another allocator with oneDNN, which it turns on only for some processors.
process.env.TF_ENABLE_ONEDNN_OPTS ??= '1';

const saved = lastingFolder();
const runtimePaths = frameworkPaths();

beforeAll(async () => {
  await generate('runtimes/run_memory_torch.py', [saved], { folder: saved });
  await generate('runtimes/run_memory_frameworks.py', [saved], { folder: saved, environment: runtimePaths.tensorflow });
});

function repository(runtime: string, name: string, more = ''): string {
  const config = runtime === 'aoti' ? CONFIG.replace('"x"', '"INPUT__0"').replace('"y"', '"OUTPUT__0"') : CONFIG;
  return repositoryWith(join(saved, runtime, name), `${config} ${more}`);
}

const inputOf = (runtime: string) => (runtime === 'aoti' ? 'INPUT__0' : 'x');

/** Gives a function from the model's input to its output. */
async function serveWithin(mebibytes: number, runtime: string, name: string, config = '') {
  const { server } = await serve(repository(runtime, name, config), {
    runtimePaths,
    maxTotalRunByteSize: mebibytes * MIB,
  });
  return async (data: number[]) =>
    Object.values(await answers(server, { [inputOf(runtime)]: { data, shape: [data.length] } }))[0];
}

/** Attention over equal values gives those values. */
const halves = (length: number): number[] => Array(length).fill(0.5);
const nearHalves = (length: number) => Array(length).fill(expect.closeTo(0.5, 3));

describe.each(['torchscript', 'openvino', 'tensorflow'])('in %s', (runtime) => {
  test('a range of two billion is refused, and one that fits is served', async () => {
    const largest = await serveWithin(64, runtime, 'count');
    for (const count of [2e9, 2e9, 20e6]) await expect(largest([count])).rejects.toMatchObject(REFUSAL);
    for (const count of [5, 4e6, 5]) expect(await largest([count])).toEqual([count - 1]);
  });

  test('weights that are larger than the limit do not count', async () => {
    const lookUp = await serveWithin(8, runtime, 'table');
    for (const index of [7, 11_000_000]) expect(await lookUp([index])).toEqual([index]);
  });
});

describe.each(['torchscript', 'aoti', 'openvino', 'tensorflow'])('attention in %s', (runtime) => {
  test('is refused at a length that does not fit, and then serves one that does', async () => {
    const attend = await serveWithin(64, runtime, 'attention');
    for (let turn = 0; turn < 3; turn++) {
      for (const length of [40_000, 40_000]) await expect(attend(halves(length))).rejects.toMatchObject(REFUSAL);
      for (const length of [2000, 3]) expect(await attend(halves(length))).toEqual(nearHalves(length));
    }
  });

  test('gives the right answer or a refusal to callers who compete for the room', async () => {
    const attend = await serveWithin(64, runtime, 'attention', 'instance_group { count: 3 kind: KIND_CPU }');
    const caller = async (value: number) => {
      for (const length of [2600, 2600, 3500, 3500, 500, 4300, 2600, 1500, 3500, 2600]) {
        const answer = await attend(Array(length).fill(value)).catch((error: Error) => error.message);
        if (typeof answer === 'string') expect(answer).toContain(FLAG);
        else expect(largestDifference(answer, Array(length).fill(value))).toBeLessThan(1e-3);
      }
    };
    await Promise.all([0.25, 0.5, 0.75].map(caller));
    expect(await attend(halves(2000))).toEqual(nearHalves(2000));
  });

  test('is refused before the memory is spent, which returns after a peak', async () => {
    const { child, call } = await startCommand([
      ...NEREID,
      `--model-repository=${repository(runtime, 'attention')}`,
      `${FLAG}=${2000 * MIB}`,
      ...Object.entries(runtimePaths).map(([name, path]) => `--runtime-path=${name}=${path}`),
    ]);
    const attend = async (length: number) => {
      const inputs = [{ name: inputOf(runtime), datatype: 'FP32', shape: [length], data: halves(length) }];
      return (await call('/v2/models/m/infer', { inputs })).status;
    };
    expect(await attend(100)).toBe(200);
    const before = residentBytes(child.pid, 'VmRSS');
    const growth = (field: string) => residentBytes(child.pid, field) - before;
    expect(await attend(40_000)).toBe(400);
    expect(growth('VmHWM')).toBeLessThan(100 * MIB);
    for (const length of [7000, 7000]) {
      expect(await attend(length)).toBe(200);
      expect(growth('VmHWM')).toBeGreaterThan(150 * MIB);
      await expect.poll(() => growth('VmRSS'), { timeout: 30_000 }).toBeLessThan(80 * MIB);
    }
  });
});
