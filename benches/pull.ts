/** Runs `nereid pull` on a folder that a hub on loopback serves, so that a model is downloaded or exported only once. */

import { execFile } from 'node:child_process';
import { once } from 'node:events';
import { createReadStream } from 'node:fs';
import { createServer } from 'node:http';
import type { AddressInfo } from 'node:net';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { NEREID_MAIN } from './command.js';
import { filesIn } from './python-cache.js';

/** Adds the model in `folder`, which is laid out as on Hugging Face, to `repository` as `name`. */
export async function pull(folder: string, repository: string, name: string): Promise<void> {
  const files = await filesIn(folder);
  const hub = createServer(({ url = '' }, response) => {
    const file = files.find((path) => url === `/local/${name}/resolve/0/${path}`);
    if (file) createReadStream(join(folder, file)).pipe(response);
    else if (url.includes('/tree/')) response.end(JSON.stringify(files.map((path) => ({ type: 'file', path }))));
    else response.end(JSON.stringify({ sha: '0' }));
  });
  await once(hub.listen(0, '127.0.0.1'), 'listening');
  const endpoint = `http://127.0.0.1:${(hub.address() as AddressInfo).port}`;
  const env = { ...process.env, HF_ENDPOINT: endpoint, HF_TOKEN: '', no_proxy: '127.0.0.1' };
  const args = [NEREID_MAIN, 'pull', `local/${name}`, `--model-repository=${repository}`];
  await promisify(execFile)(process.execPath, args, { env }).finally(() => hub.close());
}
