/** Lets a command read the cache and leave it as it was. */

import { mkdir, symlink } from 'node:fs/promises';
import { join, resolve } from 'node:path';
import { cachePath } from '../../base/cache-folder.js';
import { list } from '../../base/files.js';
import { ScratchFolder, temporaryPlace } from '../../repository/scratch.js';

/** The kinds of cache entry that never change once written, and so are safe to link to. */
const KINDS = ['runtimes', 'headers', 'bridges', 'engines', 'environments'] as const;

/**
 * For the rest of the process, the cache is a temporary folder of links to the entries of the real one.
 * Returns a function that replaces the temporary paths in a text with the real ones.
 */
export async function useScratchCache(): Promise<(text: string) => string> {
  const real = KINDS.map((kind) => resolve(cachePath(kind)));
  process.env.NEREID_CACHE_DIR = (await ScratchFolder.create(temporaryPlace())).path;
  for (const [index, kind] of KINDS.entries()) {
    const folder = real[index] ?? '';
    await mkdir(cachePath(kind), { recursive: true });
    for (const name of await list(folder).catch(() => [])) await symlink(join(folder, name), cachePath(kind, name));
  }
  return (text) => KINDS.reduce((whole, kind, index) => whole.replaceAll(cachePath(kind), real[index] ?? ''), text);
}
