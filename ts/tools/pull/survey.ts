/** Reads a model's small files and decides how to pull it. What they rule out is refused before any weights are fetched. */

import { posix } from 'node:path';
import { invalid, NereidError } from '../../base/errors.js';
import { STEP_FILES } from '../../config/platforms.js';
import { ConfigFinder, type OriginalOpener } from './config-finder.js';
import { type ModelKind, transformerFolder } from './library.js';
import { chooseOnnx } from './onnx.js';
import { checkSettings, type ModelSettings } from './read-spec.js';
import { readCrossEncoder, readModules } from './sentence-transformers.js';
import type { ModelSource, SourceFile } from './source.js';
import { findPurpose, MASKED_WORDS, type ModelPurpose, TASKS, TASKS_BY_INPUT, type Task } from './tasks.js';
import { isTimmModel } from './transformers.js';

export interface SurveyOptions {
  /** The ONNX file to pull, by path or name. */
  file?: string;
  task?: Task;
  /** Set to export the model even if it has an ONNX file. */
  export?: boolean;
  warn(message: string): void;
}

/** What a model's small files say. */
export interface Survey extends ModelSettings {
  source: ModelSource;
  /** Set if the user named no task. */
  isTaskInferred: boolean;
  /** Set if an ONNX file that does not suit the task is pulled as it is, since files for that task vary widely. */
  mayBeRaw: boolean;
  isImage: boolean;
  /** The model's own ONNX file. Undefined if one is to be exported. */
  onnx: SourceFile | undefined;
  /** How the model's library runs it. Undefined if its task is not known. */
  kind: ModelKind | undefined;
}

export async function surveyModel(
  source: ModelSource,
  openOriginal: OriginalOpener,
  options: SurveyOptions,
): Promise<Survey> {
  const { id } = source;
  const { warn } = options;
  const candidates = options.export ? [] : [...source.files.keys()].filter((path) => path.endsWith('.onnx'));
  // A task that pull lacks is the better reason to give, so a choice that fails is reported after that.
  const chosen = chooseOnnx(source, options.file);
  if (chosen instanceof Error && options.file) throw chosen;
  const onnx = options.export || chosen instanceof Error ? undefined : chosen;
  const configFinder = new ConfigFinder(source, onnx && posix.dirname(onnx.path), { openOriginal, warn });
  const modules = await readModules(configFinder);
  if (modules?.some(({ kind }) => kind === 'Transformer')) configFinder.prefer(transformerFolder(modules));
  const config = await configFinder.readObject('config.json');
  const preprocessor = await configFinder.readObject(STEP_FILES.image);
  const purpose = findPurpose({ config, preprocessor, modules, tag: source.task });
  const task = chooseTask(id, purpose, options, onnx ? 'chosen' : candidates.length > 0 ? 'several' : 'none');
  if (chosen instanceof Error && candidates.length > 0) throw chosen;

  const settings = { id, task, config, modules, configFinder, warn };
  const isImage = purpose.input === 'image' || task === 'detection';
  const mayBeRaw = onnx !== undefined && !options.task && (isImage ? task !== 'classification' : task === 'answers');
  const kind = await findKind(settings, task === 'raw' ? purpose.task : task, isImage);
  if (!onnx) checkExportable(source, settings, kind);
  // A YOLO export holds its own settings.
  const mayBeYolo = task === 'detection' && Object.keys(preprocessor).length === 0;
  // A timm model has no preprocessor file until its export writes one.
  if (onnx ? !(task === 'raw' || mayBeYolo || mayBeRaw) : !isTimmModel(config)) {
    const needed = isImage ? STEP_FILES.image : onnx && STEP_FILES.tokenizer;
    if (needed && !(await configFinder.find(needed))) {
      const canExport = (!isImage || isTimmModel(config)) && source.findWeights(transformerFolder(modules));
      const fix = canExport ? 'pass --export to make one' : 'pull another copy of the model';
      throw invalid(`${id} has no ${needed}; ${fix}${onnx ? ', or pass --task=raw for the ONNX model alone' : ''}`);
    }
    await checkSettings(settings, { isImage, isExported: !onnx });
  }
  return { ...settings, source, onnx, kind, isImage, mayBeRaw, isTaskInferred: !options.task };
}

/** A task that pull lacks is refused, unless there is an ONNX file to serve as it is. */
function chooseTask(
  id: string,
  { input, task, lacking }: ModelPurpose,
  { task: asked, warn }: SurveyOptions,
  onnx: 'chosen' | 'several' | 'none',
): Task {
  const problem = `${id} is a model for ${lacking}, which pull lacks`;
  const isNamedTask = asked !== undefined && asked !== 'raw';
  if (lacking && (isNamedTask ? input === 'audio' : onnx !== 'chosen')) {
    const fixes = [
      'it serves embeddings and classification of text and images, reranking, entities, answers, detection, and decoder-only language models from their GGUF files or own weights',
      ...(lacking === MASKED_WORDS ? ['pass --task=embedding for the mean of its tokens'] : []),
      ...(onnx === 'none' ? [] : ['pass --task=raw and --file for the tensors of one of its ONNX files']),
    ];
    throw new NereidError('UNSUPPORTED', `${problem}; ${fixes.join('; ')}`);
  }
  if (lacking && !asked && task === 'raw') warn(`${problem}, so it answers with its ONNX file's own tensors`);
  if (input === 'image' && asked) checkTask(asked, input);
  return asked ?? task;
}

export function checkTask(task: Task, input: 'text' | 'image'): void {
  if (TASKS_BY_INPUT[input].includes(task)) return;
  const problem =
    input === 'text' ? 'is for images, and this model takes text' : 'is for text, and this model takes images';
  throw invalid(`--task=${task} ${problem}; pass one of ${TASKS_BY_INPUT[input].join(', ')}`);
}

async function findKind(settings: ModelSettings, task: Task, isImage: boolean): Promise<ModelKind | undefined> {
  if (task === 'embedding' && isImage) return 'image-embedding';
  if (task !== 'classification') return task === 'raw' ? undefined : task;
  if (isImage) return 'image-classification';
  const isCrossEncoder = settings.task !== 'raw' && (await readCrossEncoder(settings.configFinder, settings.config));
  return isCrossEncoder ? 'cross-encoder' : 'text-classification';
}

function checkExportable(source: ModelSource, { config, modules }: ModelSettings, kind: ModelKind | undefined): void {
  const { id, files } = source;
  if (!source.findWeights(transformerFolder(modules))) {
    if (files.has('adapter_config.json'))
      throw invalid(`${id} is only an adapter; merge it with PEFT's merge_and_unload(), and pull the saved folder`);
    if ([...files.keys()].some((path) => path.endsWith('.pt')) && !config.model_type) {
      const fix = 'for YOLO, run `yolo export model=FILE.pt format=onnx dynamic=True`, and pull the ONNX file';
      throw new NereidError('UNSUPPORTED', `${id} has only .pt checkpoints, which pull never unpickles; ${fix}`);
    }
    const inner = [...files.keys()].find(
      (path) => path.endsWith('/config.json') && source.findWeights(posix.dirname(path)),
    );
    const fix = inner && !source.commit ? `pull ${posix.join(id, posix.dirname(inner))}` : 'pull a copy that has them';
    throw new NereidError('NOT_FOUND', `${id} has no model.safetensors or pytorch_model.bin to export to ONNX; ${fix}`);
  }
  if (!config.model_type && !isTimmModel(config))
    throw invalid(`${id} has no config.json with a model_type; pull a model that transformers' save_pretrained wrote`);
  if (config.quantization_config)
    throw new NereidError('UNSUPPORTED', `${id} has quantized weights, which cannot be exported; pull its original`);
  if (!kind)
    throw invalid(
      `${id} does not say what it is for; pass --task with one of ${TASKS.filter((task) => task !== 'raw').join(', ')}`,
    );
}
