/** Finds the models in repositories. It only reads: serving never changes a repository. */

import { basename, dirname, join, parse, resolve } from 'node:path';
import { DiagnosticCollector } from '../base/diagnostic.js';
import { kindOf, list } from '../base/files.js';
import { repositoryFlag } from '../base/shell.js';
import { nearest } from '../base/suggest.js';
import { usualName } from '../config/platforms.js';
import { DEFAULT_REPOSITORIES } from '../options/options.js';
import { reportBrokenLink, reportThrown } from './access.js';
import type { ModelFolder } from './folder.js';
import { readConfigFile } from './folder.js';
import {
  findRepositoriesBelow,
  isClutter,
  isModelFile,
  isModelFolder,
  isRepository,
  listQuietly,
  moveFix,
} from './layout.js';
import { isVersion } from './versions.js';

export async function scanRepositories(named: readonly string[], report: DiagnosticCollector): Promise<ModelFolder[]> {
  const found = new Map<string, ModelFolder>();
  const paths = named.length > 0 ? named : await defaultRepository(report);
  for (const path of new Map(paths.map((given) => [resolve(given), given])).values()) {
    try {
      for (const folder of await scan(path, report)) {
        if (found.has(folder.name)) found.get(folder.name)?.namesakes.push(folder.path);
        else found.set(folder.name, folder);
      }
    } catch (error) {
      await reportThrown(error, 'unreadable', report);
    }
  }
  return [...found.values()];
}

async function defaultRepository(report: DiagnosticCollector): Promise<string[]> {
  for (const path of DEFAULT_REPOSITORIES) if ((await kindOf(path)) === 'folder') return [path];
  const problem = `no model repository is named, and there is none at ${DEFAULT_REPOSITORIES.join(' or ./')}`;
  report.error('no-repository', undefined, problem, 'pass --model-repository=PATH, or the option `modelRepository`');
  return [];
}

async function scan(path: string, report: DiagnosticCollector): Promise<ModelFolder[]> {
  const location = { file: path };
  if (!(await checkLevel(path, report))) return [];
  if (await isModelFolder(path)) {
    const fix = `to serve the models beside it too, pass ${repositoryFlag(dirname(resolve(path)))}`;
    const problem = "this path is a model's folder, not a repository, so only that model is served";
    report.warning('model-as-repository', location, problem, fix);
    return [{ name: (await nameInConfig(path)) || modelName(resolve(path)), path, namesakes: [] }];
  }

  const folders: ModelFolder[] = [];
  const looseFiles: string[] = [];
  for (const name of (await list(path)).filter((entry) => !isClutter(entry))) {
    const entry = join(path, name);
    const kind = await kindOf(entry);
    if (kind === 'folder') folders.push({ name: modelName(entry), path: entry, namesakes: [] });
    else if (kind === 'missing') await reportBrokenLink(entry, 'warning', report);
    else if (isModelFile(name)) looseFiles.push(name);
  }
  const below = (await hasModel(folders)) ? [] : await findRepositoriesBelow(path);
  if (below.length > 0) {
    const problem = `this path is too high: the models are in ${below.join(' and ')}`;
    report.error('wrong-level', location, problem, `pass ${below.map(repositoryFlag).join(' ')}`);
    return [];
  }
  for (const name of looseFiles) {
    const file = join(path, name);
    const model = join(path, parse(name).name);
    const version = Math.max(0, ...(await listQuietly(model)).filter(isVersion).map(Number)) + 1;
    const move = await moveFix([file], () => join(model, String(version), usualName(name) ?? name));
    const problem = "this file is not served, since a repository keeps each model's file in NAME/VERSION/";
    const fix = version > 1 ? `to serve it as a new version of that model, ${move}` : move;
    report[folders.length > 0 ? 'warning' : 'error']('misplaced-file', { file }, problem, fix);
  }
  return folders;
}

/**
 * A model's name, from its folder. It is normalised, since macOS stores names decomposed (NFD) and clients send NFC.
 */
export function modelName(folder: string): string {
  return basename(folder).normalize();
}

async function hasModel(folders: ModelFolder[]): Promise<boolean> {
  for (const { path } of folders) if (await isModelFolder(path)) return true;
  return false;
}

/** Returns whether `path` can be scanned. It reports a path that is missing, is a file, or is inside a model. */
async function checkLevel(path: string, report: DiagnosticCollector): Promise<boolean> {
  const kind = await kindOf(path);
  const full = resolve(path);
  const location = { file: path };
  const folder = kind === 'file' ? dirname(full) : full;
  const isInVersion =
    isVersion(basename(folder)) && (await listQuietly(folder)).some(isModelFile) && !(await isRepository(folder));
  const model = isInVersion ? dirname(folder) : kind === 'file' && basename(full) === 'config.pbtxt' && folder;
  if (model) {
    const problem = `this path is too deep: it is ${kind === 'file' ? 'a file' : 'a version'} of model '${basename(model)}'`;
    report.error('wrong-level', location, problem, `pass ${repositoryFlag(dirname(model))}`);
  } else if (kind === 'file') {
    const fix = 'name the folder that holds NAME/1/model.onnx; `nereid init FILE` makes one for a model file';
    report.error('no-repository', location, `the model repository ${full} is a file, not a folder`, fix);
  } else if (kind === 'missing') {
    await reportBrokenLink(path, 'warning', report);
    const meant = nearest(
      basename(full),
      (await listQuietly(dirname(full))).filter((name) => name !== basename(full)),
    );
    const fix = meant
      ? `pass ${repositoryFlag(join(dirname(path), meant))}`
      : 'name the folder that holds NAME/1/model.onnx';
    report.error('no-repository', location, `the model repository ${full} does not exist`, fix);
  }
  return !model && kind === 'folder';
}

/** The name in a model's config, for a folder that is served on its own and may be named after a mount point. */
export async function nameInConfig(folder: string): Promise<string | undefined> {
  // Mistakes in the config are reported later, by the model's load.
  const parsed = await readConfigFile(join(folder, 'config.pbtxt'), new DiagnosticCollector()).catch(() => undefined);
  return parsed?.config.name;
}
