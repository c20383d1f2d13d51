/** Keeps large downloads in the cache until their pull succeeds, so that the next run resumes one that did not. */

import { createReadStream, createWriteStream } from 'node:fs';
import { copyFile, link, mkdir, rm, stat } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { pipeline } from 'node:stream/promises';
import { cachePath, cachePlace } from '../../base/cache-folder.js';
import { reasonOf } from '../../base/errors.js';
import { explainFullDisk } from '../../base/full-disk.js';
import { FolderLock, markUsed, sweep } from '../../repository/storage/folder-lock.js';
import { download, type HubFileInfo } from './download.js';
import type { HubClient } from './hub.js';
import type { DownloadProgressCallback } from './source.js';

/** A smaller file is not worth resuming. */
const MIN_CACHED_BYTES = 1e6;
const KEPT_MS = 7 * 24 * 60 * 60 * 1000;

/** The downloads of one pull. Each large file has a folder in the cache, which is named for its hash. */
export class DownloadCache {
  readonly #progress: DownloadProgressCallback;
  readonly #locks = new Map<string, FolderLock>();

  constructor(progress: DownloadProgressCallback) {
    this.#progress = progress;
  }

  async save(hub: HubClient, file: HubFileInfo, target: string): Promise<void> {
    await mkdir(dirname(target), { recursive: true });
    const folder = await this.#lockFolder(file);
    if (!folder) return this.#append(hub, file, target, 0);
    const cached = join(folder, 'data');
    await this.#complete(hub, file, cached).catch((error) => {
      const { parent, elsewhere } = cachePlace(dirname(folder));
      throw explainFullDisk(error, parent, elsewhere);
    });
    await link(cached, target).catch(() => copyFile(cached, target));
  }

  /** Removes this pull's downloads if it has succeeded, and any that earlier pulls left long ago. */
  async close(hasSucceeded: boolean): Promise<void> {
    for (const lock of this.#locks.values()) {
      if (hasSucceeded) await lock.remove();
      else lock.release();
    }
    await sweep(cachePath('downloads'), (_, idleMs) => idleMs > KEPT_MS);
  }

  /** Undefined if the file is not cached: it is small or has no hash, another pull has it, or the cache is read-only. */
  async #lockFolder({ size = 0, digest }: HubFileInfo): Promise<string | undefined> {
    if (!digest || size < MIN_CACHED_BYTES) return undefined;
    const folder = cachePath('downloads', digest.hex);
    const lock = this.#locks.get(folder) ?? (await FolderLock.tryTake(folder).catch(() => undefined));
    if (!lock) return undefined;
    this.#locks.set(folder, lock);
    await markUsed(folder);
    return folder;
  }

  async #complete(hub: HubClient, file: HubFileInfo, path: string): Promise<void> {
    await mkdir(dirname(path), { recursive: true });
    const kept = (await stat(path).catch(() => undefined))?.size ?? 0;
    try {
      await this.#append(hub, file, path, kept);
    } catch (error) {
      if (reasonOf(error) !== 'damaged-download') throw error;
      await rm(path, { force: true });
      // The damage may be in the bytes that were kept, as after a power cut.
      if (kept === 0) throw error;
      await this.#complete(hub, file, path);
    }
  }

  /** Adds the rest of the file to the `kept` bytes that `path` has. */
  async #append(hub: HubClient, file: HubFileInfo, path: string, kept: number): Promise<void> {
    const progress = this.#progress;
    let received = kept;
    const counting = async function* (chunks: AsyncIterable<Uint8Array>) {
      for await (const chunk of chunks) {
        progress(file, received, false);
        received += chunk.length;
        yield chunk;
      }
    };
    const chunks = download(hub, file, kept > 0 ? createReadStream(path) : undefined);
    // Flushed, so that a power cut cannot leave a published model with part of its file.
    await pipeline(counting(chunks), createWriteStream(path, { flags: kept > 0 ? 'a' : 'w', flush: true }));
    progress(file, received, true);
  }
}
