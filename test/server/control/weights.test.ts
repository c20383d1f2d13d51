/** A loaded model is not affected by later writes to its files. */

import { readdirSync, truncateSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { onnx } from '../../support/onnx.js';
import { NEREID, startCommand } from '../../support/process.js';
import { everywhere, inferEverywhere, scalars } from '../../support/protocols.js';
import { diagnose, folder, model, parameter, serve } from '../../support/repository.js';

const COUNT = 65_536;
const weights = (value: number) => new Uint8Array(new Float32Array(COUNT).fill(value).buffer);

/** y = w[x] */
function lookup(config = '', operator = 'Gather') {
  const file = onnx({
    inputs: { x: ['INT64', [1]] },
    outputs: { y: ['FP32', [1]] },
    nodes: [['y', operator, ['w', 'x']]],
    external: { w: { location: 'data/weights.bin', length: String(4 * COUNT) } },
  });
  return { ...model('m', file, config), 'm/1/data/weights.bin': weights(1) };
}

const last = (served) => inferEverywhere(served, 'm', scalars('INT64', { x: COUNT - 1 }));

test.each(['none', 'process'])('with isolation %s, external weights change only at a reload', async (isolation) => {
  const [root, temporary] = [folder(lookup(parameter('nereid.isolation', isolation))), folder()];
  const command = [...NEREID, `--model-repository=${root}`, '--model-control-mode=explicit', '--load-model=m'];
  const served = await startCommand(command, { env: { TMPDIR: temporary } });
  const path = join(root, 'm/1/data/weights.bin');
  const copies = () => readdirSync(temporary, { recursive: true }).filter((it) => it.endsWith('weights.bin')).length;

  truncateSync(path);
  expect(await last(served)).toEqual(everywhere(1));
  writeFileSync(path, weights(2));
  expect(await last(served)).toEqual(everywhere(1));
  await served.call('/v2/repository/models/m/load', {});
  expect(await last(served)).toEqual(everywhere(2));
  // Only workers, which may restart, need theirs to keep its name.
  expect(copies()).toBe(isolation === 'process' ? 1 : 0);
  await served.call('/v2/repository/models/m/unload', {});
  await expect.poll(() => readdirSync(temporary)).toEqual([]);
});

test('nereid.map_weights uses the file itself', async () => {
  const served = await serve(lookup(parameter('nereid.map_weights', 'true')));
  writeFileSync(join(served.root, 'm/1/data/weights.bin'), weights(2), { flag: 'r+' });
  expect(await last(served)).toEqual(everywhere(2));
});

test("a load that fails names the model's own file, and not the copy", async () => {
  expect(await diagnose(lookup('', 'Unknown'))).toMatchObject([
    { code: 'load-failed', message: expect.stringContaining('from m/1/model.onnx') },
  ]);
});
