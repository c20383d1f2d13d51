/** The fingerprint and the size of a model's folder. */

import type { BigIntStats } from 'node:fs';
import { stat } from 'node:fs/promises';
import { join, relative } from 'node:path';
import { list } from '../base/files.js';
import { fingerprintOfFiles } from './fingerprints.js';
import type { ModelFolder } from './folder.js';
import { isClutter } from './layout.js';

interface FolderEntry {
  path: string;
  stats?: BigIntStats | undefined;
}

/**
 * Lists a folder recursively, with hidden files, since a copy in progress often writes to one. Readable files get
 * `stats`.
 */
async function walk(folder: string, ancestors: bigint[] = []): Promise<FolderEntry[]> {
  const visit = async (name: string) => {
    const path = join(folder, name);
    const stats = await stat(path, { bigint: true }).catch(() => undefined);
    if (!stats?.isDirectory()) return [{ path, stats }];
    const isLoop = ancestors.includes(stats.ino);
    return isClutter(name) || isLoop ? [] : [{ path }, ...(await walk(path, [...ancestors, stats.ino]))];
  };
  return (await Promise.all((await list(folder).catch(() => [])).map(visit))).flat();
}

/**
 * A string that changes whenever a model's files do. It covers change times, since a copy may keep modification times.
 */
export async function fingerprint({ path: folder, remote, namesakes }: ModelFolder): Promise<string> {
  // A model that is in several repositories fails to load whatever its files hold, so only the paths matter.
  if (namesakes.length > 0) return [folder, ...namesakes].join('\0');
  if (remote) return remote.fingerprint();
  const describe = ({ path, stats }: FolderEntry) => ({
    path: relative(folder, path),
    state: String([stats?.ino, stats?.size, stats?.mtimeNs, stats?.ctimeNs]),
  });
  return fingerprintOfFiles(folder, (await walk(folder)).map(describe));
}

export async function byteSize(folder: string): Promise<number> {
  return (await walk(folder)).reduce((sum, { stats }) => sum + Number(stats?.size ?? 0), 0);
}
