/** Adds a model file as a new version of a model. All the versions are loaded first, with the config that they share. */

import { symlink } from 'node:fs/promises';
import { join, resolve } from 'node:path';
import type { ServerContext } from '../../backends/context.js';
import type { Diagnostic } from '../../base/diagnostic.js';
import { invalid, LoadError } from '../../base/errors.js';
import { list } from '../../base/files.js';
import { membersOf } from '../../config/ensemble.js';
import { withStaging } from '../../repository/staging.js';
import {
  CONFIG_FILE,
  type NewVersion,
  planNewVersion,
  publishVersion,
  readExistingModel,
  stageConfig,
} from '../new-version.js';
import { type AddModelRequest, copyFiles, listFiles, nameFor, tryLoading } from './add-model.js';

export interface AddVersionResult extends NewVersion {
  name: string;
  /** The diagnostics of the trial load. */
  diagnostics: Diagnostic[];
}

/** `percent` is the new version's share of the traffic. */
export async function addVersion(
  request: AddModelRequest,
  percent: number,
  context: ServerContext,
): Promise<AddVersionResult> {
  const { file, repository, name = nameFor(file), input, output, maxBatchSize } = request;
  if (input.length + output.length > 0 || maxBatchSize !== undefined)
    throw invalid("a new version has the model's config; leave out --input, --output and --max-batch-size");
  const model = await readExistingModel(repository, name);
  if (model.config.ensemble_scheduling)
    throw invalid(
      `'${name}' is an ensemble, which has no file; pass the name of one of its steps: ${membersOf(model.config).join(', ')}`,
    );
  const planned = planNewVersion(model, percent);
  const { main, copies } = await listFiles(file, context);
  const served = model.config.default_model_filename || main;
  return withStaging(repository, async (staging) => {
    const path = join(staging.models, name);
    // The trial leaves the old versions some traffic, since only those with a share have their tensors compared.
    await stageConfig(staging, model, planNewVersion(model, 50));
    await copyFiles(
      copies.map(([from, to]) => [from, to === main ? served : to]),
      join(path, planned.version),
    );
    for (const entry of await list(model.folder))
      if (entry !== CONFIG_FILE) await symlink(resolve(model.folder, entry), join(path, entry));
    const { diagnostics } = await tryLoading({ name, path }, model.folder, context).catch((error) => {
      if (!(error instanceof LoadError)) throw error;
      const rule = `the versions of '${name}' share its config and its tensors, so leave those as they are`;
      throw new LoadError(
        `nothing was written; ${rule}, and add a file that does not fit under another --name`,
        error.diagnostics,
      );
    });
    await stageConfig(staging, model, planned);
    await publishVersion(staging, repository, model, planned);
    return { ...planned, name, diagnostics };
  });
}
