/**
 * Built engines, as `KEY-CHECKSUM.plan`. With the checksum in the name, one rename stores both, and each file is a plain
 * plan that other tools can read.
 */

import { createHash, randomUUID } from 'node:crypto';
import { createReadStream } from 'node:fs';
import { access, constants, mkdir, rename, rm, stat } from 'node:fs/promises';
import { join } from 'node:path';
import { list } from '../files.js';
import { cachePath } from '../runtimes/cache.js';

const DAY_MS = 86_400_000;

export async function hashFile(path: string): Promise<string> {
  const hash = createHash('sha256');
  for await (const chunk of createReadStream(path, { highWaterMark: 1 << 20 })) hash.update(chunk);
  return hash.digest('hex').slice(0, 32);
}

/** `facts` are all that the engine depends on. */
export function cacheKey(facts: object): string {
  return createHash('sha256').update(JSON.stringify(facts)).digest('hex').slice(0, 32);
}

async function entries(key: string): Promise<string[]> {
  const folder = cachePath('engines');
  return (await list(folder)).filter((name) => name.startsWith(`${key}-`)).map((name) => join(folder, name));
}

/** The engine's path, if it is there and whole. */
export async function findEngine(key: string, onDamage: (path: string) => void): Promise<string | undefined> {
  for (const path of (await entries(key)).filter((name) => name.endsWith('.plan'))) {
    if (path.endsWith(`-${await hashFile(path).catch(() => '')}.plan`)) return path;
    onDamage(path);
  }
  return undefined;
}

/** `write` writes and syncs a plan. What the key had before goes only once that is in place. */
export async function storeEngine(key: string, write: (path: string) => Promise<void>): Promise<string> {
  const folder = cachePath('engines');
  await mkdir(folder, { recursive: true })
    .then(() => access(folder, constants.W_OK))
    .catch((error: Error) => {
      throw new Error(`the engine cannot be cached (${error.message}); set NEREID_CACHE_DIR to a writable folder`);
    });
  const earlier = await entries(key);
  const partial = join(folder, `${key}-${randomUUID()}.partial`);
  try {
    await write(partial);
    const path = join(folder, `${key}-${await hashFile(partial)}.plan`);
    await rename(partial, path);
    for (const old of earlier.filter((other) => other !== path)) await removeIfDead(old).catch(() => {});
    return path;
  } finally {
    await rm(partial, { force: true });
  }
}

/** A recent partial file may be another server's, building the same engine. */
async function removeIfDead(path: string): Promise<void> {
  if (path.endsWith('.plan') || Date.now() - (await stat(path)).mtimeMs > DAY_MS) await rm(path);
}
