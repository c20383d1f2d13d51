/** Finds the models in repositories. It only reads: serving never changes a repository. */

import { basename, dirname, join, resolve } from 'node:path';
import { parseConfig } from '../config/parse.js';
import { DEFAULT_FILES } from '../config/platforms.js';
import { Report } from '../diagnostic.js';
import { messageOf } from '../errors.js';
import { kindOf, list, readText } from '../files.js';
import type { RemoteFolder } from '../storage/folder.js';
import { isVersion } from './versions.js';

/** Where the repository is looked for when none is named. */
export const DEFAULT_REPOSITORIES = ['/opt/tritonserver/models', 'model_repository'];

export interface ModelFolder {
  name: string;
  path: string;
  /** Folders of the same name in other repositories. */
  namesakes: string[];
  /** Set for a model in a bucket. `path` is then its URL, or else a copy. */
  remote?: RemoteFolder;
}

/** What version control, notebooks, archivers and file systems leave behind. */
export function isClutter(name: string): boolean {
  return name.startsWith('.') || ['lost+found', '__pycache__', '__MACOSX'].includes(name);
}

export async function scanRepositories(named: readonly string[], report: Report): Promise<ModelFolder[]> {
  const found = new Map<string, ModelFolder>();
  const paths = named.length > 0 ? named : await defaultRepository(report);
  for (const path of new Map(paths.map((given) => [resolve(given), given])).values()) {
    try {
      for (const folder of await scan(path, report)) {
        if (found.has(folder.name)) found.get(folder.name)?.namesakes.push(folder.path);
        else found.set(folder.name, folder);
      }
    } catch (error) {
      report.error('unreadable', { file: path }, `cannot read the model repository: ${messageOf(error)}`);
    }
  }
  return [...found.values()];
}

async function defaultRepository(report: Report): Promise<string[]> {
  for (const path of DEFAULT_REPOSITORIES) if ((await kindOf(path)) === 'folder') return [path];
  const problem = `no model repository is named, and there is none at ${DEFAULT_REPOSITORIES.join(' or ./')}`;
  report.error('no-repository', undefined, problem, 'pass --model-repository=PATH, or the option `modelRepository`');
  return [];
}

async function scan(path: string, report: Report): Promise<ModelFolder[]> {
  const place = { file: path };
  const kind = await kindOf(path);
  if (kind !== 'folder') {
    const problem = kind === 'file' ? 'is a file, not a folder' : 'does not exist';
    report.error(
      'no-repository',
      place,
      `the model repository ${resolve(path)} ${problem}`,
      'name the folder that holds MODEL/1/model.onnx',
    );
    return [];
  }
  if (await isModelFolder(path)) {
    const fix = `to serve the models beside it too, pass --model-repository=${dirname(resolve(path))}`;
    report.warning(
      'model-as-repository',
      place,
      "this path is a model's folder, not a repository, so only that model is served",
      fix,
    );
    return [{ name: (await nameInConfig(path)) || basename(resolve(path)), path, namesakes: [] }];
  }

  const folders: ModelFolder[] = [];
  for (const name of (await list(path)).filter((entry) => !isClutter(entry))) {
    const entry = join(path, name);
    const entryKind = await kindOf(entry);
    if (entryKind === 'folder') folders.push({ name, path: entry, namesakes: [] });
    else if (entryKind === 'missing')
      report.warning('broken-link', { file: entry }, 'this link leads nowhere, and is skipped');
    else if (/\.(onnx|pt|plan)$/.test(name)) {
      const [model, extension] = name.split(/\.(?=\w+$)/);
      report.warning(
        'misplaced-file',
        { file: entry },
        'this model file is not served',
        `move it to ${join(path, `${model}/1/model.${extension}`)}`,
      );
    }
  }
  return folders;
}

async function isModelFolder(path: string): Promise<boolean> {
  const names = await list(path);
  for (const version of names.filter(isVersion)) {
    const files = await list(join(path, version));
    if (names.includes('config.pbtxt') || files.some((file) => DEFAULT_FILES.includes(file))) return true;
  }
  return false;
}

/** A folder that stands in for a repository may have a mount point's name. The config's faults are for its load to report. */
export async function nameInConfig(folder: string): Promise<string | undefined> {
  const file = join(folder, 'config.pbtxt');
  return (await kindOf(file)) === 'file' ? parseConfig(await readText(file), file, new Report())?.name : undefined;
}
