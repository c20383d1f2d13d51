/** Fetches a model's files into a folder, and lays them out there as the models of a repository. */

import { mkdir, rename, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { LABELS_FILE } from '../../backends/steps/labels.js';
import { codeOf, invalid } from '../../base/errors.js';
import { STEP_FILES } from '../../config/platforms.js';
import type { OnnxInspection, Signature } from '../../native/addon.js';
import { ensembleConfig, memberConfig, memberName } from './configs.js';
import { transformerFolder } from './library.js';
import { LocalFolder } from './local-folder.js';
import { fetchOnnx } from './onnx.js';
import { findInputKind, planPipeline } from './pipeline.js';
import type { PipelinePlanInputs } from './plan-inputs.js';
import { findLackingOutput } from './postprocessing.js';
import { readImageModel, readTextModel } from './read-spec.js';
import { writeRecord } from './record.js';
import { checkTask, type Survey } from './survey.js';
import type { Task } from './tasks.js';
import { DEFAULT_SIZE, readYolo } from './yolo.js';

/** Where an entry is written. */
export interface EntryTarget {
  /** The staging folder, which is laid out as a model repository. */
  folder: string;
  name: string;
}

/** What a pull wrote: an ensemble with its member models, or an ONNX model alone. */
export interface PulledModelSummary {
  members: string[];
  /** What the ensemble was planned from. Absent if the entry is the ONNX model alone. */
  spec?: PipelinePlanInputs | undefined;
  /** The model that this is a conversion of, if any file was taken from that. */
  original?: string | undefined;
}

/** `exported` is the folder of the model's export, if it has no ONNX file of its own. */
export async function writeEntry(survey: Survey, exported: string, target: EntryTarget): Promise<PulledModelSummary> {
  const { id, source, onnx, modules, configFinder } = survey;
  const { folder, name } = target;
  const model = join(folder, memberName(name, { role: 'onnx' }));
  const onnxSource = onnx ? source : await LocalFolder.open(exported);
  if (!onnx) configFinder.addExport(onnxSource);
  const graph = await fetchOnnx(onnxSource, onnx ?? { path: 'model.onnx', size: undefined }, join(model, '1'));
  const spec = await readPipelineSpec(survey, graph, target);
  const members = spec ? await writePipeline(folder, name, spec) : [];
  if (!spec) await rename(model, join(folder, name));
  const commits = Object.fromEntries(configFinder.commits);
  const file = (onnx ?? source.findWeights(transformerFolder(modules)))?.path ?? '';
  await writeRecord(join(folder, name), { model: id, file, commits, members });
  return { members, spec, original: Object.keys(commits).find((each) => each !== id) };
}

/**
 * Reads what the pipeline is planned from.
 * If no step can make the model's inputs, it returns undefined for `raw` and else throws.
 */
async function readPipelineSpec(
  survey: Survey,
  graph: OnnxInspection,
  { folder, name }: EntryTarget,
): Promise<PipelinePlanInputs | undefined> {
  const { id, configFinder, mayBeRaw, warn } = survey;
  const { signature } = graph;
  const kind = findInputKind(signature);
  const alone = (cause: string) => {
    if (survey.task !== 'raw' && !mayBeRaw && !isOtherTower(survey, signature))
      throw invalid(`${cause}; pull another conversion, or pass --task=raw for the ONNX model alone`);
    warn(`${cause}, so '${name}' is the ONNX model alone, and takes tensors${suggestExport(survey)}`);
    return undefined;
  };
  const mayBeYolo = survey.isTaskInferred ? survey.task !== 'classification' : survey.task === 'detection';
  const yolo = kind === 'image' && mayBeYolo ? readYolo(graph) : undefined;
  if (typeof yolo === 'string') return alone(yolo);
  if (yolo?.isSizeAssumed)
    warn(
      `the file does not say what size of image it was trained on, so ${DEFAULT_SIZE} is taken; for another, set resize in ${name}-image's config`,
    );
  if (yolo)
    return { signature, task: 'detection', config: {}, yolo, preprocessing: { kind: 'image', recipe: yolo.recipe } };

  const role = kind === 'text' ? 'tokenizer' : 'image';
  const found = kind && (await configFinder.find(STEP_FILES[role]));
  if (!kind) {
    const inputs = signature.inputs.slice(0, 6).map((input) => input.name);
    const more = signature.inputs.length > inputs.length ? ', ...' : '';
    return alone(`no built-in step gives the model's inputs (${inputs.join(', ')}${more})`);
  }
  if (!found) return alone(`${id} has no ${STEP_FILES[role]}`);
  // An export may add labels that the library knows and the model's files lack.
  const config = await configFinder.readObject('config.json');
  const model = { ...survey, config, signature, task: settleTask(survey, signature) };
  checkTask(model.task, kind);

  const target = join(folder, memberName(name, { role }), '1', STEP_FILES[role]);
  if (kind === 'text') return readTextModel(model, found, target);
  return readImageModel(model, target).catch((error) =>
    codeOf(error) === 'UNSUPPORTED' ? alone(error.message.replace(`; ${error.help}`, '')) : Promise.reject(error),
  );
}

/** Advice for a model whose own ONNX file does not suit its task, if it has weights to export. */
function suggestExport({ source, modules, task }: Survey): string {
  if (task === 'raw') return '';
  if (source.findWeights(transformerFolder(modules))) return '; pass --export for a whole pipeline';
  return source.original ? `; pull ${source.original} for a whole pipeline` : '';
}

/** The files of a model for both text and images do not say which of the two its ONNX file takes. */
function isOtherTower({ task, isTaskInferred, isImage }: Survey, signature: Signature): boolean {
  return isTaskInferred && task !== 'classification' && !isImage && findInputKind(signature) === 'image';
}

/** The task, once the ONNX file is known. */
function settleTask(survey: Survey, signature: Signature): Task {
  const { id, task, mayBeRaw, warn } = survey;
  if (isOtherTower(survey, signature)) return 'raw';
  const lacking = mayBeRaw && findLackingOutput(task, signature);
  if (!lacking) return task;
  warn(`the ONNX file of ${id} has no output ${lacking}, so it answers with its own tensors${suggestExport(survey)}`);
  return 'raw';
}

/** Writes the configs and labels of the entry `name`, over any that are there. Returns the names of its members. */
export async function writePipeline(folder: string, name: string, spec: PipelinePlanInputs): Promise<string[]> {
  const pipeline = planPipeline(spec);
  for (const member of pipeline.members) {
    const path = join(folder, memberName(name, member));
    await writeModel(path, memberConfig(member, pipeline.memberBatchSize));
    if (pipeline.labels && member === pipeline.members.at(-1))
      await writeFile(join(path, LABELS_FILE), `${pipeline.labels.join('\n')}\n`);
  }
  await writeModel(join(folder, name), ensembleConfig(name, pipeline));
  return pipeline.members.map((member) => memberName(name, member));
}

async function writeModel(folder: string, config: string): Promise<void> {
  // Git and object stores keep no empty folder, and a model needs its version's.
  if (await mkdir(join(folder, '1'), { recursive: true })) await writeFile(join(folder, '1', '.gitkeep'), '');
  await writeFile(join(folder, 'config.pbtxt'), config);
}
