/** Reads a model's settings as its own library would, and saves the file of the step that feeds it. */

import { mkdir, writeFile } from 'node:fs/promises';
import { basename, dirname } from 'node:path';
import { processorType, readPreprocessor } from '../../backends/steps/preprocessor.js';
import { PROCESSORS } from '../../backends/steps/processors.js';
import { invalid, messageOf, NereidError } from '../../base/errors.js';
import { readText } from '../../base/files.js';
import { isRecord } from '../../base/rules.js';
import type { Signature } from '../../native/addon.js';
import type { Companions, Found } from './companions.js';
import { correctNormalizer, findTextFacts, type Task } from './facts.js';
import { type Ingredients, pooledOutput } from './pipeline.js';
import {
  findPooling,
  type Module,
  type PoolingFacts,
  readCrossEncoder,
  readPoolingConfig,
  readSentenceFacts,
  type SentenceFacts,
} from './sentence-transformers.js';
import type { Progress } from './snapshot.js';

export interface Model {
  id: string;
  signature: Signature;
  task: Task;
  /** Its config.json. */
  config: Record<string, unknown>;
  modules: Module[] | undefined;
  companions: Companions;
  progress: Progress;
  warn(message: string): void;
}

/** `found` is the preprocessor_config.json, which is saved as `target`. */
export async function readImageModel(model: Model, found: Found, target: string): Promise<Ingredients> {
  const { signature, task, config } = model;
  const written = await found.snapshot.readJson(found.file);
  try {
    if (!isRecord(written)) throw invalid('it is not a JSON object');
    // The step has no config.json to tell it which class reads the file.
    const file = processorType(written) ? written : { ...written, image_processor_type: impliedProcessor(config) };
    const recipe = readPreprocessor(file);
    await mkdir(dirname(target), { recursive: true });
    await writeFile(target, `${JSON.stringify(file, null, 2)}\n`, { flush: true });
    return { signature, task, config, source: { kind: 'image', recipe } };
  } catch (error) {
    if (!(error instanceof NereidError)) throw error;
    throw new NereidError('UNSUPPORTED', `the image step cannot follow ${basename(target)}: ${error.message}`);
  }
}

function impliedProcessor(config: Model['config']): string {
  const modelType = String(config.model_type ?? [config.architectures].flat()[0]).replace(/For[A-Z].*/, '');
  const [family] = [...PROCESSORS].find(([, { models }]) => models.includes(modelType.toLowerCase())) ?? [];
  const type = processorType(config) ?? (family && `${family}ImageProcessor`);
  if (type) return type;
  throw invalid("it names no processor, and the model's type implies none that is known");
}

/** `found` is the tokenizer.json, which is saved as `target`. */
export async function readTextModel(model: Model, found: Found, target: string): Promise<Ingredients> {
  const { id, signature, task, config, companions, progress } = model;
  await found.snapshot.save(found.file, target, progress);
  const file = await readText(target)
    .then((text) => ({ ...JSON.parse(text) }))
    .catch((error) => Promise.reject(invalid(`${found.file.path} of ${id} is not JSON: ${messageOf(error)}`)));
  const tokenizer = await companions.readObject('tokenizer_config.json');
  const corrected = correctNormalizer(file, tokenizer);
  if (corrected) await writeFile(target, JSON.stringify(corrected), { flush: true });

  const crossEncoder = task === 'classification' ? await readCrossEncoder(companions, config) : undefined;
  const stated = task === 'embedding' || crossEncoder ? await readSentenceFacts(companions) : undefined;
  const { sentences, pooling } =
    task === 'embedding' && stated ? await readEmbedder(model, stated) : { sentences: stated, pooling: undefined };
  const facts = findTextFacts(config, { ...tokenizer, ...sentences?.tokenizer }, file);
  const source = { kind: 'text', facts, sentences } as const;
  return { signature, task, config, source, pooling, activation: crossEncoder?.activation };
}

async function readEmbedder(
  model: Model,
  stated: SentenceFacts,
): Promise<{ sentences: SentenceFacts; pooling: PoolingFacts | undefined }> {
  const { signature, modules, companions } = model;
  const poolingConfig = await readPoolingConfig(companions, modules);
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

/** For a model that leaves its prompts' tokens out of the pooling, which no step can. */
function withoutPrompts({ id, warn }: Model, sentences: SentenceFacts): SentenceFacts {
  const problem = `${id} leaves its prompts out of the pooling, which the pooling step cannot`;
  const { prompts, defaultPromptName = '' } = sentences;
  if (prompts[defaultPromptName])
    throw new NereidError('UNSUPPORTED', `${problem}; pass --task=raw and pool the tokens yourself`);
  if (Object.values(prompts).some(Boolean)) warn(`${problem}, so a request with a prompt_name is refused`);
  return { ...sentences, prompts: {}, defaultPromptName: undefined };
}

/** What sentence-transformers does with a model that is not one of its own. */
function defaultPooling({ id, config, warn }: Model): PoolingFacts {
  const isCausal = String([config.architectures].flat()[0]).endsWith('ForCausalLM') && config.is_causal !== false;
  const taken = isCausal ? 'the last is taken' : 'their mean is taken';
  warn(`${id} does not say how to pool its tokens, so ${taken}; check that, and set it in the pooling step's config`);
  return { mode: isCausal ? 'last' : 'mean', normalize: false };
}
