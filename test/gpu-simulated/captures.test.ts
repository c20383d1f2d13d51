/** Loads and unloads while another model's graph is being captured. */

import { join } from 'node:path';
import { setTimeout } from 'node:timers/promises';
import { expect, test } from 'vitest';
import { recur, writeCopier } from '../../dist/test/gpu/copiers.js';
import { folder } from '../support/repository.js';
import { startOnGpu } from './vendors.js';

/** Long enough for a load or an unload that does not wait for the capture to reach the GPU. */
const CHANCE_MS = 3000;

test.each(['onnxruntime', 'pytorch'])('a load and an unload on %s wait for a capture', async (runtime) => {
  const repository = folder();
  await writeCopier(join(repository, 'capturing'), 'pytorch');
  await writeCopier(join(repository, 'other'), runtime, { weightBytes: 2 ** 25 });
  const { client, gpu, held } = await startOnGpu(repository);
  // Once first, so that the runtime has started.
  for (const name of ['other', 'capturing']) await client.load(name);
  await client.unload('other');

  const duringCapture = async (rows: number, change: () => Promise<unknown>) => {
    gpu.set('hold_captures', 1);
    const answers = recur(client, 'capturing', rows);
    await expect.poll(() => gpu.read().open_captures, { timeout: 60_000 }).toBe(1);
    const changed = change();
    await Promise.race([changed, setTimeout(CHANCE_MS)]).finally(() => gpu.set('hold_captures', 0));
    await Promise.all([changed, answers]);
  };
  await duringCapture(1, () => client.load('other'));
  await recur(client, 'other', 1, 1);
  const loaded = held().device_bytes;
  await duringCapture(2, () => client.unload('other'));
  expect(held().device_bytes).toBeLessThan(loaded - 2 ** 24);
  expect(gpu.read()).toMatchObject({ invalidated_captures: 0, graphs: 2 });
});
