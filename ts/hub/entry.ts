/** Fetches a model's files into a folder, and lays them out there as the models of a repository. */

import { mkdir, rename, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { STEP_FILES } from '../config/platforms.js';
import type { Signature } from '../config/signature.js';
import { invalid, messageOf } from '../errors.js';
import { LABELS_FILE } from '../models/backends/steps/labels.js';
import { readPreprocessor } from '../models/backends/steps/preprocessor.js';
import { Companions } from './companions.js';
import { ensembleConfig, memberConfig, memberName } from './configs.js';
import type { RemoteFile } from './download.js';
import { findTask, type PoolingFacts, readDefaultPrompt, readPooling, readTextFacts, type Task } from './facts.js';
import type { Hub } from './hub.js';
import { fetchOnnx } from './onnx.js';
import { findSourceKind, planPipeline, pooledOutput, type Source } from './pipeline.js';
import { writeRecord } from './record.js';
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
  /** Both are absent if the entry is the ONNX model alone. */
  task?: Task;
  source?: Source;
}

export async function writeEntry(request: EntryRequest): Promise<Entry> {
  const { hub, snapshot, onnx, name, folder, progress } = request;
  const companions = new Companions(hub, snapshot, onnx);
  const config = await companions.readObject('config.json');
  const model = join(folder, memberName(name, { role: 'onnx' }));
  const signature = await fetchOnnx(snapshot, onnx, join(model, '1'), progress);

  const entry = (await writePipeline(request, companions, config, signature)) ?? { members: [] };
  if (entry.members.length === 0) await rename(model, join(folder, name));
  const commits = Object.fromEntries(companions.sources);
  await writeRecord(join(folder, name), { model: snapshot.id, file: onnx.path, commits, members: entry.members });
  return entry;
}

/** Gives undefined for a model that no step can feed, unless a task was asked for. */
async function writePipeline(
  request: EntryRequest,
  companions: Companions,
  config: Record<string, unknown>,
  signature: Signature,
): Promise<Entry | undefined> {
  const { snapshot, name, folder, progress, warn } = request;
  const kind = findSourceKind(signature);
  const role = kind === 'text' ? 'tokenizer' : 'image';
  const found = kind && (await companions.find(STEP_FILES[role]));
  const guessed = findTask(config, snapshot.task);
  const task = request.task ?? (kind === 'image' && guessed !== 'classification' ? 'raw' : guessed);
  if (!kind || !found) {
    const inputs = signature.inputs.slice(0, 6).map((input) => input.name);
    const cause = kind
      ? `${snapshot.id} has no ${STEP_FILES[role]}`
      : `no built-in step gives the model's inputs (${inputs.join(', ')}${signature.inputs.length > 6 ? ', ...' : ''})`;
    if (task !== 'raw') throw invalid(`${cause}; pull another conversion, or pass --task=raw for the ONNX model alone`);
    warn(`${cause}, so '${name}' is the ONNX model alone, and takes tensors`);
    return undefined;
  }
  if (kind === 'image' && (task === 'embedding' || task === 'entities'))
    throw invalid(`--task=${task} is for text, and this model takes images; pass --task=raw or --task=classification`);

  await found.snapshot.save(found.file, join(folder, memberName(name, { role }), '1', STEP_FILES[role]), progress);
  const source: Source =
    kind === 'text'
      ? { kind, facts: await readTextFacts(companions, config, task) }
      : { kind, recipe: toRecipe(await found.snapshot.readJson(found.file)) };
  const pooling = task === 'embedding' ? await findPooling(request, companions, signature) : undefined;
  const pipeline = planPipeline({ signature, task, source, config, pooling });

  for (const member of pipeline.members) {
    const path = join(folder, memberName(name, member));
    await writeModel(path, memberConfig(member, pipeline.maxBatchSize));
    if (pipeline.labels && member === pipeline.members.at(-1))
      await writeFile(join(path, LABELS_FILE), `${pipeline.labels.join('\n')}\n`);
  }
  await writeModel(join(folder, name), ensembleConfig(name, pipeline));
  return { members: pipeline.members.map((member) => memberName(name, member)), task, source };
}

function toRecipe(preprocessor: unknown) {
  try {
    return readPreprocessor(preprocessor).recipe;
  } catch (error) {
    throw invalid(`the image step cannot follow ${STEP_FILES.image}: ${messageOf(error)}`);
  }
}

async function findPooling(
  { snapshot, name, warn }: EntryRequest,
  companions: Companions,
  signature: Signature,
): Promise<PoolingFacts | undefined> {
  const prompt = await readDefaultPrompt(companions);
  if (prompt) warn(`sentence-transformers puts ${JSON.stringify(prompt)} before each text; callers must do the same`);
  if (pooledOutput(signature)) return undefined;
  const pooling = await readPooling(companions);
  if (pooling) return pooling;
  const where = `${memberName(name, { role: 'pooling' })}/config.pbtxt`;
  warn(
    `${snapshot.id} does not say how to pool its tokens, so their mean is taken; check that, and set it in ${where}`,
  );
  return { mode: 'mean', normalize: false };
}

async function writeModel(folder: string, config: string): Promise<void> {
  // Git and object stores keep no empty folder, and a model needs its version's.
  if (await mkdir(join(folder, '1'), { recursive: true })) await writeFile(join(folder, '1', '.gitkeep'), '');
  await writeFile(join(folder, 'config.pbtxt'), config);
}
