/** The versions that a model's folder has, and what to do about what was meant as one. */

import { basename, join } from 'node:path';
import type { Report } from '../base/diagnostic.js';
import { kindOf } from '../base/files.js';
import { repositoryFlag, shellWord } from '../base/shell.js';
import { usualName } from '../config/platforms.js';
import { reportBrokenLink } from './access.js';
import { bestMatches, isClutter, isLink, isModelFile, isRepository, LIKELY_MODELS, moveFix, peek } from './layout.js';
import { isVersion, meantVersion } from './versions.js';

const OTHER_FOLDERS = ['configs', 'warmup', 'initial_state'];

interface Lack {
  cause: string;
  fix: string;
  /** Whether something in the folder shows that a version was meant, so that it is no ensemble's. */
  isCertain: boolean;
}

/** `present` is in rising order, and `lack` says why it is empty. `fileName` is the one that the config gives. */
export async function findVersions(
  path: string,
  names: string[],
  fileName: string | undefined,
  report: Report,
): Promise<{ present: bigint[]; lack?: Lack }> {
  const [present, others] = [[] as bigint[], [] as string[]];
  for (const name of names.filter((entry) => !isClutter(entry) && !OTHER_FOLDERS.includes(entry))) {
    const [entry, kind] = [join(path, name), await kindOf(join(path, name))];
    if (kind === 'missing' && isVersion(name)) await reportBrokenLink(entry, 'warning', report);
    if (kind !== 'folder' || isModelFile(name)) continue;
    if (isVersion(name)) present.push(BigInt(name));
    else if (meantVersion(name) || (await peek(entry)).some(isModelFile)) others.push(name);
  }
  const renames = planRenames(path, others, names);
  if (present.length === 0) return { present, lack: await explainLack(path, names, fileName, renames) };
  for (const [name, { command, keepsNumber }] of renames) {
    // Such as `latest`, which names a version that is there.
    if (await isLink(join(path, name))) continue;
    const problem = `folder '${name}' is skipped, since a version's name is a plain number`;
    const fix = keepsNumber
      ? `to serve it, run \`${command}\``
      : 'if it is a version, give it a free number; the highest is served';
    report.warning('skipped-version', { file: join(path, name) }, problem, fix);
  }
  return { present: present.sort((a, b) => (a < b ? -1 : 1)) };
}

type Renames = Map<string, { command: string; keepsNumber: boolean }>;

/** Each folder gets the number in its name, or else the next that is free. */
function planRenames(path: string, folders: string[], names: string[]): Renames {
  const [taken, renames]: [Set<number>, Renames] = [new Set(names.filter(isVersion).map(Number)), new Map()];
  for (const name of folders.toSorted((a, b) => Number(!meantVersion(a)) - Number(!meantVersion(b)))) {
    const own = meantVersion(name);
    const version = own && !taken.has(own) ? own : Math.max(0, ...taken) + 1;
    taken.add(version);
    const command = `mv ${shellWord(join(path, name))} ${shellWord(join(path, String(version)))}`;
    renames.set(name, { command, keepsNumber: version === own });
  }
  return renames;
}

async function explainLack(
  path: string,
  names: string[],
  fileName: string | undefined,
  renames: Renames,
): Promise<Lack> {
  const certain = (cause: string, fix: string) => ({ cause, fix, isCertain: true });
  if (await isRepository(path)) return certain('this folder holds models of its own', `pass ${repositoryFlag(path)}`);
  if (renames.size > 0) {
    const cause = `a version's name is a plain number, so '${[...renames.keys()].join("', '")}' must be renamed`;
    return certain(cause, `run \`${[...renames.values()].map(({ command }) => command).join(' && ')}\``);
  }
  const first = join(path, '1');
  if ((await kindOf(first)) === 'file')
    return certain("'1' is a file", "make it a folder, with the model's file inside");
  const paths = names.filter((name) => !isClutter(name)).map((name) => join(path, name));
  const files = bestMatches(paths, [(name) => name === fileName, ...LIKELY_MODELS]);
  const move = await moveFix(files, (file) => join(first, fileName || (usualName(file) ?? basename(file))));
  if (move) return certain(`${files.map((file) => basename(file)).join(' or ')} is outside a version folder`, move);
  const fix = `run \`mkdir ${shellWord(first)}\`, and put the model's file there, if it has one`;
  return { cause: 'it has no version folder', fix, isCertain: false };
}
