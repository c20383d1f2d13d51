/** A model's folder in a bucket, and the local copies that it is loaded from. */

import { mkdir } from 'node:fs/promises';
import { basename, join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import type { Diagnostic } from '../../base/diagnostic.js';
import { closed, messageOf, NereidError } from '../../base/errors.js';
import type { Logger } from '../../base/logger.js';
import { showSize } from '../../base/size.js';
import type { ObjectToDownload, StoreObjectInfo } from '../../native/addon.js';
import { fingerprintOfFiles } from '../fingerprints.js';
import type { BucketClient } from './bucket.js';
import { cachedFileOf, isIntact, linkOrCopy, prune, type RepositoryCache } from './cache.js';
import { badKeyError, cacheError, ObjectChangedError } from './explain.js';
import { FolderLock, markUsed } from './folder-lock.js';

const PROGRESS_MS = 2000;
const LOCK_RETRY_MS = 100;
/** How many times a download starts over from a new listing, if the model keeps changing meanwhile. */
const MAX_LISTINGS = 3;
const MAX_NAME_BYTES = 255;

/** The connection, cache and other state that all the model folders of one remote repository share. */
export interface RemoteRepositoryContext {
  /** The bucket's URL. */
  root: string;
  bucket: BucketClient;
  cache: RepositoryCache;
  logger: Logger;
  signal: AbortSignal;
  /** The server's local copies that have not been released yet. */
  copies: Set<LocalModelCopy>;
}

/** A private local copy of a model's folder, downloaded or uploaded. Nothing changes it until it is released. */
export interface LocalModelCopy {
  path: string;
  /** The fingerprint of the bucket listing that the copy was made from. Unset for uploaded files. */
  fingerprint: string | undefined;
  /** Rewrites diagnostics to name the copy's origin, such as its URL, instead of its local path. */
  relabel(diagnostics: readonly Diagnostic[]): void;
  release(): Promise<void>;
}

/** A temporary local folder, and the way to delete it. */
export interface TemporaryFolder {
  path: string;
  remove(): Promise<unknown>;
}

/**
 * Wraps local files as a `LocalModelCopy`, which stays in `copies` until it is released. `origin` replaces its path in
 * diagnostics.
 */
export function trackCopy(
  { path, remove }: TemporaryFolder,
  origin: string,
  copies: Set<LocalModelCopy>,
  fingerprint?: string,
): LocalModelCopy {
  const copy: LocalModelCopy = {
    path,
    fingerprint,
    relabel: (diagnostics) => {
      for (const diagnostic of diagnostics)
        for (const field of ['message', 'fix', 'file'] as const) {
          const text = diagnostic[field];
          if (text) diagnostic[field] = text.split(path).join(origin);
        }
    },
    release: async () => {
      if (copies.delete(copy)) await remove();
    },
  };
  copies.add(copy);
  return copy;
}

type DownloadScope = 'whole' | 'configs';

export class RemoteModelFolder {
  readonly url: string;
  readonly #prefix: string;
  readonly #source: RemoteRepositoryContext;

  constructor(prefix: string, source: RemoteRepositoryContext) {
    this.url = `${source.root}/${prefix}`.slice(0, -1);
    this.#prefix = prefix;
    this.#source = source;
  }

  async fingerprint(): Promise<string> {
    return this.#fingerprintOf(await this.#list());
  }

  #fingerprintOf(listed: readonly StoreObjectInfo[]): string {
    const files = listed.map((object) => ({
      path: object.key.slice(this.#prefix.length),
      state: JSON.stringify(object),
    }));
    return fingerprintOfFiles(this.url, files);
  }

  /** Makes a local copy of the folder, downloading only the objects that the cache lacks. */
  async copy(scope: DownloadScope = 'whole'): Promise<LocalModelCopy> {
    try {
      const objects = await this.#lockObjects();
      return await this.#fetch(objects, scope).finally(() => objects.release());
    } catch (error) {
      throw error instanceof NereidError ? error : cacheError(this.url, messageOf(error));
    }
  }

  /** Runs `read` on a copy that has only the configs. */
  async withConfigs<T>(read: (path: string) => Promise<T>): Promise<T> {
    const copy = await this.copy('configs');
    return read(copy.path).finally(() => copy.release());
  }

  async #list(): Promise<StoreObjectInfo[]> {
    const { objects } = await this.#source.bucket.list(this.#prefix, 'deep');
    return objects.filter(({ key }) => key.startsWith(this.#prefix));
  }

  /**
   * Locks this model's cached objects. It waits for any other download of the model, whose files can then be reused.
   */
  async #lockObjects(): Promise<FolderLock> {
    const { cache, logger, signal } = this.#source;
    for (let waited = 0; !signal.aborted; waited += LOCK_RETRY_MS) {
      const lock = await FolderLock.tryTake(cache.objectsOf(this.#prefix));
      if (lock) return lock;
      if (waited === PROGRESS_MS) logger.info(`waiting for another download of ${this.url}`);
      await sleep(LOCK_RETRY_MS);
    }
    throw closed();
  }

  async #fetch(objects: FolderLock, scope: DownloadScope): Promise<LocalModelCopy> {
    await markUsed(objects.folder);
    for (let listings = 1; ; listings++) {
      const listed = await this.#list();
      const isInScope = ({ key }: StoreObjectInfo) =>
        scope === 'whole' || /^(config|configs\/[^/]+)\.pbtxt$/.test(key.slice(this.#prefix.length));
      const files = this.#leaves(listed)
        .filter(isInScope)
        .map((object) => ({ object, file: cachedFileOf(objects, object) }));
      await prune(objects, listed);
      const areIntact = await Promise.all(files.map(({ file, object }) => isIntact(file, object)));
      try {
        await this.#download(
          files.filter((_, index) => !areIntact[index]),
          scope === 'whole' ? 'info' : 'debug',
        );
      } catch (error) {
        if (error instanceof ObjectChangedError && listings < MAX_LISTINGS) continue;
        // Unfinished files are of no use, and may be what fills the disk.
        await prune(objects, listed).catch(() => {});
        throw error;
      }
      return this.#assemble(files, this.#fingerprintOf(listed), objects.folder);
    }
  }

  /** The listed objects without the markers of non-empty folders. It throws for a key that cannot be a file's path. */
  #leaves(listed: StoreObjectInfo[]): StoreObjectInfo[] {
    const folders = new Set(
      listed.flatMap(({ key }) => [...key.matchAll(/\//g)].map(({ index }) => key.slice(0, index))),
    );
    for (const { key, size } of listed) {
      const isInvalidName = (name: string) => /^\.{0,2}$/.test(name) || Buffer.byteLength(name) > MAX_NAME_BYTES;
      const clashes = size > 0 && folders.has(key);
      if (clashes || key.slice(this.#prefix.length).split('/').some(isInvalidName)) {
        const why = clashes ? 'is both a file and a folder' : "cannot be a file's path";
        throw badKeyError(`cannot download ${this.url}: the key ${JSON.stringify(key)} ${why}`);
      }
    }
    // An empty file and a folder marker may have the same key, and only one of them is kept.
    return [...new Map(listed.filter(({ key }) => !folders.has(key)).map((object) => [object.key, object])).values()];
  }

  async #download(wanted: ObjectToDownload[], level: 'info' | 'debug'): Promise<void> {
    if (wanted.length === 0) return;
    const { bucket, logger } = this.#source;
    const began = performance.now();
    const total = wanted.reduce((sum, { object }) => sum + object.size, 0);
    const amount = `${wanted.length} ${wanted.length === 1 ? 'file' : 'files'}, ${showSize(total)}`;
    logger[level](`downloading ${this.url}: ${amount}`);
    let received = () => 0;
    const show = () => {
      const share = Math.floor((100 * received()) / (total || 1));
      logger[level](`downloading ${this.url}: ${showSize(received())} of ${showSize(total)}, ${share}%`);
    };
    const timer = setInterval(show, PROGRESS_MS);
    const watch = (read: () => number) => {
      received = read;
    };
    await bucket.download(this.#prefix, wanted, watch).finally(() => clearInterval(timer));
    logger[level](`downloaded ${this.url}: ${amount}, in ${((performance.now() - began) / 1000).toFixed(1)} s`);
  }

  async #assemble(files: ObjectToDownload[], fingerprint: string, objects: string): Promise<LocalModelCopy> {
    const { cache, copies } = this.#source;
    const lock = await cache.newCopy();
    const path = join(lock.folder, basename(this.url));
    const remove = () => Promise.all([lock.remove(), markUsed(objects)]);
    const copy = trackCopy({ path, remove }, this.url, copies, fingerprint);
    try {
      await mkdir(path, { recursive: true });
      for (const { file, object } of files) await linkOrCopy(file, join(path, object.key.slice(this.#prefix.length)));
      return copy;
    } catch (error) {
      await copy.release();
      throw error;
    }
  }
}
