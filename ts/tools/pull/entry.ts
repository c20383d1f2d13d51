/** Fetches a model's files into a folder, and lays them out there as the models of a repository. */

import { mkdir, rename, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { LABELS_FILE } from '../../backends/steps/labels.js';
import { codeOf, invalid, messageOf } from '../../base/errors.js';
import { STEP_FILES } from '../../config/platforms.js';
import { Companions } from './companions.js';
import { ensembleConfig, memberConfig, memberName } from './configs.js';
import type { RemoteFile } from './download.js';
import { findTask, type Task } from './facts.js';
import type { Hub } from './hub.js';
import { type Model, readImageModel, readTextModel } from './ingredients.js';
import { fetchOnnx } from './onnx.js';
import { findSourceKind, type Ingredients, planPipeline } from './pipeline.js';
import { writeRecord } from './record.js';
import { readModules } from './sentence-transformers.js';
import type { Progress, Snapshot } from './snapshot.js';

export interface EntryRequest {
  hub: Hub;
  snapshot: Snapshot;
  onnx: RemoteFile;
  name: string;
  task: Task | undefined;
  /** Laid out as a repository. */
  folder: string;
  progress: Progress;
  warn(message: string): void;
}

export interface Entry {
  members: string[];
  /** Absent if the entry is the ONNX model alone. */
  ingredients?: Ingredients | undefined;
  /** The model that this is a conversion of, if any file was taken from that. */
  original?: string | undefined;
}

export async function writeEntry(request: EntryRequest): Promise<Entry> {
  const { hub, snapshot, onnx, name, folder, progress } = request;
  const companions = new Companions(hub, snapshot, onnx);
  const modules = await readModules(companions);
  const transformer = modules?.find(({ kind }) => kind === 'Transformer');
  if (transformer) companions.prefer(transformer.folder);
  const config = await companions.readObject('config.json');
  const model = join(folder, memberName(name, { role: 'onnx' }));
  const signature = await fetchOnnx(snapshot, onnx, join(model, '1'), progress);

  const ingredients = await readIngredients(request, { companions, modules, config, signature });
  const members = ingredients ? await writePipeline(folder, name, ingredients) : [];
  if (!ingredients) await rename(model, join(folder, name));
  const commits = Object.fromEntries(companions.sources);
  await writeRecord(join(folder, name), { model: snapshot.id, file: onnx.path, commits, members });
  return { members, ingredients, original: Object.keys(commits).find((id) => id !== snapshot.id) };
}

/** Gives undefined for a model that no step can feed, unless it has a task other than `raw`. */
async function readIngredients(
  request: EntryRequest,
  known: Pick<Model, 'companions' | 'modules' | 'config' | 'signature'>,
): Promise<Ingredients | undefined> {
  const { snapshot, name, folder, progress, warn } = request;
  const { companions, config, signature } = known;
  const kind = findSourceKind(signature);
  const role = kind === 'text' ? 'tokenizer' : 'image';
  const found = kind && (await companions.find(STEP_FILES[role]));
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

/** Writes the configs and labels of the entry `name`, over any that are there. Gives the names of its members. */
export async function writePipeline(folder: string, name: string, ingredients: Ingredients): Promise<string[]> {
  const pipeline = planPipeline(ingredients);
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
