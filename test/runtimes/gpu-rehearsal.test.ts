/** Keeps the GPU's tests and benchmark working between visits to a GPU. It says nothing about one. */

import { expect, test } from 'vitest';
import { succeed } from '../support/process.js';

test("the networks match Python's torch on the CPU", async () => {
  expect(
    await succeed([process.execPath, '--test-reporter=tap', 'dist/test/gpu/gpu.check.js', '--rehearse']),
  ).toContain('# pass 4\n');
});

test.each([
  [['--rehearse'], /bert_base.*serial copy-forward-copy loop.*Nereid, HTTP binary/s],
  [[], /MiniLM.*node:http.*bare runtime.*Nereid, library/s],
])('the benchmark runs with %j, and finds the answers right', async (flags, table) => {
  expect(await succeed([process.execPath, 'dist/benches/main.js', '--seconds=1', '--rounds=1', ...flags])).toMatch(
    table,
  );
});
