/**
 * The cache's layout. `objects/` has a folder for each model, with a file for each of its objects as last listed.
 * `copies/` has a folder of hard links to those for each load, which therefore outlive any change to `objects/`.
 */

import { createHash, randomUUID } from 'node:crypto';
import { constants, copyFile, link, mkdir, rm, stat } from 'node:fs/promises';
import { dirname, join, resolve } from 'node:path';
import { cachePath } from '../../base/cache-folder.js';
import { list } from '../../base/files.js';
import type { StoredObject } from '../../native/addon.js';
import { downloadMtime } from '../../native/storage.js';
import { Claim, sweep } from './claim.js';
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

/** One repository's part of it. */
export class Cache {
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

  async newCopy(): Promise<Claim> {
    // A sweep may take the new lock first.
    return (await Claim.tryTake(join(this.#root, 'copies', randomUUID()))) ?? this.newCopy();
  }

  /** Removes what ended processes left, the models that are no longer at `prefixes`, and repositories long unused. */
  async sweep(prefixes: string[], repositoriesInUse: string[]): Promise<void> {
    const [own, inUse] = [digest(this.#repository), repositoriesInUse.map(digest)];
    const present = new Set(prefixes.map(digest));
    await sweep(join(this.#root, 'copies'), () => true);
    await sweep(join(this.#root, 'objects'), (name, idleMs) => {
      const [repository = '', model = ''] = name.split('-');
      return repository === own ? !present.has(model) : !inUse.includes(repository) && idleMs > MAX_IDLE_MS;
    });
  }
}

/** No part of a key is in it. The same bytes uploaded again keep the name, where they keep their tag. */
export function fileOf(objects: Claim, { key, size, tag, modified }: StoredObject): string {
  // An empty file and a folder's marker have one tag.
  return join(objects.folder, digest([key, size, size > 0 && tag ? tag : modified]));
}

/** Leaves only the files of `listed`. */
export async function prune(objects: Claim, listed: StoredObject[]): Promise<void> {
  await mkdir(objects.folder, { recursive: true });
  const kept = new Set(listed.map((object) => fileOf(objects, object)));
  for (const file of (await list(objects.folder)).map((name) => join(objects.folder, name)))
    if (!kept.has(file)) await rm(file, { recursive: true, force: true });
}

/** False too if anything has written to it, as a model may through its copy. */
export async function isIntact(file: string, { size }: StoredObject): Promise<boolean> {
  const stats = await stat(file).catch(() => undefined);
  return Boolean(stats?.isDirectory() || (stats?.size === size && stats.mtimeMs === downloadMtime() * 1000));
}

export async function place(file: string, target: string): Promise<void> {
  const isMarker = (await stat(file)).isDirectory();
  await mkdir(isMarker ? target : dirname(target), { recursive: true });
  // Some file systems have no hard links.
  if (!isMarker)
    await link(file, target).catch(() => copyFile(file, target, constants.COPYFILE_EXCL | constants.COPYFILE_FICLONE));
}
