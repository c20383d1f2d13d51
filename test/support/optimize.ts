/** Runs `nereid optimize` with the real converters, on the models of test/runtimes/optimize_models.py. */

import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect } from 'vitest';
import { launch, NEREID } from './process.js';
import { generate, largestDifference } from './python.js';
import { folder, serve } from './repository.js';

export async function optimize(args: string[], env: Record<string, string> = {}) {
  const cwd = folder();
  const sample = JSON.parse(await generate('runtimes/optimize_models.py', [cwd], { folder: cwd }));
  const flags = ['--model-repository=models', '--input-data=samples.json', '--duration=0.02', '--json=out.json'];
  // With no index, an environment that lacks a package fails the test, and installs nothing.
  const { code, output } = await launch([...NEREID, 'optimize', ...flags, ...args], {
    cwd,
    env: { PIP_NO_INDEX: '1', ...env },
  }).ended;
  expect(code, output).toBe(0);
  const { candidates } = JSON.parse(readFileSync(join(cwd, 'out.json'), 'utf8'));

  /** Sends three copies of a sample to the model `fast`, and compares its output `name` with PyTorch's logits. */
  const errorOfWritten = async (name = 'logits') => {
    const { server } = await serve(join(cwd, 'models'), { modelControlMode: 'explicit', models: ['fast'] });
    const thrice = (values: number[]) => [values, values, values].flat();
    const inputs = {
      image: { data: Float32Array.from(thrice(sample.image)), shape: [3, 3, 8, 8] },
      shift: { data: Float32Array.from(thrice(sample.shift)), shape: [3, 4] },
    };
    return largestDifference([...(await server.infer('fast', { inputs })).outputs[name].data], thrice(sample.logits));
  };
  const outcomes = Object.fromEntries(candidates.map(({ id, status, reason }) => [id, reason ?? status]));
  return { candidates, outcomes, errorOfWritten };
}
