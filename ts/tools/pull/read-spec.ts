/** Reads a model's settings as its own library would, and saves the tokenizer's or image preprocessor's file. */

import { mkdir, rm, writeFile } from 'node:fs/promises';
import { dirname } from 'node:path';
import { processorType, readPreprocessor } from '../../backends/steps/preprocessor.js';
import { PROCESSORS } from '../../backends/steps/processors.js';
import { invalid, messageOf, NereidError } from '../../base/errors.js';
import { readText } from '../../base/files.js';
import { isRecord } from '../../base/rules.js';
import { STEP_FILES } from '../../config/platforms.js';
import type { Signature } from '../../native/addon.js';
import type { ConfigFinder, FileInSnapshot } from './config-finder.js';
import { pooledOutput } from './onnx-tensors.js';
import type { PipelinePlanInputs } from './plan-inputs.js';
import {
  findPooling,
  findPoolingGap,
  type ModulesJsonEntry,
  type PoolingSettings,
  readCrossEncoder,
  readPoolingConfig,
  readSentenceSettings,
  type SentenceTransformersSettings,
} from './sentence-transformers.js';
import type { Task } from './tasks.js';
import { correctNormalizer, findTokenizerSettings, type TokenizerSettings } from './transformers.js';

/** What is known of a model before its weights are fetched. */
export interface ModelSettings {
  id: string;
  task: Task;
  /** The model's config.json. */
  config: Record<string, unknown>;
  modules: ModulesJsonEntry[] | undefined;
  configFinder: ConfigFinder;
  warn(message: string): void;
}

/** A model whose ONNX file has been read. */
export interface InspectedModel extends ModelSettings {
  signature: Signature;
}

/** Throws on every setting that no step can follow, as far as that can be known without the ONNX file. */
export async function checkSettings(
  model: ModelSettings,
  { isImage, isExported }: { isImage: boolean; isExported: boolean },
): Promise<void> {
  const { task, modules, configFinder } = model;
  if (isImage) return void (await readImageRecipe(model));
  checkQuestionOrder(
    task,
    findTokenizerSettings(model.config, await configFinder.readObject('tokenizer_config.json'), {}),
  );
  const { sentences } = await readStatedSettings(model);
  if (task !== 'embedding' || !sentences) return;
  const poolingConfig = await readPoolingConfig(configFinder, modules);
  if (poolingConfig?.include_prompt === false) withoutPrompts({ ...model, warn() {} }, sentences);
  // A model's own ONNX file may do what the pooling step cannot.
  if (isExported && modules && !(await mustExportPooling(model))) findPooling(modules, poolingConfig);
}

/** A model that pads on the left, such as XLNet, is trained with the context before the question. */
function checkQuestionOrder(task: Task, { padsLeft }: TokenizerSettings): void {
  if (task !== 'answers' || !padsLeft) return;
  const problem = 'the model takes the context before the question, which the answers step cannot follow';
  throw new NereidError('UNSUPPORTED', `${problem}; pass --task=raw, and find the answers yourself`);
}

/** Whether the model pools its tokens in a way that the pooling step cannot, so that an export must include that. */
export async function mustExportPooling({ task, modules, configFinder }: ModelSettings): Promise<boolean> {
  const config = task === 'embedding' && (await readPoolingConfig(configFinder, modules));
  return Boolean(modules?.[0]?.kind === 'Transformer' && config && findPoolingGap(modules, config));
}

/** Reads an image model's settings, and saves its preprocessor_config.json as `target`. */
export async function readImageModel(model: InspectedModel, target: string): Promise<PipelinePlanInputs> {
  const { signature, task, config } = model;
  const { file, recipe } = await readImageRecipe(model);
  await mkdir(dirname(target), { recursive: true });
  await writeFile(target, `${JSON.stringify(file, null, 2)}\n`, { flush: true });
  return { signature, task, config, preprocessing: { kind: 'image', recipe } };
}

async function readImageRecipe({ config, configFinder }: ModelSettings) {
  const written = await configFinder.readJson(STEP_FILES.image);
  try {
    if (!isRecord(written)) throw invalid('it is not a JSON object');
    // The step has no config.json to tell it which class reads the file.
    const file = processorType(written) ? written : { ...written, image_processor_type: impliedProcessor(config) };
    return { file, recipe: readPreprocessor(file) };
  } catch (error) {
    if (!(error instanceof NereidError)) throw error;
    const help = 'pull an ONNX file of the model with --task=raw, and send it tensors';
    throw new NereidError('UNSUPPORTED', `the image step cannot follow ${STEP_FILES.image}: ${error.message}`, {
      help,
    });
  }
}

function impliedProcessor(config: ModelSettings['config']): string {
  const modelType = String(config.model_type ?? [config.architectures].flat()[0]).replace(/For[A-Z].*|Model$/, '');
  const [family] = [...PROCESSORS].find(([, { models }]) => models.includes(modelType.toLowerCase())) ?? [];
  const type = processorType(config) ?? (family && `${family}ImageProcessor`);
  if (type) return type;
  throw invalid("it names no processor, and the model's type implies none that is known");
}

/** Reads a text model's settings. `found` is its tokenizer.json, which is saved as `target`. */
export async function readTextModel(
  model: InspectedModel,
  found: FileInSnapshot,
  target: string,
): Promise<PipelinePlanInputs> {
  const { id, signature, task, config, configFinder } = model;
  await configFinder.save(found, target);
  const file = await readText(target)
    .then((text) => ({ ...JSON.parse(text) }))
    .catch((error) => Promise.reject(invalid(`${found.file.path} of ${id} is not JSON: ${messageOf(error)}`)));
  const tokenizer = await configFinder.readObject('tokenizer_config.json');
  const corrected = correctNormalizer(file, tokenizer);
  if (corrected) {
    // The file may be a link to the download in the cache.
    await rm(target);
    await writeFile(target, JSON.stringify(corrected), { flush: true });
  }

  const { crossEncoder, sentences: stated } = await readStatedSettings(model);
  const { sentences, pooling } =
    task === 'embedding' && stated ? await readEmbedder(model, stated) : { sentences: stated, pooling: undefined };
  const tokenizerSettings = findTokenizerSettings(config, { ...tokenizer, ...sentences?.tokenizer }, file);
  checkQuestionOrder(task, tokenizerSettings);
  const preprocessing = { kind: 'text', tokenizerSettings, sentences } as const;
  return { signature, task, config, preprocessing, pooling, activation: crossEncoder?.activation };
}

/** What sentence-transformers adds to an embedding model or a cross-encoder. */
async function readStatedSettings({ task, config, configFinder }: ModelSettings) {
  const crossEncoder = task === 'classification' ? await readCrossEncoder(configFinder, config) : undefined;
  const sentences = task === 'embedding' || crossEncoder ? await readSentenceSettings(configFinder) : undefined;
  return { crossEncoder, sentences };
}

async function readEmbedder(
  model: InspectedModel,
  stated: SentenceTransformersSettings,
): Promise<{ sentences: SentenceTransformersSettings; pooling: PoolingSettings | undefined }> {
  const { signature, modules, configFinder } = model;
  const poolingConfig = await readPoolingConfig(configFinder, modules);
  const sentences = poolingConfig?.include_prompt === false ? withoutPrompts(model, stated) : stated;
  const width = pooledOutput(signature)?.dims?.[1];
  // Only the pooling step can cut an embedding short.
  const { truncateDim } = sentences;
  const isPooled = width !== undefined && (!truncateDim || (width > 0 && width <= truncateDim));
  if (isPooled) return { sentences, pooling: undefined };
  const hasTokens = signature.outputs.some(({ dims }) => dims?.length === 3);
  if (width !== undefined && !(hasTokens && modules)) {
    const problem = `the model's embeddings are cut to ${truncateDim} values, which its ONNX file does not do`;
    throw new NereidError('UNSUPPORTED', `${problem}; pass --task=raw, and cut them yourself`);
  }
  return { sentences, pooling: modules ? findPooling(modules, poolingConfig) : defaultPooling(model) };
}

/** Drops the prompts of a model that excludes their tokens from pooling, which the pooling step cannot do. */
function withoutPrompts(
  { id, warn }: ModelSettings,
  sentences: SentenceTransformersSettings,
): SentenceTransformersSettings {
  const problem = `${id} leaves its prompts out of the pooling, which the pooling step cannot`;
  const { prompts, defaultPromptName = '' } = sentences;
  if (prompts[defaultPromptName])
    throw new NereidError('UNSUPPORTED', `${problem}; pass --task=raw and pool the tokens yourself`);
  if (Object.values(prompts).some(Boolean)) warn(`${problem}, so a request with a prompt_name is refused`);
  return { ...sentences, prompts: {}, defaultPromptName: undefined };
}

/** The pooling that sentence-transformers applies to a model that was not saved by it. */
function defaultPooling({ id, config, configFinder, warn }: ModelSettings): PoolingSettings {
  const refusal = configFinder.withheld.get('modules.json');
  if (refusal) throw new NereidError('NOT_FOUND', `only the original of ${id} says how to pool its tokens: ${refusal}`);
  const isCausal = String([config.architectures].flat()[0]).endsWith('ForCausalLM') && config.is_causal !== false;
  const taken = isCausal ? 'the last is taken' : 'their mean is taken';
  warn(`${id} does not say how to pool its tokens, so ${taken}; check that, and set it in the pooling step's config`);
  return { mode: isCausal ? 'last' : 'mean', normalize: false };
}
