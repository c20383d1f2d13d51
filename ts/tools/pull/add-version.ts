/** Publishes a staged entry as a new version of one that was pulled before. */

import { mkdir, rename, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { invalid } from '../../base/errors.js';
import { list } from '../../base/files.js';
import { printTensor } from '../../config/print.js';
import type { ModelConfig } from '../../config/schema.js';
import { VERSION_MODELS, versionModelsOf } from '../../config/version-models.js';
import { PULL_RECORD_FILE } from '../../repository/layout.js';
import type { StagingArea } from '../../repository/staging.js';
import { type ExistingModel, type NewVersion, publishVersion, readExistingModel, stageConfig } from '../new-version.js';

/** The model that a pull adds a version to. */
export interface VersionTarget {
  existing: ExistingModel;
  planned: NewVersion;
}

/** The name to pull under. A pipeline's new version is an entry of its own, since its steps need their own configs. */
export function stagedName({ existing: { name, config }, planned }: VersionTarget): string {
  return config.ensemble_scheduling ? `${name}-v${planned.version}` : name;
}

/** `members` are those of the staged entry. */
export async function addPulledVersion(
  staging: StagingArea,
  repository: string,
  members: readonly string[],
  target: VersionTarget,
): Promise<void> {
  const { existing, planned } = target;
  const staged = await readExistingModel(staging.models, stagedName(target));
  const isPipeline = Boolean(existing.config.ensemble_scheduling);
  const difference = await (isPipeline ? comparePipelines(existing, staged) : compareLanguageModels(existing, staged));
  if (difference)
    throw invalid(
      `it cannot be a version of '${existing.name}', since ${difference}; to serve it beside that, pass another --name instead of --new-version`,
    );
  const folder = join(staging.models, existing.name, planned.version);
  if (!isPipeline) {
    await rename(join(staged.folder, '1'), folder);
    await rename(join(staged.folder, PULL_RECORD_FILE), join(folder, PULL_RECORD_FILE));
    await stageConfig(staging, existing, planned);
    return publishVersion(staging, repository, existing, planned);
  }
  await mkdir(folder, { recursive: true });
  await writeFile(join(folder, '.gitkeep'), '');
  const models = [...versionModelsOf(existing.config), [planned.version, staged.name]];
  await stageConfig(staging, existing, planned, { [VERSION_MODELS]: models.map((pair) => pair.join('=')).join(', ') });
  return publishVersion(staging, repository, existing, planned, [...members, staged.name]);
}

function comparePipelines(existing: ExistingModel, staged: ExistingModel): string | undefined {
  const describe = ({ input, output }: ModelConfig) => [
    ...input.map((tensor) => printTensor('input', tensor)),
    ...output.map((tensor) => printTensor('output', tensor)),
  ];
  const [before, now] = [describe(existing.config), describe(staged.config)];
  const only = (own: string[], other: string[]) => own.filter((line) => !other.includes(line)).join(' ') || 'nothing';
  if (before.join() === now.join()) return undefined;
  return `callers expect the same tensors: it has ${only(now, before)} in place of ${only(before, now)}`;
}

/** All language models have the same tensors. Only a load could compare those of any other single model. */
async function compareLanguageModels(existing: ExistingModel, staged: ExistingModel): Promise<string | undefined> {
  const ggufFiles = async ({ folder, versions }: ExistingModel) =>
    (await list(join(folder, String(versions.at(-1))))).filter((file) => file.endsWith('.gguf'));
  const [before = [], now = []] = await Promise.all([existing, staged].map(ggufFiles));
  if (before.length === 0 || now.length === 0)
    return 'pull adds versions to pipelines and language models, each of its own kind, and `nereid init` to other models';
  const [wanted, given] = [existing, staged].map(({ config }) => config.default_model_filename || 'model.gguf');
  return wanted === given ? undefined : `versions share a config, and its file is ${given}, not ${wanted}`;
}
