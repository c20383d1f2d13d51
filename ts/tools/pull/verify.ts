/** Loads and runs the staged models before they are published. */

import { renderDiagnostic } from '../../base/diagnostic.js';
import { invalid, LoadError, messageOf } from '../../base/errors.js';
import type { ServerOptions } from '../../options/options.js';
import { createServer } from '../../server/create.js';
import type { Server } from '../../server/types.js';
import { type Comparison, compare } from './comparison.js';
import { type EntryTarget, type PulledModelSummary, writePipeline } from './entry.js';
import type { Reference } from './library.js';
import { paddingChangesAnswers } from './padding-trial.js';
import { planPipeline } from './pipeline.js';

export interface VerifyRequest extends EntryTarget {
  /** The model as error messages name it. */
  model: string;
  reference: Reference | undefined;
  warn(message: string): void;
}

/** The smallest inputs that show a pipeline to work. The image is a PNG of one pixel. */
const SAMPLES = {
  text: 'Hello, world.',
  image: 'iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGNoAAAAggCBd81ytgAAAABJRU5ErkJggg==',
};

/**
 * Loads the staged models and runs a request, to be sure that they serve. If padding changes answers, it is turned off.
 * Returns how they compare with the reference, if there is one.
 */
export async function verifyEntry(
  request: VerifyRequest,
  { spec }: Pick<PulledModelSummary, 'spec'>,
): Promise<Comparison | undefined> {
  const { folder, name, reference } = request;
  const preprocessing = spec?.preprocessing;
  let isSensitive = false;
  // A pipeline that is tried again would give its warnings twice.
  const warn = (message: string) => isSensitive || request.warn(message);
  const comparison = await loadStaged({ ...request, warn }, async (server) => {
    const pipeline = spec && planPipeline(spec);
    const inputs = pipeline?.inputs.filter(({ optional }) => !optional) ?? [];
    // One pixel is no test of a model that takes images at their own size.
    if (
      preprocessing &&
      (preprocessing.kind === 'text' || preprocessing.recipe.size || preprocessing.recipe.shortestEdge)
    ) {
      const sample = { data: [SAMPLES[preprocessing.kind]], shape: [1, 1] };
      await server.infer(name, { inputs: Object.fromEntries(inputs.map((input) => [input.as ?? input.name, sample])) });
    }
    if (pipeline && preprocessing?.kind === 'text' && pipeline.maxBatchSize > 1)
      isSensitive = await paddingChangesAnswers(server, name, inputs.length > 1);
    return spec && reference && !isSensitive ? compare(server, name, spec, reference) : undefined;
  });
  if (!isSensitive || !spec || preprocessing?.kind !== 'text') return comparison;
  const unpadded = { ...spec, preprocessing: { ...preprocessing, failedPaddingTrial: true } };
  await writePipeline(folder, name, unpadded);
  return verifyEntry(request, { spec: unpadded });
}

/** Serves the staged models while `run` tries them, and then passes their warnings on. */
export async function loadStaged<T>(
  {
    model,
    folder,
    warn,
    backendConfig,
  }: Pick<VerifyRequest, 'model' | 'folder' | 'warn'> & Pick<ServerOptions, 'backendConfig'>,
  run: (server: Server) => Promise<T>,
): Promise<T> {
  const tidy = (text: string) => text.replaceAll(`${folder}/`, '');
  const server = await createServer({ modelRepository: folder, backendConfig }).catch((error) => {
    const errors = error instanceof LoadError && error.diagnostics.filter(({ severity }) => severity === 'error');
    const causes = errors ? errors.map(renderDiagnostic).join('\n') : messageOf(error);
    throw invalid(`${model} does not load, so nothing was written\n${tidy(causes)}`);
  });
  try {
    const result = await run(server);
    for (const diagnostic of server.models.flatMap(({ diagnostics }) => diagnostics))
      if (diagnostic.severity === 'warning') warn(tidy(renderDiagnostic(diagnostic).replace(/^warning: /, '')));
    return result;
  } catch (error) {
    throw invalid(`${model} loads but does not run, so nothing was written: ${messageOf(error)}`);
  } finally {
    await server.close();
  }
}
