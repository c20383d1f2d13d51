/** A hidden folder of the repository, in which models are put together, so that none is ever seen half-written. */

import { existsSync, renameSync } from 'node:fs';
import { lstat, rmdir } from 'node:fs/promises';
import { dirname, join, resolve } from 'node:path';
import { invalid, NereidError } from '../base/errors.js';
import { kindOf } from '../base/files.js';
import { DEFAULT_REPOSITORIES } from '../options/options.js';
import { withScratch } from './scratch.js';
import { isUrl } from './storage/url.js';

export interface Staging {
  /** Laid out as a repository. */
  models: string;
  /** Moves the models in, in order, having moved `replaced` out. If a move fails, all are undone. */
  publish(names: readonly string[], replaced: readonly string[]): void;
}

/** Afterwards it removes whatever was not published, and a repository that was made in vain. */
export async function withStaging<T>(path: string, use: (staging: Staging) => Promise<T>): Promise<T> {
  if (isUrl(path)) throw invalid(`Nereid writes to no bucket; add the model to a local folder, and upload that`);
  const [repository, absent] = [resolve(path), [] as string[]];
  for (let folder = repository; !existsSync(folder); folder = dirname(folder)) absent.push(folder);
  try {
    return await withScratch({ parent: repository, elsewhere: 'pass another --model-repository' }, (scratch) => {
      const models = join(scratch.path, 'new');
      const publish: Staging['publish'] = (names, replaced) =>
        moveAll([
          ...replaced.map((name): Move => [join(repository, name), join(scratch.path, `old-${name}`)]),
          ...names.map((name): Move => [join(models, name), join(repository, name)]),
        ]);
      return use({ models, publish });
    });
  } finally {
    for (const folder of absent) await rmdir(folder).catch(() => {});
  }
}

type Move = [from: string, to: string];

/** Synchronous, so that no signal's handler runs among them. */
function moveAll(moves: Move[]): void {
  const done: Move[] = [];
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
