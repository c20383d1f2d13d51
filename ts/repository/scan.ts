/** Finds the models in repositories. It only reads: serving never changes a repository. */

import { access, constants, readdir } from 'node:fs/promises';
import { basename, dirname, join, parse, resolve } from 'node:path';
import { DiagnosticCollector } from '../base/diagnostic.js';
import { kindOf } from '../base/files.js';
import { repositoryFlag } from '../base/shell.js';
import { nearest } from '../base/suggest.js';
import { forEachInSlices } from '../base/time-slices.js';
import { usualName } from '../config/platforms.js';
import { DEFAULT_REPOSITORIES } from '../options/options.js';
import { reportBrokenLink } from './access.js';
import type { ModelFolder } from './folder.js';
import { readConfigFile } from './folder.js';
import type { RepositoryScanResult } from './indexed.js';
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

export const NO_MODELS: RepositoryScanResult = { folders: [], hasModelFolders: false };

/** The paths of the repositories on the disk: those that are named, each once, or else the default one. */
export async function repositoryPaths(named: readonly string[], report: DiagnosticCollector): Promise<string[]> {
  const paths = named.length > 0 ? named : await defaultRepository(report);
  return [...new Map(paths.map((given) => [resolve(given), given])).values()];
}

async function defaultRepository(report: DiagnosticCollector): Promise<string[]> {
  for (const path of DEFAULT_REPOSITORIES) if ((await kindOf(path)) === 'folder') return [path];
  const problem = `no model repository is named, and there is none at ${DEFAULT_REPOSITORIES.join(' or ./')}`;
  report.error('no-repository', undefined, problem, 'pass --model-repository=PATH, or the option `modelRepository`');
  return [];
}

/** Lists the models of the repository at `path`. It throws if that cannot be read. */
export async function scanRepository(path: string, report: DiagnosticCollector): Promise<RepositoryScanResult> {
  const location = { file: path };
  if (!(await checkLevel(path, report))) return NO_MODELS;
  if (await isModelFolder(path)) {
    const fix = `to serve the models beside it too, pass ${repositoryFlag(dirname(resolve(path)))}`;
    const problem = "this path is a model's folder, not a repository, so only that model is served";
    report.warning('model-as-repository', location, problem, fix);
    const name = (await nameInConfig(path)) || modelName(resolve(path));
    return { folders: [{ name, path, namesakes: [] }], hasModelFolders: false };
  }

  const { folders, looseFiles } = await readEntries(path, report);
  const hasModelFolders = await hasModel(folders);
  const below = hasModelFolders ? [] : await findRepositoriesBelow(path);
  if (below.length > 0) {
    const problem = `this path is too high: the models are in ${below.join(' and ')}`;
    report.error('wrong-level', location, problem, `pass ${below.map(repositoryFlag).join(' ')}`);
    return NO_MODELS;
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
  return { folders, hasModelFolders };
}

/** Sorts a repository's entries into folders and model files, and warns of broken links. */
async function readEntries(
  path: string,
  report: DiagnosticCollector,
): Promise<{ folders: ModelFolder[]; looseFiles: string[] }> {
  const plainFolders = new Set<string>();
  const names: string[] = [];
  await forEachInSlices(await readdir(path, { withFileTypes: true }), (entry) => {
    if (isClutter(entry.name)) return;
    names.push(entry.name);
    // A name that is not UTF-8 is decoded with U+FFFD, and then leads nowhere.
    if (entry.isDirectory() && !entry.name.includes('\uFFFD')) plainFolders.add(entry.name);
  });
  // A folder that can be listed may still deny access to what it holds.
  if (names.length > 0) await access(path, constants.X_OK);

  const looseFiles: string[] = [];
  const folderNames: string[] = [];
  for (const name of names.sort()) {
    const kind = plainFolders.has(name) ? 'folder' : await kindOf(join(path, name));
    if (kind === 'folder') folderNames.push(name);
    else if (kind === 'missing') await reportBrokenLink(join(path, name), 'warning', report);
    else if (isModelFile(name)) looseFiles.push(name);
  }
  const folders: ModelFolder[] = [];
  await forEachInSlices(folderNames, (name) =>
    folders.push({ name: modelName(name), path: join(path, name), namesakes: [] }),
  );
  return { folders, looseFiles };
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
