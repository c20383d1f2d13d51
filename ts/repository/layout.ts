/**
 * Recognises repositories and model folders, and finds misplaced files so that a diagnostic can say how to move them.
 */

import { lstat } from 'node:fs/promises';
import { basename, dirname, extname, join, parse } from 'node:path';
import { kindOf, list } from '../base/files.js';
import { shellWord } from '../base/shell.js';
import { nearest } from '../base/suggest.js';
import { DEFAULT_FILES, usualName } from '../config/platforms.js';
import { MODEL_FILES } from '../options/backend-table.js';
import { intendedVersion, isVersion } from './versions.js';

/** The most folders that one search visits, so that a search from `/` or a home folder ends soon. */
const MAX_SEARCHED_FOLDERS = 500;

/** Whether a name is one to ignore: hidden, or left behind by version control, notebooks, archivers or file systems. */
export function isClutter(name: string): boolean {
  const others = ['lost+found', '__pycache__', '__MACOSX', '@eaDir', '$RECYCLE.BIN', 'System Volume Information'];
  return name.startsWith('.') || others.includes(name);
}

/** The names in a folder, without those to ignore. An unreadable folder counts as empty. */
export async function listQuietly(folder: string): Promise<string[]> {
  return (await list(folder).catch(() => [])).filter((name) => !isClutter(name));
}

/**
 * Whether a name looks like a model file's. A script counts only under its default name, since any other may be a
 * helper.
 */
export function isModelFile(name: string): boolean {
  if (DEFAULT_FILES.includes(name)) return true;
  const usual = usualName(name);
  return MODEL_FILES.some((file) => file.name === usual && file.kind && !file.hasCommonExtension);
}

/** Whether a folder has a version folder, along with a config or a model file. */
export async function hasVersions(folder: string): Promise<boolean> {
  const names = await listQuietly(folder);
  for (const version of names.filter(isVersion)) {
    const files = await listQuietly(join(folder, version));
    // A numbered folder that holds numbered folders is a model with a numeric name, not a version.
    if (!files.some(isVersion) && (names.includes('config.pbtxt') || files.some(isModelFile))) return true;
  }
  return false;
}

export async function isModelFolder(folder: string): Promise<boolean> {
  if (await hasVersions(folder)) return true;
  if (await isRepository(folder)) return false;
  const names = await listQuietly(folder);
  for (const name of names.filter(intendedVersion))
    if ((await listQuietly(join(folder, name))).some(isModelFile)) return true;
  return names.includes('config.pbtxt');
}

export async function isRepository(folder: string): Promise<boolean> {
  for (const name of await listQuietly(folder)) if (await hasVersions(join(folder, name))) return true;
  return false;
}

/** The paths within `folder`, breadth first, down to `levels` deep. */
async function* descend(folder: string, levels: number): AsyncGenerator<string> {
  const queue = [{ path: folder, level: 1 }];
  for (const { path, level } of queue) {
    for (const name of await listQuietly(path)) {
      yield join(path, name);
      const hasRoom = level < levels && queue.length < MAX_SEARCHED_FOLDERS && name !== 'node_modules';
      if (hasRoom && (await kindOf(join(path, name)).catch(() => 'missing')) === 'folder')
        queue.push({ path: join(path, name), level: level + 1 });
    }
  }
}

export async function findRepositoriesBelow(folder: string): Promise<string[]> {
  const found: string[] = [];
  for await (const path of descend(folder, 2)) if (await isRepository(path)) found.push(path);
  return found;
}

export type FileNamePredicate = (name: string) => boolean;

/** The paths whose names pass the best test that any of them passes. `tests` is ordered from best to worst. */
export function bestMatches(paths: string[], tests: FileNamePredicate[]): string[] {
  return tests.map((test) => paths.filter((path) => test(basename(path)))).find(({ length }) => length > 0) ?? [];
}

/**
 * Finds misplaced or misnamed candidates for a file that `folder` lacks: in it, below it, or above it if it is a
 * version.
 */
export async function findStrays(folder: string, tests: FileNamePredicate[]): Promise<string[]> {
  const paths: string[] = [];
  for await (const path of descend(folder, 3)) paths.push(path);
  if (isVersion(basename(folder)))
    paths.push(...(await listQuietly(dirname(folder))).map((name) => join(dirname(folder), name)));
  return bestMatches(paths, tests);
}

/** Tests for likely wrong spellings of the file name `wanted`, likeliest first. */
export function misspellingTests(wanted: string): FileNamePredicate[] {
  const plain = (name: string) => name.normalize().toLowerCase().trim();
  // Names that differ in their digits, such as shards, are different files and not typos.
  const digits = (name: string) => name.replaceAll(/\D/g, '');
  return [
    (name) => [plain(wanted), `${plain(wanted)}.txt`].includes(plain(name)),
    (name) => usualName(wanted) !== undefined && usualName(name) === usualName(wanted),
    (name) => extname(name) === extname(wanted) && digits(name) === digits(wanted) && Boolean(nearest(name, [wanted])),
  ];
}

/** Tests for the names of model files, best first. */
export const MODEL_NAME_TESTS: FileNamePredicate[] = [(name) => DEFAULT_FILES.includes(name), isModelFile];

/**
 * The fix for a misplaced file: a command to run, or a choice if there are several candidates. The target must not
 * exist.
 */
export async function moveFix(files: string[], targetOf: (file: string) => string): Promise<string | undefined> {
  const [file, another] = files;
  if (file === undefined) return undefined;
  if (another === undefined) return `run \`${await moveCommand(file, targetOf(file))}\``;
  return `move the right one of ${files.join(', ')} to ${[...new Set(files.map(targetOf))].join(' or ')}`;
}

/** The shell command that moves a model file, along with the weights beside it. */
async function moveCommand(from: string, to: string): Promise<string> {
  const { dir, name, ext } = parse(from);
  const target = parse(to);
  const moves: [string, string][] = [[from, to]];
  const weights = MODEL_FILES.find((file) => file.weights && extname(file.name) === ext)?.weights;
  for (const other of await listQuietly(dir || '.')) {
    const suffix = weights?.suffixes.find((known) => other === name + known);
    if (!suffix) continue;
    if (weights?.followsName) moves.push([join(dir, other), join(target.dir, target.name + suffix)]);
    else if (dir !== target.dir) moves.push([join(dir, other), join(target.dir, other)]);
  }
  const commands = (await kindOf(target.dir || '.')) === 'missing' ? [`mkdir -p ${shellWord(target.dir)}`] : [];
  for (const [source, destination] of moves) {
    // Moving a relative link would break it, so its target is copied.
    const verb = dir !== target.dir && (await isLink(source)) ? 'cp -RL' : 'mv';
    if ((await kindOf(destination)) === 'missing')
      commands.push(`${verb} ${shellWord(source)} ${shellWord(destination)}`);
  }
  return commands.join(' && ');
}

export async function isLink(path: string): Promise<boolean> {
  return (await lstat(path).catch(() => undefined))?.isSymbolicLink() ?? false;
}

/** The file that marks a model's folder as a pipeline that `nereid pull` wrote. */
export const PULL_RECORD_FILE = 'nereid-pull.json';
