/** Fetches a model's files into a folder, and lays them out there as the models of a repository. */

import { mkdir, rename, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { LABELS_FILE } from '../../backends/steps/labels.js';
import { codeOf, invalid, messageOf } from '../../base/errors.js';
import { STEP_FILES } from '../../config/platforms.js';
import { ConfigFinder } from './config-finder.js';
import { ensembleConfig, memberConfig, memberName } from './configs.js';
import type { RemoteFile } from './download.js';
import type { HubClient } from './hub.js';
import { fetchOnnx } from './onnx.js';
import { findInputKind, type PipelineSpec, planPipeline } from './pipeline.js';
import { type HubModelContext, readImageModel, readTextModel } from './read-spec.js';
import { writeRecord } from './record.js';
import { readModules } from './sentence-transformers.js';
import type { DownloadProgressCallback, Snapshot } from './snapshot.js';
import { findTask, type Task } from './transformers.js';

/** The model to download, and where to write it. */
export interface ModelDownloadRequest {
  hub: HubClient;
  snapshot: Snapshot;
  onnx: RemoteFile;
  name: string;
  task: Task | undefined;
  /** The staging folder, which is laid out as a model repository. */
  folder: string;
  progress: DownloadProgressCallback;
  warn(message: string): void;
}

/** What a pull wrote: an ensemble with its member models, or an ONNX model alone. */
export interface PulledModel {
  members: string[];
  /** What the ensemble was planned from. Absent if the entry is the ONNX model alone. */
  spec?: PipelineSpec | undefined;
  /** The model that this is a conversion of, if any file was taken from that. */
  original?: string | undefined;
}

export async function writeEntry(request: ModelDownloadRequest): Promise<PulledModel> {
  const { hub, snapshot, onnx, name, folder, progress } = request;
  const configFinder = new ConfigFinder(hub, snapshot, onnx);
  const modules = await readModules(configFinder);
  const transformer = modules?.find(({ kind }) => kind === 'Transformer');
  if (transformer) configFinder.prefer(transformer.folder);
  const config = await configFinder.readObject('config.json');
  const model = join(folder, memberName(name, { role: 'onnx' }));
  const signature = await fetchOnnx(snapshot, onnx, join(model, '1'), progress);

  const spec = await readPipelineSpec(request, { configFinder, modules, config, signature });
  const members = spec ? await writePipeline(folder, name, spec) : [];
  if (!spec) await rename(model, join(folder, name));
  const commits = Object.fromEntries(configFinder.sources);
  await writeRecord(join(folder, name), { model: snapshot.id, file: onnx.path, commits, members });
  return { members, spec, original: Object.keys(commits).find((id) => id !== snapshot.id) };
}

/**
 * Reads what the pipeline is planned from.
 * If no step can make the model's inputs, it returns undefined for `raw` and else throws.
 */
async function readPipelineSpec(
  request: ModelDownloadRequest,
  known: Pick<HubModelContext, 'configFinder' | 'modules' | 'config' | 'signature'>,
): Promise<PipelineSpec | undefined> {
  const { snapshot, name, folder, progress, warn } = request;
  const { configFinder, config, signature } = known;
  const kind = findInputKind(signature);
  const role = kind === 'text' ? 'tokenizer' : 'image';
  const found = kind && (await configFinder.find(STEP_FILES[role]));
  const guessed = findTask(config, snapshot.task);
  const task = request.task ?? (kind === 'image' && guessed !== 'classification' ? 'raw' : guessed);
  const alone = (cause: string) => {
    if (task !== 'raw') throw invalid(`${cause}; pull another conversion, or pass --task=raw for the ONNX model alone`);
    warn(`${cause}, so '${name}' is the ONNX model alone, and takes tensors`);
    return undefined;
  };
  if (!kind) {
    const inputs = signature.inputs.slice(0, 6).map((input) => input.name);
    const more = signature.inputs.length > inputs.length ? ', ...' : '';
    return alone(`no built-in step gives the model's inputs (${inputs.join(', ')}${more})`);
  }
  if (!found) return alone(`${snapshot.id} has no ${STEP_FILES[role]}`);
  if (kind === 'image' && (task === 'embedding' || task === 'entities'))
    throw invalid(`--task=${task} is for text, and this model takes images; pass --task=raw or --task=classification`);

  const model = { ...known, id: snapshot.id, task, progress, warn };
  const target = join(folder, memberName(name, { role }), '1', STEP_FILES[role]);
  if (kind === 'text') return readTextModel(model, found, target);
  return readImageModel(model, found, target).catch((error) =>
    codeOf(error) === 'UNSUPPORTED' ? alone(messageOf(error)) : Promise.reject(error),
  );
}

/** Writes the configs and labels of the entry `name`, over any that are there. Returns the names of its members. */
export async function writePipeline(folder: string, name: string, spec: PipelineSpec): Promise<string[]> {
  const pipeline = planPipeline(spec);
  for (const member of pipeline.members) {
    const path = join(folder, memberName(name, member));
    await writeModel(path, memberConfig(member, pipeline.maxBatchSize));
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
