/** Reads one model's folder: its config, its versions and the files that the config names. */

import { isAbsolute, join, relative } from 'node:path';
import { parseJsonConfig } from '../config/from-json.js';
import { parseConfig } from '../config/parse.js';
import { DEFAULT_FILES, fillPlatform, usualName } from '../config/platforms.js';
import { at, create, type ModelConfig } from '../config/schema.js';
import type { Location, Report } from '../diagnostic.js';
import { kindOf, list, readText } from '../files.js';
import { nearest } from '../suggest.js';
import { isClutter, type ModelFolder } from './scan.js';
import { isVersion, selectVersions } from './versions.js';

const OTHER_FOLDERS = ['configs', 'warmup', 'initial_state'];

export interface ReadOptions {
  modelConfigName?: string;
  autoCompleteConfig: boolean;
  /** JSON, in place of any file. */
  config?: string | undefined;
}

export interface ModelOnDisk {
  /** With its name, backend and platform filled in. */
  config: ModelConfig;
  /** Those that the policy selects, in rising order. */
  versions: bigint[];
}

export async function readModel(
  folder: ModelFolder,
  options: ReadOptions,
  report: Report,
): Promise<ModelOnDisk | undefined> {
  const { name, path } = folder;
  if (folder.namesakes.length > 0) {
    const problem = `model '${name}' is not unique across all model repositories: it is also at ${folder.namesakes.join(', ')}`;
    return report.error('duplicate-model', undefined, problem, 'rename or remove all but one');
  }
  const names = await list(path);
  const config = await readConfig(folder, names, options, report);
  if (!config) return undefined;
  if (config.name && config.name !== name) {
    const problem = `unexpected directory name '${name}' for model '${config.name}', directory name must equal model name`;
    report.error('name-mismatch', at(config, 'name'), problem, `write \`name: "${name}"\`, or remove the line`);
  }
  config.name ||= name;

  const { present, fix } = await findVersions(path, names, report);
  // An ensemble's version folder is empty, and git and object stores drop those.
  const isBare = config.platform === 'ensemble' && present.length === 0;
  const versions = selectVersions(config, isBare ? [1n] : present, report);
  const newest = versions.at(-1);
  if (newest === undefined) {
    const problem = `at least one version must be available under the version policy of model '${config.name}'`;
    if (present.length === 0) report.error('no-version', { file: path }, problem, fix);
    else
      report.error(
        'no-version',
        at(config, 'version_policy'),
        problem,
        `the policy selects none of ${present.join(', ')}`,
      );
    if (!config.backend && !config.platform) return undefined;
  }
  const files = newest === undefined ? [] : await list(join(path, String(newest)));
  if (files.includes('config.pbtxt') && !names.includes('config.pbtxt')) {
    const file = join(path, String(newest), 'config.pbtxt');
    report.warning('unread-config', { file }, 'a config in a version folder is not read', `move it to ${path}`);
  }
  fillPlatform(config, files, report);
  return { config, versions };
}

async function readConfig(
  { name, path }: ModelFolder,
  names: string[],
  options: ReadOptions,
  report: Report,
): Promise<ModelConfig | undefined> {
  if (options.config !== undefined) return parseJsonConfig(options.config, report);
  const alternative = options.modelConfigName ? [join(path, 'configs', `${options.modelConfigName}.pbtxt`)] : [];
  for (const file of [...alternative, join(path, 'config.pbtxt')]) {
    if ((await kindOf(file)) === 'file') return parseConfig(await readText(file), file, report);
  }
  const lookalike = names.find((entry) => /pbtxt/i.test(entry) || nearest(entry, ['config.pbtxt']));
  if (lookalike) {
    const fix =
      lookalike === 'config.pbtxt' ? 'it must be a file, or a link to one that exists' : 'rename it to config.pbtxt';
    report.warning('unread-config', { file: join(path, lookalike) }, 'this looks like a config, but is not read', fix);
  }
  if (options.autoCompleteConfig) return create('ModelConfig');
  const fix = 'write a config.pbtxt, or leave config auto-completion on';
  return report.error('no-config', undefined, `model configuration is not provided for model '${name}'`, fix);
}

/** The version folders in rising order, and what to do if there are none. */
async function findVersions(
  path: string,
  names: string[],
  report: Report,
): Promise<{ present: bigint[]; fix: string }> {
  const present: bigint[] = [];
  let fix = `put the model in a folder named for its version, such as ${join(path, '1')}`;
  for (const name of names.filter((entry) => !isClutter(entry) && !OTHER_FOLDERS.includes(entry))) {
    const entry = join(path, name);
    if (DEFAULT_FILES.includes(name)) fix = `move ${name} into ${join(path, '1')}`;
    else if ((await kindOf(entry)) !== 'folder') continue;
    else if (isVersion(name)) present.push(BigInt(name));
    else if ((await list(entry)).some((inner) => inner === 'config.pbtxt' || isVersion(inner))) {
      fix = `this folder holds models of its own; pass --model-repository=${path}`;
    } else {
      fix = `rename '${name}' to a plain number, such as ${/[1-9]\d*/.exec(name)?.[0] ?? 1}`;
      report.warning(
        'skipped-version',
        { file: entry },
        `folder '${name}' is not a version, and is skipped`,
        `if it is one, ${fix}`,
      );
    }
  }
  return { present: present.sort((a, b) => (a < b ? -1 : 1)), fix };
}

/** The path of a file that a config names, which must exist and lie within `folder`. */
export async function findFile(
  folder: string,
  name: string,
  place: Location | undefined,
  report: Report,
): Promise<string | undefined> {
  const file = join(folder, name);
  if (isAbsolute(name) || relative(folder, file).split('/')[0] === '..') {
    return report.error(
      'path-escape',
      place,
      `'${name}' is outside ${folder}`,
      'move the file there, and give its name alone',
    );
  }
  if ((await kindOf(file)) !== 'missing') return file;
  const names = (await list(folder)).filter((entry) => !isClutter(entry));
  const lookalike = names.find((entry) => usualName(entry) === name);
  const rename = lookalike ? `; rename it to ${name}, or write \`default_model_filename: "${lookalike}"\`` : '';
  const fix = names.includes(name)
    ? 'it is a link that leads nowhere'
    : `that folder has ${lookalike ?? (names.join(', ') || 'no files')}${rename}`;
  return report.error('missing-file', place, `${file} does not exist`, fix);
}

/** Each output's class names, in the order of the outputs. */
export async function readLabels(
  config: ModelConfig,
  folder: string,
  report: Report,
): Promise<(string[] | undefined)[]> {
  return Promise.all(
    config.output.map(async (output) => {
      const file =
        output.label_filename && (await findFile(folder, output.label_filename, at(output, 'label_filename'), report));
      if (!file) return undefined;
      const labels = (await readText(file)).split('\n').map((label) => label.trimEnd());
      if (!labels.some(Boolean))
        report.warning('no-labels', { file }, 'this file has no labels', 'write one on each line');
      return labels;
    }),
  );
}
