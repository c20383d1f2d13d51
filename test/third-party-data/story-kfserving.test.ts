/** Story 2: an old manifest, release 19.05's GraphDefs in a bucket, and the old client. */

import { join } from 'node:path';
import { expect, test } from 'vitest';
import { OLD_MANIFEST, objectsIn } from '../support/deploy.js';
import { frameworkPaths } from '../support/frameworks.js';
import { OLD_PROTOCOLS, oldClient, SUMS_AND_DIFFERENCES } from '../support/old-client.js';
import { NEREID, ROOT, startCommand, succeed } from '../support/process.js';
import { folder } from '../support/repository.js';
import { useStore } from '../support/stores/index.js';

const bucket = useStore('gs');

test('the old client gets its 16 sums and differences from a GraphDef in a bucket', async () => {
  const { url } = await bucket(join(ROOT, '../shared/data/triton/model_repository-19.05'));
  const cwd = folder({ 'old.yaml': OLD_MANIFEST.replace(/gs:\/\/[^\s"']+/, url) });
  const [service] = objectsIn(await succeed([...NEREID, 'kserve', 'old.yaml'], { cwd }));
  const flags = [
    `--model-store=${service.spec.predictor.model.storageUri}`,
    `--runtime-path=tensorflow=${frameworkPaths().tensorflow}`,
  ];
  const server = await startCommand([...NEREID, 'trtserver', ...flags]);
  for (const protocol of OLD_PROTOCOLS)
    for (const model of ['simple_string', 'simple'])
      expect(await oldClient(server, protocol, model)).toBe(SUMS_AND_DIFFERENCES);

  const { models } = JSON.parse(await succeed([...NEREID, 'doctor', '--json', ...flags]));
  expect(models).toMatchObject([
    { name: 'simple', loads: true },
    { name: 'simple_string', loads: true },
  ]);
}, 600_000);
