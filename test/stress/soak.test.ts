import { expect, test } from 'vitest';
import { succeed } from '../support/process.js';

test.runIf(process.platform === 'linux')('a short soak passes', { timeout: 300_000 }, async () => {
  expect(await succeed([process.execPath, 'dist/benches/soak/main.js', '--seconds=5'])).toContain('The soak passed');
});
