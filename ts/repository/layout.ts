/** What a folder is, and where a file that is not in its place has gone. */

import { lstat } from 'node:fs/promises';
import { basename, dirname, extname, join, parse } from 'node:path';
import { kindOf, list } from '../base/files.js';
import { shellWord } from '../base/shell.js';
import { nearest } from '../base/suggest.js';
import { DEFAULT_FILES, usualName } from '../config/platforms.js';
import { isVersion, meantVersion } from './versions.js';

/** So that a search from `/` or a home folder ends soon. */
const MAX_SEARCHED_FOLDERS = 500;

/** What version control, notebooks, archivers and file systems leave behind. */
export function isClutter(name: string): boolean {
  const others = ['lost+found', '__pycache__', '__MACOSX', '@eaDir', '$RECYCLE.BIN', 'System Volume Information'];
  return name.startsWith('.') || others.includes(name);
}

/** For guesses, in which a folder that cannot be read has nothing. */
export async function peek(folder: string): Promise<string[]> {
  return (await list(folder).catch(() => [])).filter((name) => !isClutter(name));
}

/** Any script may be a helper, so one counts only under its usual name. */
export function isModelFile(name: string): boolean {
  return DEFAULT_FILES.includes(name) || /^model\.(onnx|plan|pt2?|graphdef|savedmodel)$/.test(usualName(name) ?? '');
}

/** Whether it has a version, and a config or a model file to go with that. */
export async function hasVersions(folder: string): Promise<boolean> {
  const names = await peek(folder);
  for (const version of names.filter(isVersion)) {
    const files = await peek(join(folder, version));
    // A model may be named by a number too.
    if (!files.some(isVersion) && (names.includes('config.pbtxt') || files.some(isModelFile))) return true;
  }
  return false;
}

export async function isModelFolder(folder: string): Promise<boolean> {
  if (await hasVersions(folder)) return true;
  if (await isRepository(folder)) return false;
  const names = await peek(folder);
  for (const name of names.filter(meantVersion)) if ((await peek(join(folder, name))).some(isModelFile)) return true;
  return names.includes('config.pbtxt');
}

export async function isRepository(folder: string): Promise<boolean> {
  for (const name of await peek(folder)) if (await hasVersions(join(folder, name))) return true;
  return false;
}

/** The paths within `folder`, nearest first. */
async function* descend(folder: string, levels: number): AsyncGenerator<string> {
  const queue = [{ path: folder, level: 1 }];
  for (const { path, level } of queue) {
    for (const name of await peek(path)) {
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

export type NameTest = (name: string) => boolean;

/** Those that pass the first test which any does. */
export function bestMatches(paths: string[], tests: NameTest[]): string[] {
  return tests.map((test) => paths.filter((path) => test(basename(path)))).find(({ length }) => length > 0) ?? [];
}

/** The files that best pass for one which `folder` lacks: from there, from below, or from above if it is a version. */
export async function findStrays(folder: string, tests: NameTest[]): Promise<string[]> {
  const paths: string[] = [];
  for await (const path of descend(folder, 3)) paths.push(path);
  if (isVersion(basename(folder)))
    paths.push(...(await peek(dirname(folder))).map((name) => join(dirname(folder), name)));
  return bestMatches(paths, tests);
}

/** The ways in which a file gets a name other than `wanted`, likeliest first. */
export function misnamings(wanted: string): NameTest[] {
  const plain = (name: string) => name.normalize().toLowerCase().trim();
  // Another number is another file.
  const digits = (name: string) => name.replaceAll(/\D/g, '');
  return [
    (name) => [plain(wanted), `${plain(wanted)}.txt`].includes(plain(name)),
    (name) => usualName(wanted) !== undefined && usualName(name) === usualName(wanted),
    (name) => extname(name) === extname(wanted) && digits(name) === digits(wanted) && Boolean(nearest(name, [wanted])),
  ];
}

export const LIKELY_MODELS: NameTest[] = [(name) => DEFAULT_FILES.includes(name), isModelFile];

/** A command if there is one file, and else a choice that is left to the user. No target may exist. */
export async function moveFix(files: string[], targetOf: (file: string) => string): Promise<string | undefined> {
  const [file, another] = files;
  if (file === undefined) return undefined;
  if (another === undefined) return `run \`${await moveCommand(file, targetOf(file))}\``;
  return `move the right one of ${files.join(', ')} to ${[...new Set(files.map(targetOf))].join(' or ')}`;
}

/** Along with the weights that lie beside it. */
async function moveCommand(from: string, to: string): Promise<string> {
  const [{ dir, base, name, ext }, target] = [parse(from), parse(to)];
  const moves: [string, string][] = [[from, to]];
  for (const other of await peek(dir || '.')) {
    // ONNX names its weights inside the file, and OpenVINO after the file.
    if (ext === '.onnx' && dir !== target.dir && [`${base}.data`, `${base}_data`, `${name}.data`].includes(other))
      moves.push([join(dir, other), join(target.dir, other)]);
    if (ext === '.xml' && other === `${name}.bin`)
      moves.push([join(dir, other), join(target.dir, `${target.name}.bin`)]);
  }
  const commands = (await kindOf(target.dir || '.')) === 'missing' ? [`mkdir -p ${shellWord(target.dir)}`] : [];
  for (const [source, destination] of moves) {
    // A relative link would break on the way.
    const verb = dir !== target.dir && (await isLink(source)) ? 'cp -RL' : 'mv';
    if ((await kindOf(destination)) === 'missing')
      commands.push(`${verb} ${shellWord(source)} ${shellWord(destination)}`);
  }
  return commands.join(' && ');
}

export async function isLink(path: string): Promise<boolean> {
  return (await lstat(path).catch(() => undefined))?.isSymbolicLink() ?? false;
}
