/** The Python that runs a model, and the variables that it runs with. */

import { execFile } from 'node:child_process';
import { createHash } from 'node:crypto';
import { createReadStream } from 'node:fs';
import { mkdir, rename } from 'node:fs/promises';
import { delimiter, dirname, join, resolve } from 'node:path';
import { promisify } from 'node:util';
import { cachePath, cachePlace } from '../../base/cache-folder.js';
import { invalid, messageOf } from '../../base/errors.js';
import { kindOf } from '../../base/files.js';
import { lackOfRoom } from '../../base/full-disk.js';
import type { Logger } from '../../base/logger.js';
import { KEY_VARIABLES } from '../../base/rules.js';
import { withScratch } from '../../repository/scratch.js';
import { activeEnvironment } from '../discovery/python-packages.js';

/** The Python program to start, and its environment variables. */
export interface InterpreterCommand {
  program: string;
  environment: Record<string, string>;
}

/**
 * The Python for models without their own. `path` is a program or an environment; by default the active environment, or
 * else `python3`.
 */
export async function serverInterpreter(path = activeEnvironment() ?? 'python3'): Promise<InterpreterCommand> {
  if ((await kindOf(path)) === 'folder' && path !== 'python3') return inEnvironment(resolve(path));
  return { program: path.includes('/') ? resolve(path) : path, environment: variables({}) };
}

/** A model's own environment: a folder, or an archive of one as conda-pack makes. */
export async function modelInterpreter(path: string, logger: Logger): Promise<InterpreterCommand> {
  const kind = await kindOf(path);
  if (kind === 'missing') throw invalid(`${path} does not exist`);
  const folder = kind === 'folder' ? path : await unpack(path, logger);
  // As in Triton, since such an environment often brings CUDA's libraries.
  return inEnvironment(folder, { LD_LIBRARY_PATH: prepend(join(folder, 'lib'), process.env.LD_LIBRARY_PATH) });
}

async function inEnvironment(folder: string, more: NodeJS.ProcessEnv = {}): Promise<InterpreterCommand> {
  const python3 = join(folder, 'bin/python3');
  const isConda = (await kindOf(join(folder, 'conda-meta'))) === 'folder';
  return {
    program: (await kindOf(python3)) === 'file' ? python3 : join(folder, 'bin/python'),
    environment: variables({
      PATH: prepend(join(folder, 'bin'), process.env.PATH),
      PYTHONHOME: undefined,
      VIRTUAL_ENV: isConda ? undefined : folder,
      CONDA_PREFIX: isConda ? folder : process.env.CONDA_PREFIX,
      ...more,
    }),
  };
}

function prepend(folder: string, searchPath: string | undefined): string {
  return searchPath ? folder + delimiter + searchPath : folder;
}

function variables(changes: NodeJS.ProcessEnv): Record<string, string> {
  // A __pycache__ would change the repository, and the log takes UTF-8 as soon as it is printed.
  const own = { PYTHONDONTWRITEBYTECODE: '1', PYTHONUNBUFFERED: '1', PYTHONIOENCODING: 'utf-8:backslashreplace' };
  return workerEnvironment({ ...changes, ...own });
}

/** The environment of a worker process: the server's, without its API keys. */
export function workerEnvironment(changes: NodeJS.ProcessEnv = {}): Record<string, string> {
  const secrets = Object.fromEntries(Object.values(KEY_VARIABLES).map((name) => [name, undefined]));
  const entries = Object.entries({ ...process.env, ...changes, ...secrets });
  return Object.fromEntries(entries.filter((entry): entry is [string, string] => entry[1] !== undefined));
}

/**
 * Unpacks an environment into the cache, under the archive's hash, so that models and later starts share the folder.
 */
async function unpack(archive: string, logger: Logger): Promise<string> {
  const hash = createHash('sha256');
  for await (const chunk of createReadStream(archive, { highWaterMark: 1 << 18 })) hash.update(chunk);
  const folder = cachePath('environments', hash.digest('hex').slice(0, 32));
  if ((await kindOf(folder)) === 'folder') return folder;

  logger.info(`unpacking ${archive} into ${folder}`);
  await withScratch(cachePlace(dirname(folder)), async (scratch) => {
    const partial = join(scratch.path, 'new');
    try {
      await mkdir(partial);
      await promisify(execFile)('tar', ['-xf', archive, '-C', partial]);
      await rename(partial, folder);
    } catch (error) {
      // Another load may have finished first.
      if ((await kindOf(folder)) === 'folder') return;
      if (lackOfRoom(error)) throw error;
      const said = (error as { stderr?: string }).stderr?.trim().split('\n')[0];
      throw invalid(`${archive} cannot be unpacked: ${said || messageOf(error)}`);
    }
  });
  return folder;
}
