/** What a folder is, and where a file that is not in its place has gone. */

import { basename, dirname, extname, join, parse } from 'node:path';
import { DEFAULT_FILES, usualName } from '../config/platforms.js';
import { kindOf, list } from '../files.js';
import { shellWord } from '../shell.js';
import { nearest } from '../suggest.js';
import { isVersion } from './versions.js';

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
  return (await peek(folder)).includes('config.pbtxt') && !(await isRepository(folder));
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

export async function findRepositoryBelow(folder: string): Promise<string | undefined> {
  for await (const path of descend(folder, 2)) if (await isRepository(path)) return path;
  return undefined;
}

/** The file that best passes for one which `folder` lacks: from there, from below, or from above if it is a version. */
export async function findStray(folder: string, tests: ((name: string) => boolean)[]): Promise<string | undefined> {
  const paths: string[] = [];
  for await (const path of descend(folder, 3)) paths.push(path);
  if (isVersion(basename(folder)))
    paths.push(...(await peek(dirname(folder))).map((name) => join(dirname(folder), name)));
  return tests.map((test) => paths.find((path) => test(basename(path)))).find(Boolean);
}

/** The ways in which a file gets a name other than `wanted`, likeliest first. */
export function misnamings(wanted: string): ((name: string) => boolean)[] {
  const plain = (name: string) => name.normalize().toLowerCase().trim();
  return [
    (name) => [plain(wanted), `${plain(wanted)}.txt`].includes(plain(name)),
    (name) => extname(name) === extname(wanted) && Boolean(nearest(name, [wanted])),
    (name) => usualName(wanted) !== undefined && usualName(name) === usualName(wanted),
  ];
}

/** A command that moves a file, along with the weights that lie beside it. */
export async function moveCommand(from: string, to: string): Promise<string> {
  const [{ dir, base, name, ext }, target] = [parse(from), parse(to)];
  const moves = [[from, to]];
  for (const other of await peek(dir || '.')) {
    // ONNX names its weights inside the file, and OpenVINO after the file.
    if (ext === '.onnx' && dir !== target.dir && other.startsWith(name) && other !== base && /data$/.test(other))
      moves.push([join(dir, other), join(target.dir, other)]);
    if (ext === '.xml' && other === `${name}.bin`)
      moves.push([join(dir, other), join(target.dir, `${target.name}.bin`)]);
  }
  const mkdir = (await kindOf(target.dir || '.')) === 'missing' ? [`mkdir -p ${shellWord(target.dir)}`] : [];
  return [...mkdir, ...moves.map((paths) => `mv ${paths.map(shellWord).join(' ')}`)].join(' && ');
}
