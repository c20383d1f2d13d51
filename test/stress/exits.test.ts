import { expect, test } from 'vitest';
import { ENDINGS } from '../../benches/exits/endings.js';
import { succeed } from '../support/process.js';

test.runIf(process.platform === 'linux')(
  'each way to end is clean with work in flight',
  { timeout: 600_000 },
  async () => {
    const printed = await succeed([process.execPath, 'dist/benches/exits/main.js', `--count=${ENDINGS.length}`]);
    expect(printed).toContain(`All ${ENDINGS.length} exits were clean`);
  },
);
