/** A model's folder in a bucket, and the local copies that it is loaded from. */

import { mkdir } from 'node:fs/promises';
import { basename, join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import type { Diagnostic } from '../../base/diagnostic.js';
import { closed, messageOf, NereidError } from '../../base/errors.js';
import type { Logger } from '../../base/logger.js';
import { showSize } from '../../base/size.js';
import type { StoredObject, WantedObject } from '../../native/addon.js';
import type { Bucket } from './bucket.js';
import { type Cache, digest, fileOf, isIntact, place, prune } from './cache.js';
import { Claim, markUsed } from './claim.js';
import { badKey, ChangedError, cacheFault } from './explain.js';

const PROGRESS_MS = 2000;
const CLAIM_RETRY_MS = 100;
/** How often a model is listed, if it changes while it downloads. */
const MAX_LISTINGS = 3;
const MAX_NAME_BYTES = 255;

/** What the folders of one repository share. */
export interface Source {
  /** The bucket's URL. */
  root: string;
  bucket: Bucket;
  cache: Cache;
  logger: Logger;
  signal: AbortSignal;
  /** Those not yet released. */
  copies: Set<Copy>;
}

/** A whole local folder that is its holder's alone. Nothing changes it until it is released. */
export interface Copy {
  path: string;
  /** Of the listing that it was made from, if any. */
  fingerprint: string | undefined;
  /** Makes these name where it came from instead of `path`. */
  relabel(diagnostics: readonly Diagnostic[]): void;
  release(): Promise<void>;
}

export interface LocalFiles {
  path: string;
  remove(): Promise<unknown>;
}

/** It is among `copies` until it is released. */
export function keepCopy({ path, remove }: LocalFiles, origin: string, copies: Set<Copy>, fingerprint?: string): Copy {
  const copy: Copy = {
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

type Part = 'whole' | 'configs';

export class RemoteFolder {
  readonly url: string;
  readonly #prefix: string;
  readonly #source: Source;

  constructor(prefix: string, source: Source) {
    this.url = `${source.root}/${prefix}`.slice(0, -1);
    this.#prefix = prefix;
    this.#source = source;
  }

  async fingerprint(): Promise<string> {
    return digest([this.url, await this.#list()]);
  }

  /** Downloads what the cache lacks. */
  async copy(part: Part = 'whole'): Promise<Copy> {
    try {
      const objects = await this.#claimObjects();
      return await this.#fetch(objects, part).finally(() => objects.release());
    } catch (error) {
      throw error instanceof NereidError ? error : cacheFault(this.url, messageOf(error));
    }
  }

  /** Runs `read` on a copy that has only the configs. */
  async withConfigs<T>(read: (path: string) => Promise<T>): Promise<T> {
    const copy = await this.copy('configs');
    return read(copy.path).finally(() => copy.release());
  }

  async #list(): Promise<StoredObject[]> {
    const { objects } = await this.#source.bucket.list(this.#prefix, 'deep');
    return objects.filter(({ key }) => key.startsWith(this.#prefix));
  }

  /** Waits for any other download of this model, and so is spared its own. */
  async #claimObjects(): Promise<Claim> {
    const { cache, logger, signal } = this.#source;
    for (let waited = 0; !signal.aborted; waited += CLAIM_RETRY_MS) {
      const claim = await Claim.tryTake(cache.objectsOf(this.#prefix));
      if (claim) return claim;
      if (waited === PROGRESS_MS) logger.info(`waiting for another download of ${this.url}`);
      await sleep(CLAIM_RETRY_MS);
    }
    throw closed();
  }

  async #fetch(objects: Claim, part: Part): Promise<Copy> {
    await markUsed(objects.folder);
    for (let listings = 1; ; listings++) {
      const listed = await this.#list();
      const isPart = ({ key }: StoredObject) =>
        part === 'whole' || /^(config|configs\/[^/]+)\.pbtxt$/.test(key.slice(this.#prefix.length));
      const files = this.#leaves(listed)
        .filter(isPart)
        .map((object) => ({ object, file: fileOf(objects, object) }));
      await prune(objects, listed);
      const areIntact = await Promise.all(files.map(({ file, object }) => isIntact(file, object)));
      try {
        await this.#download(
          files.filter((_, index) => !areIntact[index]),
          part === 'whole' ? 'info' : 'debug',
        );
      } catch (error) {
        if (error instanceof ChangedError && listings < MAX_LISTINGS) continue;
        // Unfinished files are of no use, and may be what fills the disk.
        await prune(objects, listed).catch(() => {});
        throw error;
      }
      return this.#assemble(files, digest([this.url, listed]), objects.folder);
    }
  }

  /** Leaves out the empty objects that stand for folders with something in them. */
  #leaves(listed: StoredObject[]): StoredObject[] {
    const folders = new Set(
      listed.flatMap(({ key }) => [...key.matchAll(/\//g)].map(({ index }) => key.slice(0, index))),
    );
    for (const { key, size } of listed) {
      const isNoName = (name: string) => /^\.{0,2}$/.test(name) || Buffer.byteLength(name) > MAX_NAME_BYTES;
      const clashes = size > 0 && folders.has(key);
      if (clashes || key.slice(this.#prefix.length).split('/').some(isNoName)) {
        const why = clashes ? 'is both a file and a folder' : "cannot be a file's path";
        throw badKey(`cannot download ${this.url}: the key ${JSON.stringify(key)} ${why}`);
      }
    }
    // An empty file and a marker may have one name.
    return [...new Map(listed.filter(({ key }) => !folders.has(key)).map((object) => [object.key, object])).values()];
  }

  async #download(wanted: WantedObject[], level: 'info' | 'debug'): Promise<void> {
    if (wanted.length === 0) return;
    const [{ bucket, logger }, began] = [this.#source, performance.now()];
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

  async #assemble(files: WantedObject[], fingerprint: string, objects: string): Promise<Copy> {
    const { cache, copies } = this.#source;
    const claim = await cache.newCopy();
    const path = join(claim.folder, basename(this.url));
    const remove = () => Promise.all([claim.remove(), markUsed(objects)]);
    const copy = keepCopy({ path, remove }, this.url, copies, fingerprint);
    try {
      await mkdir(path, { recursive: true });
      for (const { file, object } of files) await place(file, join(path, object.key.slice(this.#prefix.length)));
      return copy;
    } catch (error) {
      await copy.release();
      throw error;
    }
  }
}
