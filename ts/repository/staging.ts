/** A hidden folder of the repository, in which models are put together, so that none is ever seen half-written. */

import { existsSync, renameSync } from 'node:fs';
import { lstat, mkdir, mkdtemp, rm, rmdir, stat } from 'node:fs/promises';
import { dirname, join, resolve } from 'node:path';
import { invalid, NereidError } from '../errors.js';
import { kindOf, list } from '../files.js';
import { isUrl } from '../storage/url.js';
import { DEFAULT_REPOSITORIES } from './scan.js';

const PREFIX = '.nereid-new-';

/** Only a command that was killed outright leaves its folder. One this old is not still at work, on any machine. */
const ABANDONED_AFTER_MS = 24 * 60 * 60 * 1000;

export class Staging {
  /** Laid out as a repository. */
  readonly models: string;
  readonly #repository: string;
  readonly #folder: string;
  /** The topmost of the folders that had to be made for the repository to exist. */
  readonly #made: string | undefined;

  private constructor(repository: string, folder: string, made: string | undefined) {
    this.models = join(folder, 'new');
    this.#repository = repository;
    this.#folder = folder;
    this.#made = made;
  }

  static async open(path: string): Promise<Staging> {
    if (isUrl(path)) throw invalid(`Nereid writes to no bucket; add the model to a local folder, and upload that`);
    const repository = resolve(path);
    const made = await mkdir(repository, { recursive: true });
    for (const name of (await list(repository)).filter((entry) => entry.startsWith(PREFIX))) {
      const stats = await stat(join(repository, name)).catch(() => undefined);
      if (stats && Date.now() - stats.mtimeMs > ABANDONED_AFTER_MS)
        await rm(join(repository, name), { recursive: true, force: true });
    }
    return new Staging(repository, await mkdtemp(join(repository, PREFIX)), made);
  }

  /**
   * Moves the models in, in order, having moved `replaced` out. If a move fails, all are undone. They are synchronous
   * so that no signal's handler runs among them.
   */
  publish(names: readonly string[], replaced: readonly string[]): void {
    const moves = [
      ...replaced.map((name) => [join(this.#repository, name), join(this.#folder, `old-${name}`)] as const),
      ...names.map((name) => [join(this.models, name), join(this.#repository, name)] as const),
    ];
    const done: typeof moves = [];
    try {
      for (const [from, to] of moves) {
        if (existsSync(to)) throw new NereidError('ALREADY_EXISTS', `${to} appeared meanwhile; try again`);
        renameSync(from, to);
        done.push([from, to]);
      }
    } catch (error) {
      for (const [from, to] of done.reverse()) renameSync(to, from);
      throw error;
    }
  }

  /** Removes whatever was not published, and a repository that was made in vain. */
  async close(): Promise<void> {
    await rm(this.#folder, { recursive: true, force: true, maxRetries: 3 });
    for (let folder = this.#repository; this.#made && folder.startsWith(this.#made); folder = dirname(folder))
      await rmdir(folder).catch(() => {});
  }
}

/** Those of `names` that the repository has, even as a link that leads nowhere. */
export async function present(repository: string, names: readonly string[]): Promise<string[]> {
  const found = await Promise.all(names.map((name) => lstat(join(repository, name)).catch(() => undefined)));
  return names.filter((_, index) => found[index]);
}

/** Where a new model goes when no repository is named: into the one that would be served. */
export async function repositoryToWrite(): Promise<string> {
  for (const path of DEFAULT_REPOSITORIES) if ((await kindOf(path)) === 'folder') return path;
  return 'model_repository';
}
