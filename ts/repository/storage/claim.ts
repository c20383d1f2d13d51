/** A folder that one holder has at a time, among all the processes that share a cache. */

import { mkdir, rm, stat, utimes } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { list } from '../../base/files.js';
import type { FileLock } from '../../native/addon.js';
import { tryLock } from '../../native/storage.js';

/** The lock lies beside its folder, so that it is there before the folder is made and until that is gone. */
const SUFFIX = '.lock';

export class Claim {
  readonly folder: string;
  readonly #lock: FileLock;

  private constructor(folder: string, lock: FileLock) {
    this.folder = folder;
    this.#lock = lock;
  }

  /** Undefined if another holds it. The folder may not exist yet. */
  static async tryTake(folder: string): Promise<Claim | undefined> {
    await mkdir(dirname(folder), { recursive: true });
    const lock = tryLock(folder + SUFFIX);
    return lock ? new Claim(folder, lock) : undefined;
  }

  release(): void {
    this.#lock.release();
  }

  /** What cannot be removed is left to a later sweep. */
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

/** Removes those folders in `parent` that nobody holds and that `isStale` picks. */
export async function sweep(parent: string, isStale: (name: string, idleMs: number) => boolean): Promise<void> {
  for (const file of (await list(parent).catch(() => [])).filter((name) => name.endsWith(SUFFIX))) {
    const [name, stats] = [file.slice(0, -SUFFIX.length), await stat(join(parent, file)).catch(() => undefined)];
    if (!stats || !isStale(name, Date.now() - stats.mtimeMs)) continue;
    const claim = await Claim.tryTake(join(parent, name)).catch(() => undefined);
    await claim?.remove();
  }
}
