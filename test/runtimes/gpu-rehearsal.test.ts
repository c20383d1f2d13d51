/** Keeps the GPU's tests and benchmark working between visits to a GPU. It says nothing about one. */

import { expect, test } from 'vitest';
import { succeed } from '../support/process.js';

test("the networks match Python's torch on the CPU", async () => {
  expect(
    await succeed([process.execPath, '--test-reporter=tap', 'dist/test/gpu/gpu.check.js', '--rehearse']),
  ).toContain('# pass 4\n');
});

test('the benchmark runs, and finds the answers right', async () => {
  const printed = await succeed([
    process.execPath,
    'dist/benches/main.js',
    '--seconds=0.2',
    '--rounds=1',
    '--rehearse',
  ]);
  expect(printed).toMatch(/bert_base.*serial copy-forward-copy loop.*HTTP binary, \d HTTP threads.*Nereid, gRPC/s);
});
