/**
 * Hidden folders for work in progress. What is finished there is renamed into place, so nothing is ever seen
 * half-written. A lock tells a folder that is in use from one that a killed process left, which the next one removes.
 */

import { createHash } from 'node:crypto';
import { existsSync, renameSync, rmSync } from 'node:fs';
import { lstat, mkdir, mkdtemp, rm, stat } from 'node:fs/promises';
import { hostname, tmpdir } from 'node:os';
import { dirname, join, resolve } from 'node:path';
import { messageOf, NereidError } from '../base/errors.js';
import type { ScratchParentFolder } from '../base/files.js';
import { list } from '../base/files.js';
import { explainFullDisk, lackOfRoom } from '../base/full-disk.js';
import type { FileLock } from '../native/addon.js';
import { tryLock } from '../native/storage.js';

const PREFIX = '.nereid-scratch-';
/**
 * The prefix of this host's scratch folders. They are told apart because another host's lock may not show on a shared
 * volume.
 */
const OWN_PREFIX = `${PREFIX}${createHash('sha256').update(hostname()).digest('hex').slice(0, 8)}-`;
const LOCK = '.lock';
const STICKY = 0o1000;

/** The age at which a scratch folder counts as abandoned, if it has no lock or belongs to another host. */
const ABANDONED_AFTER_MS = 24 * 60 * 60 * 1000;

/** The system's temporary folder, as the parent for scratch folders. */
export function temporaryPlace(): ScratchParentFolder {
  return { parent: tmpdir(), elsewhere: 'set TMPDIR to another folder' };
}

/** The scratch folders that this thread is using, by path, with their locks. */
const inUse = new Map<string, FileLock | undefined>();

/** A temporary folder, which is locked while it is in use. */
export class ScratchFolder {
  readonly path: string;
  readonly #place: ScratchParentFolder;

  private constructor(path: string, place: ScratchParentFolder) {
    this.path = path;
    this.#place = place;
  }

  /** Makes a scratch folder, which lasts until `remove` is called or the process ends. */
  static async create(place: ScratchParentFolder): Promise<ScratchFolder> {
    const path = await makeFolder(resolve(place.parent)).catch((error) => {
      if (lackOfRoom(error)) throw explainFullDisk(error, place.parent, place.elsewhere);
      const problem = `cannot write to ${place.parent}: ${messageOf(error)}`;
      throw new NereidError('UNAVAILABLE', `${problem}; make it writable, or ${place.elsewhere}`, { cause: error });
    });
    const lock = lockFolder(path);
    // Another process locked the new folder first, and is removing it as abandoned.
    if (lock === 'held') return ScratchFolder.create(place);
    // The cleanup must run before the addon's own exit listener, which may end the process.
    if (inUse.size === 0) process.prependListener('exit', removeAllNow);
    inUse.set(path, lock);
    return new ScratchFolder(path, place);
  }

  /**
   * Renames the folder `finished` to `target`. An old `target` is moved here first, so a kill cannot leave it half
   * deleted.
   */
  replace(target: string, finished: string): void {
    if (existsSync(target)) renameSync(target, join(this.path, 'replaced'));
    renameSync(finished, target);
  }

  /**
   * Adds the cause and the fix to an error from writing here, if the disk is full. Other errors are returned unchanged.
   */
  explain(error: unknown): unknown {
    return explainFullDisk(error, this.#place.parent, this.#place.elsewhere);
  }

  /** Removes the folder. It never fails: whatever remains is cleaned up when a later scratch folder is made. */
  async remove(): Promise<void> {
    await removeFolder(this.path, inUse.get(this.path));
    inUse.delete(this.path);
    if (inUse.size === 0) process.off('exit', removeAllNow);
  }
}

export async function withScratch<T>(
  place: ScratchParentFolder,
  use: (scratch: ScratchFolder) => Promise<T>,
): Promise<T> {
  const scratch = await ScratchFolder.create(place);
  try {
    return await use(scratch);
  } catch (error) {
    throw scratch.explain(error);
  } finally {
    await scratch.remove();
  }
}

async function makeFolder(parent: string): Promise<string> {
  await mkdir(parent, { recursive: true });
  // Abandoned folders are removed first, since they may be what fills the disk.
  for (const name of await list(parent).catch(() => []))
    if (name.startsWith(PREFIX)) await removeIfAbandoned(join(parent, name), name.startsWith(OWN_PREFIX));
  return mkdtemp(join(parent, OWN_PREFIX));
}

async function removeIfAbandoned(folder: string, isOfThisHost: boolean): Promise<void> {
  const stats = await lstat(folder).catch(() => undefined);
  if (!stats?.isDirectory() || inUse.has(folder)) return;
  // Where every user may write, as in /tmp, its owner could swap a folder's contents for links while they are being removed.
  if (stats.uid !== process.getuid?.() && (await stat(dirname(folder))).mode & STICKY) return;
  // A folder that has only just been made has no lock yet.
  const lock = existsSync(join(folder, LOCK)) ? lockFolder(folder) : undefined;
  if (lock === 'held') return;
  if ((lock && isOfThisHost) || Date.now() - stats.mtimeMs > ABANDONED_AFTER_MS) await removeFolder(folder, lock);
  else lock?.release();
}

/** Locks a folder. Returns `held` if someone else has the lock, and undefined if the file system has no locks. */
function lockFolder(folder: string): FileLock | 'held' | undefined {
  try {
    return tryLock(join(folder, LOCK)) ?? 'held';
  } catch {
    return undefined;
  }
}

async function removeFolder(folder: string, lock: FileLock | undefined): Promise<void> {
  // The lock is released first, since NFS cannot remove a folder that has an open file.
  lock?.release();
  await rm(folder, { recursive: true, force: true, maxRetries: 3 }).catch(() => {});
}

function removeAllNow(): void {
  for (const folder of inUse.keys()) {
    try {
      rmSync(folder, { recursive: true, force: true });
    } catch {
      // A later process removes it as abandoned.
    }
  }
}
