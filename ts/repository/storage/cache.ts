/**
 * The local cache of models from buckets. `objects/` has a folder for each model, with a file for each of its objects
 * as last listed. `copies/` has a folder of hard links to those for each load, which therefore outlive any change to
 * `objects/`.
 */

import { createHash, randomUUID } from 'node:crypto';
import { constants, copyFile, link, mkdir, rm, stat } from 'node:fs/promises';
import { dirname, join, resolve } from 'node:path';
import { cachePath } from '../../base/cache-folder.js';
import { list } from '../../base/files.js';
import type { StoreObjectInfo } from '../../native/addon.js';
import { downloadMtime } from '../../native/storage.js';
import { FolderLock, sweep } from './folder-lock.js';
import type { StorageUrl } from './url.js';

const MOUNT_VARIABLES = {
  s3: 'TRITON_AWS_MOUNT_DIRECTORY',
  gs: 'TRITON_GCS_MOUNT_DIRECTORY',
  as: 'TRITON_AZURE_MOUNT_DIRECTORY',
};

/** How long the objects of a repository that nobody reads are kept. */
const MAX_IDLE_MS = 30 * 86_400_000;

export function digest(value: unknown): string {
  return createHash('sha256').update(JSON.stringify(value)).digest('hex').slice(0, 32);
}

/** One repository's part of the local cache. */
export class RepositoryCache {
  readonly #root: string;
  readonly #repository: string;

  constructor({ scheme, text }: StorageUrl) {
    const mount = process.env[MOUNT_VARIABLES[scheme]];
    this.#root = resolve(cachePath('storage', '', mount && join(mount, 'nereid')));
    this.#repository = text;
  }

  objectsOf(prefix: string): string {
    return join(this.#root, 'objects', `${digest(this.#repository)}-${digest(prefix)}`);
  }

  async newCopy(): Promise<FolderLock> {
    // Another process's cleanup may take the new lock first, in which case a new name is tried.
    return (await FolderLock.tryTake(join(this.#root, 'copies', randomUUID()))) ?? this.newCopy();
  }

  /** Removes what ended processes left, the models that are no longer at `prefixes`, and repositories long unused. */
  async sweep(prefixes: string[], repositoriesInUse: string[]): Promise<void> {
    const own = digest(this.#repository);
    const inUse = repositoriesInUse.map(digest);
    const present = new Set(prefixes.map(digest));
    await sweep(join(this.#root, 'copies'), () => true);
    await sweep(join(this.#root, 'objects'), (name, idleMs) => {
      const [repository = '', model = ''] = name.split('-');
      return repository === own ? !present.has(model) : !inUse.includes(repository) && idleMs > MAX_IDLE_MS;
    });
  }
}

/**
 * The path of an object's file in the cache. Its name is a digest, so it stays the same while the key, size and ETag
 * do.
 */
export function cachedFileOf(objects: FolderLock, { key, size, tag, modified }: StoreObjectInfo): string {
  // An empty file and a folder marker have the same ETag, so empty objects are told apart by their time.
  return join(objects.folder, digest([key, size, size > 0 && tag ? tag : modified]));
}

/** Removes a model's cached files, except those of the objects in `listed`. */
export async function prune(objects: FolderLock, listed: StoreObjectInfo[]): Promise<void> {
  await mkdir(objects.folder, { recursive: true });
  const kept = new Set(listed.map((object) => cachedFileOf(objects, object)));
  for (const file of (await list(objects.folder)).map((name) => join(objects.folder, name)))
    if (!kept.has(file)) await rm(file, { recursive: true, force: true });
}

/**
 * Whether an object's cached file is complete and unmodified. A model can modify it through the hard link in its copy.
 */
export async function isIntact(file: string, { size }: StoreObjectInfo): Promise<boolean> {
  const stats = await stat(file).catch(() => undefined);
  return Boolean(stats?.isDirectory() || (stats?.size === size && stats.mtimeMs === downloadMtime() * 1000));
}

/** Puts a cached file at `target`, as a hard link if possible. */
export async function linkOrCopy(file: string, target: string): Promise<void> {
  const isMarker = (await stat(file)).isDirectory();
  await mkdir(isMarker ? target : dirname(target), { recursive: true });
  // Some file systems have no hard links.
  if (!isMarker)
    await link(file, target).catch(() => copyFile(file, target, constants.COPYFILE_EXCL | constants.COPYFILE_FICLONE));
}
