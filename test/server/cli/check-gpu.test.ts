/** The command and runner of `npm run check:gpu`. test/gpu-simulated runs its checks. */

import { existsSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { pathToFileURL } from 'node:url';
import { describe, expect, test } from 'vitest';
import { runChecks } from '../../../dist/test/gpu/runner.js';
import { launch } from '../../support/process.js';
import { isRunning } from '../../support/python-models.js';
import { folder } from '../../support/repository.js';
import { useSimulatedGpu } from '../../support/simulated-gpu.js';

async function checkGpu(flags: string[], env = {}) {
  const file = join(folder(), 'new/report.json');
  const ended = await launch([process.execPath, 'dist/test/gpu/main.js', `--json=${file}`, ...flags], { env }).ended;
  return { ...ended, report: JSON.parse(readFileSync(file, 'utf8')) };
}

test('with no GPU it fails, and says so', async () => {
  expect(await checkGpu([])).toMatchObject({
    code: 1,
    output: expect.stringContaining('error: there is no GPU to check'),
    report: { formatVersion: 1, verdict: 'failed', checks: [] },
  });
});

describe.runIf(process.platform === 'linux')('on the simulated GPU', () => {
  const { env } = useSimulatedGpu();
  const bare = () => ({ ...env, PATH: `${env.LD_LIBRARY_PATH}:${folder()}` });

  test('a missing runtime is named as skipped, beside a check that passes', async () => {
    const { code, stdout, report } = await checkGpu(['--only=^metrics|onnxruntime-copies'], bare());
    expect(stdout).toMatch(
      /skipped onnxruntime-copies .*: ONNX Runtime has no CUDA here: run `nereid install onnxruntime-gpu`/,
    );
    expect(stdout).toMatch(/passed +metrics .*\n1 passed, 0 failed, 1 skipped\n/);
    expect([code, report.verdict, report.gpus.length]).toEqual([0, 'passed', 2]);
  });

  test('a run that skips everything fails', async () => {
    expect(await checkGpu(['--only=onnxruntime-copies'], bare())).toMatchObject({
      code: 1,
      output: expect.stringContaining('every check was skipped'),
      report: { verdict: 'failed' },
    });
  });
});

describe('the runner', () => {
  async function run(list: string, options = {}) {
    const root = folder({
      'checks.mjs': `import { spawn } from 'node:child_process';
        import * as fs from 'node:fs';
        const hang = () => { for (;;); };
        const pass = async () => ({ detail: 'fine' });
        export const CHECKS = [${list}].map((check) => ({ seconds: 50, ...check }));`,
    });
    const module = pathToFileURL(join(root, 'checks.mjs')).href;
    const results = [];
    const common = { device: 'cuda', jobs: 2, seconds: 100, slowdown: 1, findLack: async () => undefined };
    await runChecks((await import(module)).CHECKS, {
      ...common,
      module,
      onResult: (it) => results.push(it),
      ...options,
    });
    return results;
  }

  test('a hang, a crash and a wrong answer each lose one check', async () => {
    const results = await run(
      `{ name: 'hangs', seconds: 1, run: hang },
       { name: 'crashes', run: () => process.kill(process.pid, 'SIGSEGV') },
       { name: 'throws', run() { console.log('its log'); throw new Error('a wrong answer'); } },
       { name: 'passes', run: pass }`,
      { jobs: 1 },
    );
    expect(results).toMatchObject([
      { verdict: 'failed', detail: expect.stringContaining('killed at its limit of 1 s') },
      { verdict: 'failed', detail: 'its process ended with SIGSEGV' },
      { verdict: 'failed', detail: 'a wrong answer', output: expect.stringContaining('its log') },
      { verdict: 'passed', detail: 'fine' },
    ]);
  });

  test("a check's processes and folders end with it", async () => {
    const [{ data }] = await run(`{ name: 'a', run: async () => ({
      detail: '', data: { pid: spawn('sleep', ['100'], { stdio: 'inherit' }).pid, folder: process.env.TMPDIR } }) }`);
    await expect.poll(() => isRunning(data.pid)).toBe(false);
    expect(existsSync(data.folder)).toBe(false);
  });

  test("checks that the whole run's limit leaves no time for have failed", async () => {
    expect(await run(`{ name: 'a', run: hang }, { name: 'b', run: pass }`, { jobs: 1, seconds: 3 })).toMatchObject([
      { verdict: 'failed', detail: expect.stringMatching(/^killed: the whole run's 3 s were up/) },
      { verdict: 'failed', detail: expect.stringMatching(/^not started: .*--only=b/) },
    ]);
  });

  test('checks run side by side, but after what they need, and not beside one that runs alone', async () => {
    const flag = JSON.stringify(join(folder(), 'flag'));
    const results = await run(`
      { name: 'compiles', async run() { while (!fs.existsSync(${flag})); return pass(); } },
      { name: 'needs it', after: 'compiles', run: pass },
      { name: 'independent', async run() { fs.writeFileSync(${flag}, ''); return pass(); } },
      { name: 'alone', runsAlone: true, run: pass },
      { name: 'last', run: pass }`);
    const order = results.filter(({ verdict }) => verdict === 'passed').map(({ name }) => name);
    expect(order.filter((name) => name !== 'independent')).toEqual(['compiles', 'needs it', 'alone', 'last']);
    expect(order.indexOf('independent')).toBeLessThan(order.indexOf('alone'));
  });
});
