/** Finds the fastest form of a model that still gives its answers, and can write that as a new entry. */

import { writeFile } from 'node:fs/promises';
import { availableParallelism, cpus } from 'node:os';
import { dirname, join, resolve } from 'node:path';
import { createContext, type ServerContext } from '../../backends/context.js';
import { invalid, NereidError } from '../../base/errors.js';
import { kindOf } from '../../base/files.js';
import { MANIFEST } from '../../base/package.js';
import { suggest } from '../../base/suggest.js';
import type { ModelConfig } from '../../config/schema.js';
import { resolveOptions, type ServerOptions } from '../../options/options.js';
import { isModelFolder } from '../../repository/layout.js';
import { temporaryPlace, withScratch } from '../../repository/scratch.js';
import { present, repositoryToWrite, withStaging } from '../../repository/staging.js';
import { withEngine } from '../../server/create.js';
import { isModelName } from '../init/add-model.js';
import { Converter, type ConverterOptions } from './converter.js';
import { layOut, planNames, RECORD_FILE } from './layout.js';
import { openModelFile } from './model-file.js';
import { FORMAT_VERSION, type OptimizeResults } from './results.js';
import { CandidateSearch, isLossy, type SearchOptions, type ServedCandidate } from './search.js';
import { ServingProcesses } from './serving-processes.js';
import { findSourceModel, type SourceModel } from './source-model.js';

export interface OptimizeOptions extends Omit<SearchOptions & ConverterOptions, 'work'> {
  /** A model of the repository, or a model file. */
  model: string;
  server: ServerOptions;
  /** The inputs of a TorchScript file. */
  inputs: ModelConfig['input'];
  /** The name of the entry to write the winner as. */
  output: string | undefined;
  /** The id of the candidate to write, in place of the winner. */
  choose: string | undefined;
  /** Is given the results before the entry is tuned and written, which may still fail. */
  report(results: OptimizeResults): Promise<void>;
}

export async function optimizeModel(options: OptimizeOptions): Promise<OptimizeResults> {
  const { output } = options;
  if (output !== undefined && !isModelName(output))
    throw invalid(`--output takes the name of a new model, got '${output}'`);
  const settings = resolveOptions(options.server);
  return withScratch(temporaryPlace(), ({ path: work }) =>
    withEngine(settings, async (engine) => {
      const processes = new ServingProcesses({ ...options, work });
      return runSearch({ ...options, work }, await createContext(engine, settings), processes).finally(() =>
        processes.close(),
      );
    }),
  );
}

async function runSearch(
  options: OptimizeOptions & { work: string },
  context: ServerContext,
  processes: ServingProcesses,
): Promise<OptimizeResults> {
  const { model, inputs, output, work, goal, maxLoss, concurrency, seconds } = options;
  const startedAt = new Date().toISOString();
  const converter = new Converter(options);
  const named = [...context.settings.modelRepository];
  const repositories = named.length > 0 ? named : [await repositoryToWrite()];
  const isFile = await namesFile(model);
  if (!isFile && inputs.length > 0)
    throw invalid('--input is for a TorchScript file; a model of the repository has a config');
  const sourceModel = isFile
    ? await openModelFile({ file: model, inputs, work }, converter, context)
    : await findSourceModel(model, repositories, context);
  const repository = isFile
    ? (repositories[0] as string)
    : (repositories.find((each) => resolve(each) === dirname(sourceModel.entry.folder)) ??
      dirname(sourceModel.entry.folder));
  if (output) await checkAbsent(repositories, [...planNames(sourceModel, output, true).values()]);

  const notes =
    sourceModel.source.kind === 'torch_export'
      ? ["the original is the program's ONNX export, which gives the program's answers"]
      : [];
  const search = await CandidateSearch.prepare(sourceModel, { context, converter, processes }, options, notes);
  const { winner, kept } = await search.run(notes, options.choose);
  const { areReal, calibration, judged } = search.samples;
  const results: OptimizeResults = {
    formatVersion: FORMAT_VERSION,
    nereid: MANIFEST.version,
    startedAt,
    machine: {
      cpu: cpus()[0]?.model ?? process.arch,
      cores: availableParallelism(),
      gpus: context.gpus.map(({ name }) => name),
    },
    model: sourceModel.entry.name,
    converted: sourceModel.network.name,
    task: search.checker.task,
    goal,
    maxLoss,
    samples: { areReal, calibration: calibration.length, judged: judged.length },
    concurrency,
    secondsPerStep: seconds,
    notes,
    candidates: search.results,
    winner: winner.result.id,
  };
  await options.report(results);
  if (!output) return results;
  if (!kept) {
    const reason = results.candidates.find(({ id }) => id === options.choose)?.reason;
    const fix =
      reason ??
      suggest(
        String(options.choose),
        results.candidates.map(({ id }) => id),
      );
    throw invalid(`nothing was written, since --choose names no accepted candidate: ${fix}`);
  }
  results.written = await writeWinner(
    { sourceModel, search, winner: kept, results, processes },
    repository,
    output,
    options,
  );
  return results;
}

/** Whether `model` is a model file, or a SavedModel's folder. */
async function namesFile(model: string): Promise<boolean> {
  if ((await kindOf(model)) === 'file' || (await kindOf(join(model, 'saved_model.pb'))) === 'file') return true;
  if (!model.includes('/')) return false;
  const isModel = (await kindOf(model)) === 'folder' && (await isModelFolder(model));
  throw invalid(
    isModel
      ? `${model} is a model's folder; name the model, and pass --model-repository=${dirname(model)}`
      : `there is no model file ${model}`,
  );
}

async function checkAbsent(repositories: string[], names: string[]): Promise<void> {
  for (const repository of repositories) {
    const [taken] = await present(repository, names);
    if (taken)
      throw new NereidError(
        'ALREADY_EXISTS',
        `${join(repository, taken)} is already there; remove it, or pass another --output`,
      );
  }
}

/** The entry is loaded and judged once more from its own files, before it is moved into the repository. */
async function writeWinner(
  {
    sourceModel,
    search,
    winner,
    results,
    processes,
  }: {
    sourceModel: SourceModel;
    search: CandidateSearch;
    winner: ServedCandidate;
    results: OptimizeResults;
    processes: ServingProcesses;
  },
  repository: string,
  name: string,
  { step, signal }: OptimizeOptions,
): Promise<OptimizeResults['written']> {
  const { form, tuning } = await search.tune(winner);
  await processes.close();
  step(`writing ${name}`);
  await withStaging(repository, async (staging) => {
    const location = await layOut(sourceModel, form, { repository: staging.models, name, isKept: true });
    const { candidates: _, winner: __, notes: ___, ...run } = results;
    const record = { ...run, candidate: winner.result, tuning };
    await writeFile(join(staging.models, name, RECORD_FILE), `${JSON.stringify(record, null, 2)}\n`);
    // A model from a file needs nothing of its temporary repository, where it may have the same name.
    const repositories = sourceModel.members.length > 0 ? location.repositories : [staging.models];
    const served = await processes.serve({ ...location, repositories });
    const { reason } = await search.checker.check(served, isLossy(winner.result)).finally(() => processes.close());
    if (reason) throw invalid(`nothing was written, since the winner did not give the same answers again: ${reason}`);
    signal.throwIfAborted();
    staging.publish([...planNames(sourceModel, name, true).values()], []);
  });
  return { folder: join(repository, name), id: winner.result.id, tuning };
}
