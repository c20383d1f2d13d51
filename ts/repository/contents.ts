/** What a model's folder holds, to tell when it has changed and how large it is. */

import { createHash } from 'node:crypto';
import type { BigIntStats } from 'node:fs';
import { stat } from 'node:fs/promises';
import { join } from 'node:path';
import { list } from '../base/files.js';
import type { ModelFolder } from './folder.js';
import { isClutter } from './layout.js';

/** Hidden files count, since a copy in progress often writes to one. Whatever cannot be read has no `stats`. */
async function walk(folder: string, above: bigint[] = []): Promise<{ path: string; stats?: BigIntStats }[]> {
  const visit = async (name: string) => {
    const path = join(folder, name);
    const stats = await stat(path, { bigint: true }).catch(() => undefined);
    if (!stats?.isDirectory()) return [{ path, stats }];
    const isLoop = above.includes(stats.ino);
    return isClutter(name) || isLoop ? [] : [{ path }, ...(await walk(path, [...above, stats.ino]))];
  };
  return (await Promise.all((await list(folder).catch(() => [])).map(visit))).flat();
}

/** With each file's change time, so that a copy which keeps modification times still counts. */
export async function fingerprint({ path: folder, remote, namesakes }: ModelFolder): Promise<string> {
  // No load reads the files of a name that several repositories have, so only where they are matters.
  if (namesakes.length > 0) return [folder, ...namesakes].join('\0');
  if (remote) return remote.fingerprint();
  const hash = createHash('sha256').update(folder);
  for (const { path, stats } of await walk(folder))
    hash.update(`\0${[path, stats?.ino, stats?.size, stats?.mtimeNs, stats?.ctimeNs]}`);
  return hash.digest('hex');
}

export async function byteSize(folder: string): Promise<number> {
  return (await walk(folder)).reduce((sum, { stats }) => sum + Number(stats?.size ?? 0), 0);
}
