/** Real object stores on loopback. */

import { randomUUID } from 'node:crypto';
import { readdirSync, readFileSync, statSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, beforeAll, onTestFinished, vi } from 'vitest';
import { type Files, folder } from '../repository.js';
import { ACCOUNT, startAzure } from './azure.js';
import { startGoogle } from './google.js';
import { startProxy } from './proxy.js';
import { startS3 } from './s3.js';
import type { Store, Variables } from './store.js';

const STARTERS = { s3: startS3, gs: startGoogle, as: startAzure };
const UPLOADS_AT_ONCE = 8;

/** Sets variables for the rest of the test, in this process and in those that it starts. */
export function setVariables(variables: Variables): void {
  for (const [name, value] of Object.entries(variables)) vi.stubEnv(name, value);
  onTestFinished(() => void vi.unstubAllEnvs());
}

/** Writes a file, and names it in a variable for the rest of the test. */
export function setFile(variable: string, content: unknown): string {
  const file = join(folder({ file: typeof content === 'string' ? content : JSON.stringify(content) }), 'file');
  setVariables({ [variable]: file });
  return file;
}

/** The same variables, each set to undefined. */
export function without(variables: Variables): Variables {
  return Object.fromEntries(Object.keys(variables).map((name) => [name, undefined]));
}

/** Hides the machine's own credentials, turns metadata look-ups off, and sends every store's requests to a port. */
function confineTo(port: number): void {
  const foreign = /^(AWS|AZURE|GOOGLE|GCE|CLOUD|TRITON|IDENTITY)_|_PROXY$/i;
  const endpoint = `http://127.0.0.1:${port}`;
  const empty = folder();
  setVariables({
    ...without(Object.fromEntries(Object.entries(process.env).filter(([name]) => foreign.test(name)))),
    AWS_EC2_METADATA_DISABLED: 'true',
    AWS_EC2_METADATA_SERVICE_ENDPOINT: endpoint,
    NO_GCE_CHECK: 'true',
    AWS_ENDPOINT_URL: endpoint,
    STORAGE_EMULATOR_HOST: endpoint,
    AZURE_STORAGE_ENDPOINT: `${endpoint}/${ACCOUNT}`,
    AWS_CONFIG_FILE: join(empty, 'config'),
    AWS_SHARED_CREDENTIALS_FILE: join(empty, 'credentials'),
    CLOUDSDK_CONFIG: empty,
  });
}

/** A folder's files, by their paths within it. */
export function readFolder(root: string): Record<string, Buffer> {
  const paths = readdirSync(root, { recursive: true, encoding: 'utf8' }).filter((path) =>
    statSync(join(root, path)).isFile(),
  );
  return Object.fromEntries(paths.sort().map((path) => [path, readFileSync(join(root, path))]));
}

/**
 * Runs a store for the tests of a file. The function that it gives makes a bucket of `files`, or of a local folder,
 * under `models/`, and sets the variables with which Nereid reads its `url` into a new cache.
 */
export function useStore(scheme: keyof typeof STARTERS) {
  let store: Store;
  beforeAll(async () => {
    store = await STARTERS[scheme]();
  });
  afterAll(() => store?.stop());

  return async (files: Files | string, { isPublic = false } = {}) => {
    const name = `b-${randomUUID()}`;
    const cache = folder();
    const proxy = await startProxy(store.port);
    confineTo(proxy.port);
    setVariables({ ...store.credentials, NEREID_CACHE_DIR: cache });
    const upload = async (more: Files) => {
      const queue = Object.entries(more).values();
      const work = async () => {
        for (const [path, content] of queue) await store.put(name, `models/${path}`, Buffer.from(content));
      };
      await Promise.all(Array.from({ length: UPLOADS_AT_ONCE }, work));
    };
    await store.create(name, isPublic);
    await upload(typeof files === 'string' ? readFolder(files) : files);
    const remove = (path: string) => store.remove(name, `models/${path}`);
    return { url: `${store.url(name)}/models`, name, store, cache, proxy, upload, remove };
  };
}
