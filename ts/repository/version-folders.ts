/** The versions that a model's folder has, and what to do about what was meant as one. */

import { join } from 'node:path';
import { usualName } from '../config/platforms.js';
import type { Report } from '../diagnostic.js';
import { kindOf } from '../files.js';
import { repositoryFlag, shellWord } from '../shell.js';
import { reportBrokenLink } from './access.js';
import { hasVersions, isClutter, isModelFile, isRepository, moveCommand, peek } from './layout.js';
import { isVersion } from './versions.js';

const OTHER_FOLDERS = ['configs', 'warmup', 'initial_state'];

interface Lack {
  cause: string;
  fix: string;
  /** Whether something in the folder shows that a version was meant, so that it is no ensemble's. */
  isCertain: boolean;
}

/** `present` is in rising order, and `lack` says why it is empty. */
export async function findVersions(
  path: string,
  names: string[],
  report: Report,
): Promise<{ present: bigint[]; lack?: Lack }> {
  const [present, others] = [[] as bigint[], [] as string[]];
  for (const name of names.filter((entry) => !isClutter(entry) && !OTHER_FOLDERS.includes(entry))) {
    const kind = await kindOf(join(path, name));
    if (kind === 'missing' && isVersion(name)) await reportBrokenLink(join(path, name), 'warning', report);
    if (kind !== 'folder' || isModelFile(name)) continue;
    if (isVersion(name)) present.push(BigInt(name));
    else others.push(name);
  }
  const renames = await planRenames(path, others, names);
  if (present.length === 0) return { present, lack: await explainLack(path, names, renames) };
  for (const [name, command] of renames) {
    const problem = `folder '${name}' is skipped, since a version's name is a plain number`;
    report.warning('skipped-version', { file: join(path, name) }, problem, `to serve it, run \`${command}\``);
  }
  return { present: present.sort((a, b) => (a < b ? -1 : 1)) };
}

/** For each folder that looks like a version, the command that gives it its own number, or else the next that is free. */
async function planRenames(path: string, folders: string[], names: string[]): Promise<Map<string, string>> {
  const [taken, renames] = [new Set(names.filter(isVersion).map(Number)), new Map<string, string>()];
  const numberIn = (name: string) => Number(/^(?:v|version)?[-_ ]?(\d{1,15})/i.exec(name)?.[1] ?? 0);
  for (const name of folders.toSorted((a, b) => Number(!numberIn(a)) - Number(!numberIn(b)))) {
    const folder = join(path, name);
    if ((await hasVersions(folder)) || !(numberIn(name) || (await peek(folder)).some(isModelFile))) continue;
    const version = numberIn(name) && !taken.has(numberIn(name)) ? numberIn(name) : Math.max(0, ...taken) + 1;
    taken.add(version);
    renames.set(name, `mv ${shellWord(folder)} ${shellWord(join(path, String(version)))}`);
  }
  return renames;
}

async function explainLack(path: string, names: string[], renames: Map<string, string>): Promise<Lack> {
  const certain = (cause: string, fix: string) => ({ cause, fix, isCertain: true });
  if (await isRepository(path)) return certain('this folder holds models of its own', `pass ${repositoryFlag(path)}`);
  if (renames.size > 0) {
    const cause = `a version's name is a plain number, so '${[...renames.keys()].join("', '")}' must be renamed`;
    return certain(cause, `run \`${[...renames.values()].join(' && ')}\``);
  }
  const [first, file] = [join(path, '1'), names.find((name) => !isClutter(name) && isModelFile(name))];
  if (file) {
    const command = await moveCommand(join(path, file), join(first, usualName(file) ?? file));
    return certain(`${file} is outside a version folder`, `run \`${command}\``);
  }
  const fix = `run \`mkdir ${shellWord(first)}\`, and put the model's file there, if it has one`;
  return { cause: 'it has no version folder', fix, isCertain: false };
}
