/** Finds a model's version folders, and suggests fixes for misnamed ones. */

import { basename, join } from 'node:path';
import type { DiagnosticCollector } from '../base/diagnostic.js';
import { kindOf } from '../base/files.js';
import { repositoryFlag, shellWord } from '../base/shell.js';
import { usualName } from '../config/platforms.js';
import { reportBrokenLink } from './access.js';
import {
  bestMatches,
  isClutter,
  isLink,
  isModelFile,
  isRepository,
  listQuietly,
  MODEL_NAME_TESTS,
  moveFix,
} from './layout.js';
import { intendedVersion, isVersion } from './versions.js';

const OTHER_FOLDERS = ['configs', 'warmup', 'initial_state'];

/** Why a model has no version folder, and how to fix that. */
interface MissingVersionExplanation {
  cause: string;
  fix: string;
  /**
   * Whether the folder's contents show that a version was intended. If not, the model may be an ensemble, which needs
   * none.
   */
  isCertain: boolean;
}

/** Lists a model's versions in ascending order, or says why it has none. `fileName` is its `default_model_filename`. */
export async function findVersions(
  path: string,
  names: string[],
  fileName: string | undefined,
  report: DiagnosticCollector,
): Promise<{ present: bigint[]; missing?: MissingVersionExplanation }> {
  const present: bigint[] = [];
  const others: string[] = [];
  for (const name of names.filter((entry) => !isClutter(entry) && !OTHER_FOLDERS.includes(entry))) {
    const entry = join(path, name);
    const kind = await kindOf(join(path, name));
    if (kind === 'missing' && isVersion(name)) await reportBrokenLink(entry, 'warning', report);
    if (kind !== 'folder' || isModelFile(name)) continue;
    if (isVersion(name)) present.push(BigInt(name));
    else if (intendedVersion(name) || (await listQuietly(entry)).some(isModelFile)) others.push(name);
  }
  const renames = suggestRenames(path, others, names);
  if (present.length === 0) return { present, missing: await explainNoVersion(path, names, fileName, renames) };
  for (const [name, { command, keepsNumber }] of renames) {
    // A link such as `latest` is an alias of an existing version, and needs no warning.
    if (await isLink(join(path, name))) continue;
    const problem = `folder '${name}' is skipped, since ${namingRule([name])}`;
    const fix = keepsNumber
      ? `to serve it, run \`${command}\``
      : 'if it is a version, give it a free number; the highest is served';
    report.warning('skipped-version', { file: join(path, name) }, problem, fix);
  }
  return { present: present.sort((a, b) => (a < b ? -1 : 1)) };
}

/** The rule for a version's name, with the part of it that these names break. */
function namingRule(names: string[]): string {
  const numbers = names.filter((name) => /^\d+$/.test(name));
  const limits = new Set(numbers.map((name) => (name.startsWith('0') ? ' with no leading zero' : ' below 2^63')));
  return `a version's name is a plain number${[...limits].join(' and')}`;
}

/** The command that would turn each misnamed folder into a version, by the folder's name. */
type SuggestedRenames = Map<string, { command: string; keepsNumber: boolean }>;

/**
 * Suggests a version for each misnamed folder: the number in its name if that is free, or else the next free number.
 */
function suggestRenames(path: string, folders: string[], names: string[]): SuggestedRenames {
  const taken = new Set(names.filter(isVersion).map(Number));
  const renames: SuggestedRenames = new Map();
  for (const name of folders.toSorted((a, b) => Number(!intendedVersion(a)) - Number(!intendedVersion(b)))) {
    const own = intendedVersion(name);
    const version = own && !taken.has(own) ? own : Math.max(0, ...taken) + 1;
    taken.add(version);
    const command = `mv ${shellWord(join(path, name))} ${shellWord(join(path, String(version)))}`;
    renames.set(name, { command, keepsNumber: version === own });
  }
  return renames;
}

async function explainNoVersion(
  path: string,
  names: string[],
  fileName: string | undefined,
  renames: SuggestedRenames,
): Promise<MissingVersionExplanation> {
  const certain = (cause: string, fix: string) => ({ cause, fix, isCertain: true });
  if (await isRepository(path)) return certain('this folder holds models of its own', `pass ${repositoryFlag(path)}`);
  if (renames.size > 0) {
    const cause = `${namingRule([...renames.keys()])}, so '${[...renames.keys()].join("', '")}' must be renamed`;
    return certain(cause, `run \`${[...renames.values()].map(({ command }) => command).join(' && ')}\``);
  }
  const first = join(path, '1');
  if ((await kindOf(first)) === 'file')
    return certain("'1' is a file", "make it a folder, with the model's file inside");
  const paths = names.filter((name) => !isClutter(name)).map((name) => join(path, name));
  const files = bestMatches(paths, [(name) => name === fileName, ...MODEL_NAME_TESTS]);
  const move = await moveFix(files, (file) => join(first, fileName || (usualName(file) ?? basename(file))));
  if (move) return certain(`${files.map((file) => basename(file)).join(' or ')} is outside a version folder`, move);
  const fix = `run \`mkdir ${shellWord(first)}\`, and put the model's file there, if it has one`;
  return { cause: 'it has no version folder', fix, isCertain: false };
}
