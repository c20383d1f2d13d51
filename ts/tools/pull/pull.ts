/** Adds a model from Hugging Face's hub to a repository. Nothing is written unless it loads and runs. */

import { join, posix } from 'node:path';
import { renderDiagnostic } from '../../base/diagnostic.js';
import { invalid, LoadError, messageOf, NereidError } from '../../base/errors.js';
import { kindOf } from '../../base/files.js';
import { present, withStaging } from '../../repository/staging.js';
import { createServer } from '../../server/create.js';
import { type ModelDownloadRequest, type PulledModel, writeEntry, writePipeline } from './entry.js';
import { HubClient, type HubOptions } from './hub.js';
import { chooseOnnx } from './onnx.js';
import { paddingChangesAnswers } from './padding-trial.js';
import { planPipeline } from './pipeline.js';
import { readMembers } from './record.js';
import { isModelId, Snapshot } from './snapshot.js';

export interface PullOptions extends HubOptions, Pick<ModelDownloadRequest, 'progress' | 'warn'> {
  /** The model's id on the hub, as `OWNER/MODEL`. */
  model: string;
  repository: string;
  revision?: string;
  file?: string;
  name?: string;
  task?: ModelDownloadRequest['task'];
  force?: boolean;
}

/** The smallest inputs that show a pipeline to work. The image is a PNG of one pixel. */
const SAMPLES = {
  text: 'Hello, world.',
  image: 'iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGNoAAAAggCBd81ytgAAAABJRU5ErkJggg==',
};

export async function pullModel(options: PullOptions): Promise<PulledModel & { name: string; commit: string }> {
  const { model, repository, name = posix.basename(model), task, progress, warn } = options;
  if (!isModelId(model)) throw invalid(`'${model}' is not OWNER/MODEL, such as Xenova/all-MiniLM-L6-v2`);
  if (!/^\w[\w.-]*$/.test(name)) throw invalid(`--name takes letters, digits, '_', '-' and '.', got '${name}'`);
  if ((await kindOf(repository)) === 'file')
    throw invalid(`${repository} is a file; --model-repository takes a folder`);
  await findReplaced(options, [name]);
  const earlier = await readMembers(repository, name);

  const hub = await HubClient.connect(options);
  try {
    const snapshot = await Snapshot.open(hub, model, options.revision);
    const onnx = chooseOnnx(snapshot, options.file);
    return await withStaging(repository, async (staging) => {
      const entry = await writeEntry({ hub, snapshot, onnx, name, task, folder: staging.models, progress, warn });
      // Models that no earlier pull of this name wrote are never replaced, even with --force.
      const [conflicting] = await present(
        repository,
        entry.members.filter((member) => !earlier.includes(member)),
      );
      if (conflicting) {
        const problem = `${join(repository, conflicting)} is already there, and no pull of '${name}' wrote it`;
        throw new NereidError('ALREADY_EXISTS', `${problem}; move it, or pass another --name`);
      }
      const replaced = await findReplaced(options, [name, ...earlier]);
      await verifyEntry(options, staging.models, name, entry);
      options.signal.throwIfAborted();
      // The ensemble goes last, so that a server which is watching never finds it without its members.
      staging.publish([...entry.members, name], replaced);
      return { ...entry, name, commit: snapshot.commit };
    });
  } finally {
    await hub.close();
  }
}

async function findReplaced({ repository, force }: PullOptions, names: string[]): Promise<string[]> {
  const taken = await present(repository, names);
  if (force || taken.length === 0) return taken;
  const paths = taken.map((name) => join(repository, name)).join(', ');
  throw new NereidError('ALREADY_EXISTS', `${paths} is already there; pass --force to replace it, or another --name`);
}

/**
 * Loads the staged models and runs a request, to be sure that they serve.
 * If padding changes answers, it is turned off.
 */
async function verifyEntry(options: PullOptions, folder: string, name: string, entry: PulledModel): Promise<void> {
  const { model, warn } = options;
  const { spec } = entry;
  const preprocessing = spec?.preprocessing;
  const tidy = (text: string) => text.replaceAll(`${folder}/`, '');
  const server = await createServer({ modelRepository: folder }).catch((error) => {
    const errors = error instanceof LoadError && error.diagnostics.filter(({ severity }) => severity === 'error');
    const causes = errors ? errors.map(renderDiagnostic).join('\n') : messageOf(error);
    throw invalid(`${model} does not load, so nothing was written\n${tidy(causes)}`);
  });
  let isSensitive = false;
  try {
    // One pixel is no test of a model that takes images at their own size.
    if (
      preprocessing &&
      (preprocessing.kind === 'text' || preprocessing.recipe.size || preprocessing.recipe.shortestEdge)
    )
      await server.infer(name, {
        inputs: { [preprocessing.kind]: { data: [SAMPLES[preprocessing.kind]], shape: [1, 1] } },
      });
    if (spec && preprocessing?.kind === 'text' && planPipeline(spec).maxBatchSize > 1)
      isSensitive = await paddingChangesAnswers(server, name);
    for (const diagnostic of isSensitive ? [] : server.models.flatMap(({ diagnostics }) => diagnostics))
      if (diagnostic.severity === 'warning') warn(tidy(renderDiagnostic(diagnostic).replace(/^warning: /, '')));
  } catch (error) {
    throw invalid(`${model} loads but does not run, so nothing was written: ${messageOf(error)}`);
  } finally {
    await server.close();
  }
  if (!isSensitive || !spec || preprocessing?.kind !== 'text') return;
  const unpadded = { ...spec, preprocessing: { ...preprocessing, failedPaddingTrial: true } };
  await writePipeline(folder, name, unpadded);
  await verifyEntry(options, folder, name, { ...entry, spec: unpadded });
}
