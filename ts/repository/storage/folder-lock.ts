/** Locks the cache's folders, which several processes may share. */

import { mkdir, rm, stat, utimes } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { list } from '../../base/files.js';
import type { FileLock } from '../../native/addon.js';
import { tryLock } from '../../native/storage.js';

/** The suffix of a lock file. It lies beside its folder, so that it can exist before the folder and outlast it. */
const SUFFIX = '.lock';

/** An exclusive lock on a folder of the cache. */
export class FolderLock {
  readonly folder: string;
  readonly #lock: FileLock;

  private constructor(folder: string, lock: FileLock) {
    this.folder = folder;
    this.#lock = lock;
  }

  /** Locks a folder, which need not exist yet. Returns undefined if someone else holds the lock. */
  static async tryTake(folder: string): Promise<FolderLock | undefined> {
    await mkdir(dirname(folder), { recursive: true });
    const lock = tryLock(folder + SUFFIX);
    return lock ? new FolderLock(folder, lock) : undefined;
  }

  release(): void {
    this.#lock.release();
  }

  /** Removes the folder and releases the lock. It never fails: whatever remains is left to a later `sweep`. */
  async remove(): Promise<void> {
    await rm(this.folder, { recursive: true, force: true })
      .then(() => rm(this.folder + SUFFIX))
      .catch(() => {});
    this.release();
  }
}

export async function markUsed(folder: string): Promise<void> {
  await utimes(folder + SUFFIX, new Date(), new Date()).catch(() => {});
}

/** Removes the folders in `parent` that are not locked and for which `isStale` is true. */
export async function sweep(parent: string, isStale: (name: string, idleMs: number) => boolean): Promise<void> {
  for (const file of (await list(parent).catch(() => [])).filter((name) => name.endsWith(SUFFIX))) {
    const name = file.slice(0, -SUFFIX.length);
    const stats = await stat(join(parent, file)).catch(() => undefined);
    if (!stats || !isStale(name, Date.now() - stats.mtimeMs)) continue;
    const lock = await FolderLock.tryTake(join(parent, name)).catch(() => undefined);
    await lock?.remove();
  }
}
