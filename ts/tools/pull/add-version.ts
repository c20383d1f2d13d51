/** Publishes a staged entry as a new version of one that was pulled before. */

import { rename } from 'node:fs/promises';
import { join } from 'node:path';
import { STEP_VERSIONS } from '../../backends/ensemble/backend.js';
import { LABELS_FILE } from '../../backends/steps/labels.js';
import { invalid } from '../../base/errors.js';
import { kindOf, readText } from '../../base/files.js';
import { printTensor } from '../../config/print.js';
import type { ModelConfig } from '../../config/schema.js';
import { TRAFFIC } from '../../config/traffic.js';
import { PULL_RECORD_FILE } from '../../repository/layout.js';
import type { StagingArea } from '../../repository/staging.js';
import {
  type ExistingModel,
  type NewVersion,
  planNewVersion,
  publishVersion,
  readExistingModel,
  stageConfig,
} from '../new-version.js';

const FIX = 'pass another --name to serve it beside the old one, or --force to replace that';

export interface VersionTarget {
  repository: string;
  name: string;
  /** The members that the earlier pull wrote. */
  earlier: readonly string[];
  percent: number;
}

/** Each member gets the version too, and the ensemble's version N calls version N of each. */
export async function addPulledVersion(
  staging: StagingArea,
  members: readonly string[],
  { repository, name, earlier, percent }: VersionTarget,
): Promise<NewVersion> {
  if (members.join() !== earlier.join()) {
    const [now, before] = [members, earlier].map((list) => list.join(', ') || 'none');
    throw invalid(`it cannot be a version of '${name}', whose steps are ${before}, and not ${now}; ${FIX}`);
  }
  const entry = await readExistingModel(repository, name);
  const planned = planNewVersion(entry, percent);
  const models = await Promise.all([...members, name].map((each) => readExistingModel(repository, each)));
  for (const model of models) {
    const each = model.name;
    if (model.versions.join() !== entry.versions.join())
      throw invalid(`'${each}' and '${name}' have different versions, so a new one cannot be paired; ${FIX}`);
    const staged = await readExistingModel(staging.models, each);
    const difference = await findDifference(model, staged);
    if (difference)
      throw invalid(`it cannot be a version of '${name}', since versions share a config, and ${difference}; ${FIX}`);
    await rename(join(staged.folder, '1'), join(staged.folder, planned.version));
    // Members reload before their ensemble, and until then the old ensemble's steps follow the members' own shares.
    if (each !== name) await stageConfig(staging, model, planNewVersion(entry, 0));
    else await stageConfig(staging, model, planned, members.length > 0 ? { [STEP_VERSIONS]: 'same' } : {});
  }
  const folder = join(staging.models, name);
  await rename(join(folder, PULL_RECORD_FILE), join(folder, planned.version, PULL_RECORD_FILE));
  await publishVersion(staging, repository, models, planned);
  return planned;
}

/** What the staged model needs that the existing one does not have, or the reverse. Tuning, such as instances, may differ. */
async function findDifference(model: ExistingModel, staged: ExistingModel): Promise<string | undefined> {
  const [before, now] = [model, staged].map(({ config }) => describeBehaviour(config, staged.text !== ''));
  const added = now?.find((line) => !before?.includes(line));
  if (added) return `'${model.name}' lacks \`${added}\``;
  const lost = before?.find((line) => !now?.includes(line));
  if (lost) return `'${model.name}' has \`${lost}\``;
  return (await readLabels(model)) === (await readLabels(staged)) ? undefined : 'its labels differ';
}

/** A model that is pulled with no config depends only on its file's name. */
function describeBehaviour(config: ModelConfig, isPulledWithConfig: boolean): string[] {
  const file = config.default_model_filename ? [`default_model_filename: ${config.default_model_filename}`] : [];
  if (!isPulledWithConfig) return file;
  const parameters = [...config.parameters].filter(([key]) => key !== TRAFFIC && key !== STEP_VERSIONS);
  return [
    ...file,
    `backend: ${config.backend || config.platform}`,
    ...config.input.map((tensor) => printTensor('input', tensor)),
    ...config.output.map((tensor) => printTensor('output', tensor)),
    ...parameters.map(([key, { string_value }]) => `${key}: ${string_value}`),
  ];
}

async function readLabels({ folder }: ExistingModel): Promise<string | undefined> {
  const file = join(folder, LABELS_FILE);
  return (await kindOf(file)) === 'file' ? (await readText(file)).replaceAll('\r', '').trimEnd() : undefined;
}
