/** A hidden folder of the repository, in which models are put together, so that none is ever seen half-written. */

import { existsSync, renameSync } from 'node:fs';
import { lstat, rmdir } from 'node:fs/promises';
import { dirname, join, resolve } from 'node:path';
import { invalid, NereidError } from '../base/errors.js';
import { kindOf } from '../base/files.js';
import { DEFAULT_REPOSITORIES } from '../options/options.js';
import { withScratch } from './scratch.js';
import { isUrl } from './storage/url.js';

/** A staging area, from which finished models are moved into the repository. */
export interface StagingArea {
  /** The folder to write the new models to, laid out as a repository. */
  models: string;
  /** A folder for files that are not published. Like `models`, it does not exist at first. */
  work: string;
  /** Moves the models or their files in, in order, having moved `replaced` out. If a move fails, all are undone. */
  publish(names: readonly string[], replaced: readonly string[]): void;
}

/**
 * Runs `use` with a staging area. Afterwards it removes what was not published, and the repository if that is new and
 * empty.
 */
export async function withStaging<T>(path: string, use: (staging: StagingArea) => Promise<T>): Promise<T> {
  if (isUrl(path)) throw invalid(`Nereid writes to no bucket; add the model to a local folder, and upload that`);
  const repository = resolve(path);
  const absent: string[] = [];
  for (let folder = repository; !existsSync(folder); folder = dirname(folder)) absent.push(folder);
  try {
    return await withScratch({ parent: repository, elsewhere: 'pass another --model-repository' }, (scratch) => {
      const models = join(scratch.path, 'new');
      const publish: StagingArea['publish'] = (names, replaced) =>
        moveAll([
          ...replaced.map((name, at): FileMove => [join(repository, name), join(scratch.path, `old-${at}`)]),
          ...names.map((name): FileMove => [join(models, name), join(repository, name)]),
        ]);
      return use({ models, work: join(scratch.path, 'work'), publish });
    });
  } finally {
    for (const folder of absent) await rmdir(folder).catch(() => {});
  }
}

type FileMove = [from: string, to: string];

/** Makes all of the moves or none. It is synchronous, so that no signal handler can run between two moves. */
function moveAll(moves: FileMove[]): void {
  const done: FileMove[] = [];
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

/** The names among `names` that exist in the repository, even if only as a broken link. */
export async function present(repository: string, names: readonly string[]): Promise<string[]> {
  const found = await Promise.all(names.map((name) => lstat(join(repository, name)).catch(() => undefined)));
  return names.filter((_, index) => found[index]);
}

/** Where a new model goes when no repository is named: into the one that would be served. */
export async function repositoryToWrite(): Promise<string> {
  for (const path of DEFAULT_REPOSITORIES) if ((await kindOf(path)) === 'folder') return path;
  return 'model_repository';
}
