/** Writes a form of the model as an entry of a repository: to try it, with links, or to keep, with copies. */

import { constants, cp, mkdir, symlink, writeFile } from 'node:fs/promises';
import { dirname, join, resolve } from 'node:path';
import { kindOf, list, readText } from '../../base/files.js';
import { printConfig } from '../../config/print.js';
import type { ModelConfig } from '../../config/schema.js';
import { PULL_RECORD_FILE } from '../../repository/layout.js';
import { isVersion } from '../../repository/versions.js';
import { withLoneRows } from './candidate-config.js';
import type { EntryLocation } from './serving-processes.js';
import type { SourceModel, StoredModel } from './source-model.js';

export const RECORD_FILE = 'nereid-optimize.json';

/** The converted model in one of its forms. */
export interface NetworkForm {
  config: ModelConfig;
  /** The folder whose files become its version's. */
  files: string;
}

/** What a model's folder holds for the original alone. */
const NOT_CARRIED = ['config.pbtxt', 'configs', PULL_RECORD_FILE, RECORD_FILE];

/** The new name of each model that an entry called `name` needs. An entry to keep has its own copy of its members. */
export function planNames(
  { entry, members, network }: SourceModel,
  name: string,
  isKept: boolean,
): Map<string, string> {
  const isOwn = (member: StoredModel) => member.name.startsWith(`${entry.name}-`);
  const renamed = members.filter((member) => member === network || (isKept && isOwn(member)));
  const rename = (member: StoredModel) =>
    isOwn(member) ? name + member.name.slice(entry.name.length) : `${name}-${member.name}`;
  return new Map([...renamed.map((member): [string, string] => [member.name, rename(member)]), [entry.name, name]]);
}

export async function layOut(
  sourceModel: SourceModel,
  form: NetworkForm,
  { repository, name, isKept }: { repository: string; name: string; isKept: boolean },
): Promise<EntryLocation> {
  const { entry, members, network } = sourceModel;
  const names = planNames(sourceModel, name, isKept);
  const place = async (from: string, to: string) => {
    await mkdir(dirname(to), { recursive: true });
    if (isKept) await cp(from, to, { recursive: true, dereference: true, mode: constants.COPYFILE_FICLONE });
    else await symlink(resolve(from), to);
  };

  for (const model of [...members, entry].filter((each) => names.has(each.name))) {
    const folder = join(repository, names.get(model.name) as string);
    await mkdir(folder, { recursive: true });
    const isCarried = (file: string) => !NOT_CARRIED.includes(file) && !(model === network && isVersion(file));
    for (const file of (await list(model.folder)).filter(isCarried))
      await place(join(model.folder, file), join(folder, file));
    if (model === network) await place(form.files, join(folder, model.version));
    const config = model === network ? form.config : model === entry ? rewire(entry.config, names, form) : model.config;
    await writeFile(join(folder, 'config.pbtxt'), printConfig(config));
  }

  const record = join(entry.folder, PULL_RECORD_FILE);
  if (isKept && (await kindOf(record)) === 'file') {
    const pulled = {
      ...JSON.parse(await readText(record)),
      members: [...names.values()].filter((each) => each !== name),
    };
    await writeFile(join(repository, name, PULL_RECORD_FILE), `${JSON.stringify(pulled, null, 2)}\n`);
  }
  return {
    repositories: [repository, ...sourceModel.repositories],
    entry: name,
    network: names.get(network.name) as string,
  };
}

/** Points an ensemble at the renamed members. It may take no more rows at once than its network does. */
function rewire(ensemble: ModelConfig, names: Map<string, string>, { config }: NetworkForm): ModelConfig {
  const scheduling = ensemble.ensemble_scheduling;
  const step =
    scheduling?.step.map((each) => ({ ...each, model_name: names.get(each.model_name) ?? each.model_name })) ?? [];
  const rewired = { ...ensemble, ensemble_scheduling: scheduling && { ...scheduling, step } };
  return config.max_batch_size === 1 ? withLoneRows(rewired) : rewired;
}
