/** `npm run check:gpu`: each of its checks passes on the simulated GPU, or else is rehearsed on the CPU. */

import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { CHECKS } from '../../dist/test/gpu/checks/index.js';
import { launch } from '../support/process.js';
import { folder } from '../support/repository.js';
import { watchGpu } from '../support/simulated-gpu.js';
import { ON_SIMULATED_GPU } from './vendors.js';

async function expectToPass(checks: { name: string }[], flag: string, env = {}) {
  const file = join(folder(), 'report.json');
  // The limits are for a host with many more cores.
  const flags = [flag, `--json=${file}`, '--slowdown=10', '--seconds=1700'];
  const { code, output } = await launch([process.execPath, 'dist/test/gpu/main.js', ...flags], { env }).ended;
  const report = JSON.parse(readFileSync(file, 'utf8'));
  expect(report.checks.filter(({ verdict }) => verdict !== 'passed')).toEqual([]);
  expect(report.checks.map(({ name }) => name).sort()).toEqual(checks.map(({ name }) => name).sort());
  expect([code, report.verdict], output).toEqual([0, 'passed']);
}

const TIMEOUT_MS = 30 * 60_000;

test('the checks that need no kernel pass on the simulated GPU', { timeout: TIMEOUT_MS }, () =>
  expectToPass(
    CHECKS.filter(({ computes }) => !computes),
    '--copies-only',
    { ...ON_SIMULATED_GPU, ...watchGpu().env },
  ),
);

test('the others pass their rehearsal', { timeout: TIMEOUT_MS }, () =>
  expectToPass(
    CHECKS.filter(({ computes }) => computes),
    '--rehearse',
  ),
);
