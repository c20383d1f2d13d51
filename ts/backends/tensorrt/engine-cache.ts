/**
 * Built engines, as `KEY-CHECKSUM.plan`. With the checksum in the name, one rename stores both, and each file is a plain
 * plan that other tools can read.
 */

import { createHash } from 'node:crypto';
import { createReadStream } from 'node:fs';
import { rename, rm } from 'node:fs/promises';
import { join } from 'node:path';
import { cachePath, cachePlace } from '../../base/cache-folder.js';
import { list } from '../../base/files.js';
import { withScratch } from '../../repository/scratch.js';

export async function hashFile(path: string): Promise<string> {
  const hash = createHash('sha256');
  for await (const chunk of createReadStream(path, { highWaterMark: 1 << 20 })) hash.update(chunk);
  return hash.digest('hex').slice(0, 32);
}

/** The cache key of an engine. `facts` are everything that the engine depends on. */
export function cacheKey(facts: object): string {
  return createHash('sha256').update(JSON.stringify(facts)).digest('hex').slice(0, 32);
}

async function entries(key: string): Promise<string[]> {
  const folder = cachePath('engines');
  const names = (await list(folder)).filter((name) => name.startsWith(`${key}-`) && name.endsWith('.plan'));
  return names.map((name) => join(folder, name));
}

/** The path of a cached engine whose checksum matches, if there is one. */
export async function findEngine(key: string, onDamage: (path: string) => void): Promise<string | undefined> {
  for (const path of await entries(key)) {
    if (path.endsWith(`-${await hashFile(path).catch(() => '')}.plan`)) return path;
    onDamage(path);
  }
  return undefined;
}

/** Caches the plan that `write` writes and syncs. Earlier entries for the key are removed only once it is in place. */
export function storeEngine(key: string, write: (path: string) => Promise<void>): Promise<string> {
  return withScratch(cachePlace(cachePath('engines')), async (scratch) => {
    const earlier = await entries(key);
    const partial = join(scratch.path, 'engine');
    await write(partial);
    const path = cachePath('engines', `${key}-${await hashFile(partial)}.plan`);
    await rename(partial, path);
    for (const old of earlier.filter((other) => other !== path)) await rm(old).catch(() => {});
    return path;
  });
}
