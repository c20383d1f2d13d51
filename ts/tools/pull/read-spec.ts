/** Reads a model's settings as its own library would, and saves the tokenizer's or image preprocessor's file. */

import { mkdir, writeFile } from 'node:fs/promises';
import { basename, dirname } from 'node:path';
import { processorType, readPreprocessor } from '../../backends/steps/preprocessor.js';
import { PROCESSORS } from '../../backends/steps/processors.js';
import { invalid, messageOf, NereidError } from '../../base/errors.js';
import { readText } from '../../base/files.js';
import { isRecord } from '../../base/rules.js';
import type { Signature } from '../../native/addon.js';
import type { ConfigFinder, FoundFile } from './config-finder.js';
import { type PipelineSpec, pooledOutput } from './pipeline.js';
import {
  findPooling,
  type Module,
  type PoolingSettings,
  readCrossEncoder,
  readPoolingConfig,
  readSentenceSettings,
  type SentenceSettings,
} from './sentence-transformers.js';
import type { DownloadProgressCallback } from './snapshot.js';
import { correctNormalizer, findTokenizerSettings, type Task } from './transformers.js';

/** A model that is being pulled, with what is known of it so far. */
export interface HubModelContext {
  id: string;
  signature: Signature;
  task: Task;
  /** The model's config.json. */
  config: Record<string, unknown>;
  modules: Module[] | undefined;
  configFinder: ConfigFinder;
  progress: DownloadProgressCallback;
  warn(message: string): void;
}

/** Reads an image model's settings. `found` is its preprocessor_config.json, which is saved as `target`. */
export async function readImageModel(model: HubModelContext, found: FoundFile, target: string): Promise<PipelineSpec> {
  const { signature, task, config } = model;
  const written = await found.snapshot.readJson(found.file);
  try {
    if (!isRecord(written)) throw invalid('it is not a JSON object');
    // The step has no config.json to tell it which class reads the file.
    const file = processorType(written) ? written : { ...written, image_processor_type: impliedProcessor(config) };
    const recipe = readPreprocessor(file);
    await mkdir(dirname(target), { recursive: true });
    await writeFile(target, `${JSON.stringify(file, null, 2)}\n`, { flush: true });
    return { signature, task, config, preprocessing: { kind: 'image', recipe } };
  } catch (error) {
    if (!(error instanceof NereidError)) throw error;
    throw new NereidError('UNSUPPORTED', `the image step cannot follow ${basename(target)}: ${error.message}`);
  }
}

function impliedProcessor(config: HubModelContext['config']): string {
  const modelType = String(config.model_type ?? [config.architectures].flat()[0]).replace(/For[A-Z].*/, '');
  const [family] = [...PROCESSORS].find(([, { models }]) => models.includes(modelType.toLowerCase())) ?? [];
  const type = processorType(config) ?? (family && `${family}ImageProcessor`);
  if (type) return type;
  throw invalid("it names no processor, and the model's type implies none that is known");
}

/** Reads a text model's settings. `found` is its tokenizer.json, which is saved as `target`. */
export async function readTextModel(model: HubModelContext, found: FoundFile, target: string): Promise<PipelineSpec> {
  const { id, signature, task, config, configFinder, progress } = model;
  await found.snapshot.save(found.file, target, progress);
  const file = await readText(target)
    .then((text) => ({ ...JSON.parse(text) }))
    .catch((error) => Promise.reject(invalid(`${found.file.path} of ${id} is not JSON: ${messageOf(error)}`)));
  const tokenizer = await configFinder.readObject('tokenizer_config.json');
  const corrected = correctNormalizer(file, tokenizer);
  if (corrected) await writeFile(target, JSON.stringify(corrected), { flush: true });

  const crossEncoder = task === 'classification' ? await readCrossEncoder(configFinder, config) : undefined;
  const stated = task === 'embedding' || crossEncoder ? await readSentenceSettings(configFinder) : undefined;
  const { sentences, pooling } =
    task === 'embedding' && stated ? await readEmbedder(model, stated) : { sentences: stated, pooling: undefined };
  const tokenizerSettings = findTokenizerSettings(config, { ...tokenizer, ...sentences?.tokenizer }, file);
  const preprocessing = { kind: 'text', tokenizerSettings, sentences } as const;
  return { signature, task, config, preprocessing, pooling, activation: crossEncoder?.activation };
}

async function readEmbedder(
  model: HubModelContext,
  stated: SentenceSettings,
): Promise<{ sentences: SentenceSettings; pooling: PoolingSettings | undefined }> {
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
function withoutPrompts({ id, warn }: HubModelContext, sentences: SentenceSettings): SentenceSettings {
  const problem = `${id} leaves its prompts out of the pooling, which the pooling step cannot`;
  const { prompts, defaultPromptName = '' } = sentences;
  if (prompts[defaultPromptName])
    throw new NereidError('UNSUPPORTED', `${problem}; pass --task=raw and pool the tokens yourself`);
  if (Object.values(prompts).some(Boolean)) warn(`${problem}, so a request with a prompt_name is refused`);
  return { ...sentences, prompts: {}, defaultPromptName: undefined };
}

/** The pooling that sentence-transformers applies to a model that was not saved by it. */
function defaultPooling({ id, config, warn }: HubModelContext): PoolingSettings {
  const isCausal = String([config.architectures].flat()[0]).endsWith('ForCausalLM') && config.is_causal !== false;
  const taken = isCausal ? 'the last is taken' : 'their mean is taken';
  warn(`${id} does not say how to pool its tokens, so ${taken}; check that, and set it in the pooling step's config`);
  return { mode: isCausal ? 'last' : 'mean', normalize: false };
}
