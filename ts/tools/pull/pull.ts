/** Adds a model from Hugging Face's hub or a folder to a repository. Nothing is written unless it loads and runs. */

import { join } from 'node:path';
import { invalid, NereidError } from '../../base/errors.js';
import { kindOf } from '../../base/files.js';
import { present, type StagingArea, withStaging } from '../../repository/staging.js';
import { type NewVersion, planNewVersion, readExistingModel } from '../new-version.js';
import { addPulledVersion, stagedName, type VersionTarget } from './add-version.js';
import type { Comparison } from './comparison.js';
import { type PulledModelSummary, writeEntry } from './entry.js';
import { isLanguageModel, type LanguageModelSummary, stageLanguageModel } from './language-model.js';
import { transformerFolder } from './library.js';
import { locateModel, type SourceOptions, Sources } from './open-source.js';
import { readMembers } from './record.js';
import { obtainReference, type ReferenceOptions, type ReferenceResult } from './reference.js';
import { POOLING_GAP } from './sentence-transformers.js';
import type { ModelSource } from './source.js';
import { type Survey, type SurveyOptions, surveyModel } from './survey.js';
import { verifyEntry } from './verify.js';

export interface PullOptions extends SourceOptions, SurveyOptions, ReferenceOptions {
  /** The model's name on the hub, as `OWNER/MODEL`, or its folder, or its ONNX or GGUF file. */
  model: string;
  /** For a language model, the type of its weights, such as `Q4_K_M`. */
  quantization?: string | undefined;
  name?: string;
  force?: boolean;
  /** Adds the model as the entry's next version, with this percentage of the traffic. */
  newVersionShare?: number | undefined;
}

export interface PullResult extends PulledModelSummary {
  name: string;
  id: string;
  /** Undefined for a folder. */
  commit: string | undefined;
  /** How the pipeline compares with the model's own library, or why it was not compared. */
  comparison: Comparison | { skipped: string };
  languageModel?: LanguageModelSummary;
  /** Set if the model was added as a version. */
  added?: (NewVersion & { name: string }) | undefined;
}

/** Where a pull goes in the repository. */
interface Destination {
  /** The name that the entry is staged under. */
  name: string;
  /** The members that an earlier pull of that name wrote. */
  earlier: string[];
  /** Set if the entry becomes a version of a model that is there. */
  target?: VersionTarget;
}

/** The words in the names of ONNX files that have less precision than their weights. */
const LOSSY_FILE = /quant|int[48]|q[48]|fp16|bnb4|_O4/i;

export async function pullModel(options: PullOptions): Promise<PullResult> {
  const location = await locateModel(options.model);
  const { repository, name: asked = location.defaultName } = options;
  if (!/^\w[\w.-]*$/.test(asked)) throw invalid(`--name takes letters, digits, '_', '-' and '.', got '${asked}'`);
  if (options.export && options.file) throw invalid('--export makes an ONNX file, and --file names one; pass only one');
  if (location.file && (options.export || options.file))
    throw invalid(`${options.model} is a model file already; leave out --export and --file, or name its folder`);
  if ((await kindOf(repository)) === 'file')
    throw invalid(`${repository} is a file; --model-repository takes a folder`);
  const destination = await findDestination(asked, options);

  const sources = new Sources(location, options);
  let result: PullResult | undefined;
  try {
    const source = await sources.openModel();
    const choices = {
      ...options,
      file: options.file ?? location.file,
      quantization: options.quantization ?? location.quantization,
    };
    if (await isLanguageModel(source, choices)) {
      result = await withStaging(repository, (staging) => addLanguageModel(choices, source, staging, destination));
      return result;
    }
    if (choices.quantization)
      throw invalid(
        `--quantization is for language models, and ${source.id} is not pulled as one; \`nereid optimize\` quantizes others`,
      );
    const examine = (asked: SurveyOptions) => surveyModel(source, (id) => sources.openOriginal(id), asked);
    const add = (survey: Survey) =>
      withStaging(repository, (staging) => addEntry(choices, survey, staging, destination));
    const survey = await examine(choices);
    result = await add(survey).catch(async (error) => {
      // Only the ONNX file itself shows whether it has the model's Dense layers.
      const canExport = survey.onnx && !choices.file && source.findWeights(transformerFolder(survey.modules));
      if (!(canExport && error instanceof NereidError && error.reason === POOLING_GAP)) throw error;
      options.inform(`${survey.onnx?.path} leaves out the model's last layers, so its weights are exported instead`);
      return add(await examine({ ...options, export: true }));
    });
    return result;
  } finally {
    await sources.close(result !== undefined);
  }
}

async function findDestination(name: string, options: PullOptions): Promise<Destination> {
  const { repository, newVersionShare: percent, force } = options;
  if (percent === undefined) {
    await findReplaced(options, [name]);
    return { name, earlier: await readMembers(repository, name) };
  }
  if (force)
    throw invalid('--force replaces an entry with all its versions, and --new-version adds one; pass only one');
  const existing = await readExistingModel(repository, name);
  const target = { existing, planned: planNewVersion(existing, percent) };
  const [taken] = (await present(repository, [stagedName(target)])).filter((staged) => staged !== name);
  if (taken)
    throw new NereidError(
      'ALREADY_EXISTS',
      `the new version needs the name '${taken}'; move ${join(repository, taken)}`,
    );
  return { name: stagedName(target), earlier: [], target };
}

async function addLanguageModel(
  options: PullOptions,
  source: ModelSource,
  staging: StagingArea,
  destination: Destination,
): Promise<PullResult> {
  const { name } = destination;
  const languageModel = await stageLanguageModel(source, name, staging, options);
  const added = await publish(options, staging, [], destination);
  const comparison = { skipped: 'pull only checks that a language model generates' };
  return { name, id: source.id, commit: source.commit, members: [], comparison, languageModel, added };
}

async function addEntry(
  options: PullOptions,
  survey: Survey,
  staging: StagingArea,
  destination: Destination,
): Promise<PullResult> {
  const { repository, warn } = options;
  const { name, earlier } = destination;
  const { id, source } = survey;
  const exported = join(staging.work, 'export');
  const reference = await obtainReference(survey, options, { work: staging.work, exported });
  const target = { folder: staging.models, name };
  const entry = await writeEntry(survey, exported, target);
  // Models that no earlier pull of this name wrote are never replaced, even with --force.
  const [conflicting] = await present(
    repository,
    entry.members.filter((member) => !earlier.includes(member)),
  );
  if (conflicting) {
    const problem = `${join(repository, conflicting)} is already there, and no pull of '${name}' wrote it`;
    throw new NereidError('ALREADY_EXISTS', `${problem}; move it, or pass another --name`);
  }

  const skipped = explainSkip(reference, survey, entry, options);
  const answers = skipped || 'skipped' in reference ? undefined : reference;
  options.step(answers ? `comparing the pipeline with ${answers.library}` : 'loading the pipeline');
  const compared = await verifyEntry({ ...target, model: id, reference: answers, warn }, entry);
  if (compared?.mismatch) judgeMismatch(survey, compared, options);
  const added = await publish(options, staging, entry.members, destination);
  return { ...entry, name, id, commit: source.commit, comparison: compared ?? { skipped: skipped ?? '' }, added };
}

/** Moves a staged entry into the repository, as a new entry or as a version of the one that is there. */
async function publish(
  options: PullOptions,
  staging: StagingArea,
  members: readonly string[],
  destination: Destination,
): Promise<PullResult['added']> {
  const { name, earlier, target } = destination;
  options.signal.throwIfAborted();
  if (target) {
    await addPulledVersion(staging, options.repository, members, target);
    return { ...target.planned, name: target.existing.name };
  }
  // The ensemble goes last, so that a server which is watching never finds it without its members.
  staging.publish([...members, name], await findReplaced(options, [name, ...earlier]));
  return undefined;
}

/** Why the entry is not compared with its library, if it is not. */
function explainSkip(
  reference: ReferenceResult,
  { task }: Survey,
  { spec }: PulledModelSummary,
  { compare }: PullOptions,
): string | undefined {
  if (compare === 'never') return '--compare=never was passed';
  if (spec?.yolo) return 'pull does not run Ultralytics';
  if ('skipped' in reference) return reference.skipped;
  return spec?.task === task ? undefined : 'its outputs are raw tensors';
}

/** A mismatch fails the pull, unless the user chose a file of less precision. */
function judgeMismatch({ id, onnx }: Survey, { library, mismatch }: Comparison, { file, warn }: PullOptions): void {
  const problem = `the pipeline for ${id} does not match ${library}, so nothing was written: ${mismatch}`;
  const other = onnx ? `--export to use its weights in place of ${onnx.path}, or ` : '';
  if (file && LOSSY_FILE.test(file)) warn(`${file} has less precision than its weights: ${mismatch}`);
  else throw invalid(`${problem}; pass ${other}--compare=never to accept the difference`);
}

async function findReplaced({ repository, force }: PullOptions, names: string[]): Promise<string[]> {
  const taken = await present(repository, names);
  if (force || taken.length === 0) return taken;
  const paths = taken.map((name) => join(repository, name)).join(', ');
  throw new NereidError(
    'ALREADY_EXISTS',
    `${paths} is already there; pass --force to replace it, --new-version to add a version, or another --name`,
  );
}
