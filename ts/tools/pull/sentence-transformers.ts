/** Reads sentence-transformers' config files. A setting that no built-in step can reproduce is an error. */

import { posix } from 'node:path';
import { NereidError } from '../../base/errors.js';
import { isRecord, show } from '../../base/rules.js';
import type { ConfigFinder } from './config-finder.js';
import { positive } from './transformers.js';

type JsonObject = Record<string, unknown>;

/** An entry of modules.json: one stage of a sentence-transformers model. */
export interface ModulesJsonEntry {
  /** The class's full name. */
  type: string;
  /** The class's name without its package, such as `Pooling`. */
  kind: string;
  folder: string;
}

export interface PoolingSettings {
  mode: string;
  normalize: boolean;
}

/** The settings that sentence-transformers adds to those of transformers. */
export interface SentenceTransformersSettings {
  /** Overrides of tokenizer_config.json. */
  tokenizer: JsonObject;
  lowercase: boolean;
  prompts: Record<string, string>;
  defaultPromptName: string | undefined;
  truncateDim: number | undefined;
}

const SETTINGS_FILE = 'config_sentence_transformers.json';

/** The names that the Transformer module's config may have. Older releases named it for the architecture. */
const TRANSFORMER_FILES = ['bert', 'roberta', 'distilbert', 'camembert', 'albert', 'xlm-roberta', 'xlnet'].map(
  (architecture) => `sentence_${architecture}_config.json`,
);

/** The tokenizer arguments that are supported, or that change no token. */
const TOKENIZER_ARGUMENTS = ['model_max_length', 'truncation_side', 'padding_side', 'trust_remote_code', 'use_fast'];

/** Each of sentence-transformers' modes, its key in older files, and the pooling step's name for it. */
const POOLING_MODES = [
  ['mean', 'pooling_mode_mean_tokens', 'mean'],
  ['cls', 'pooling_mode_cls_token', 'cls'],
  ['lasttoken', 'pooling_mode_lasttoken', 'last'],
  ['max', 'pooling_mode_max_tokens', 'max'],
];

/** The classifier step's name for each of torch's activations. */
const ACTIVATIONS = new Map([
  ['Identity', 'none'],
  ['Sigmoid', 'sigmoid'],
  ['Softmax', 'softmax'],
]);

function unsupported(problem: string, fix = 'pass --task=raw, and do that yourself'): NereidError {
  return new NereidError('UNSUPPORTED', `${problem}; ${fix}`);
}

/** Reads modules.json, or returns undefined if the model has none. */
export async function readModules(configFinder: ConfigFinder): Promise<ModulesJsonEntry[] | undefined> {
  const listed = await configFinder.readJson('modules.json');
  if (!Array.isArray(listed)) return undefined;
  return listed.filter(isRecord).map(({ type, path }) => ({
    type: String(type),
    kind: String(type).replace(/.*\./, ''),
    folder: typeof path === 'string' ? path : '',
  }));
}

export async function readSentenceSettings(configFinder: ConfigFinder): Promise<SentenceTransformersSettings> {
  const settings = await configFinder.readObject(SETTINGS_FILE);
  const transformer = await configFinder.readObject(...TRANSFORMER_FILES);
  const overrides = record(transformer.tokenizer_args ?? transformer.processor_kwargs);
  const [unknown] = [
    ...Object.keys(overrides).filter((key) => !TOKENIZER_ARGUMENTS.includes(key)),
    ...Object.values(record(transformer.processing_kwargs)).flatMap((group) => Object.keys(record(group))),
  ];
  if (unknown) throw unsupported(`the model tokenizes with the argument ${show(unknown)}, which pull cannot follow`);
  if (record(transformer.modality_config).message)
    throw unsupported('the model puts its texts in a chat template, which the tokenizer step cannot');

  const prompts = Object.entries(record(settings.prompts)).map(([name, prompt]) => [name, String(prompt ?? '')]);
  const length = positive(transformer.max_seq_length);
  return {
    tokenizer: { ...(length && { model_max_length: length }), ...overrides },
    lowercase: transformer.do_lower_case === true,
    prompts: Object.fromEntries(prompts),
    defaultPromptName: typeof settings.default_prompt_name === 'string' ? settings.default_prompt_name : undefined,
    truncateDim: positive(settings.truncate_dim),
  };
}

/** The Pooling module's config, if the model has one. */
export async function readPoolingConfig(
  configFinder: ConfigFinder,
  modules: ModulesJsonEntry[] = [],
): Promise<JsonObject | undefined> {
  const module = modules.find(({ kind }) => kind === 'Pooling');
  const config = module && (await configFinder.readJson(posix.join(module.folder, 'config.json')));
  return isRecord(config) ? config : undefined;
}

/** The reason of an error for pooling that the step lacks. An export can include that in the ONNX file. */
export const POOLING_GAP = 'pooling-gap';

/** What a model's embeddings need that the pooling step lacks, if anything. `config` is the Pooling module's. */
export function findPoolingGap(modules: ModulesJsonEntry[], config: JsonObject | undefined): string | undefined {
  const other = modules.find(({ kind }) => !['Transformer', 'Pooling', 'Normalize'].includes(kind));
  if (other) return `a ${other.kind} module`;
  return config && !stepMode(config) ? `pooling by ${statedMode(config)}` : undefined;
}

export function findPooling(modules: ModulesJsonEntry[], config: JsonObject | undefined): PoolingSettings {
  const help = 'pull an ONNX file with a sentence_embedding output, or pass --task=raw and pool them yourself';
  const gap = findPoolingGap(modules, config);
  if (gap) {
    const problem = `the model's embeddings need ${gap}, which the pooling step lacks`;
    throw new NereidError('UNSUPPORTED', problem, { help, reason: POOLING_GAP });
  }
  const mode = config && stepMode(config);
  if (!mode) throw unsupported("the model has a modules.json, but no Pooling module's config.json", help);
  return { mode, normalize: modules.some(({ kind }) => kind === 'Normalize') };
}

function statedMode(config: JsonObject): string {
  const older = Object.keys(config).filter((key) => key.startsWith('pooling_mode_') && config[key] === true);
  return [config.pooling_mode ?? older].flat().join(' with ') || 'mean';
}

function stepMode(config: JsonObject): string | undefined {
  return POOLING_MODES.find((names) => names.includes(statedMode(config)))?.at(-1);
}

/** The activation that `CrossEncoder.predict` applies. Undefined for a model that was not saved as a cross-encoder. */
export async function readCrossEncoder(
  configFinder: ConfigFinder,
  config: JsonObject,
): Promise<{ activation: (labels: number) => string } | undefined> {
  const settings = await configFinder.readObject(SETTINGS_FILE);
  const isMarked = settings.model_type === 'CrossEncoder';
  const path =
    (isMarked ? settings.activation_fn : undefined) ??
    record(config.sentence_transformers).activation_fn ??
    config.sbert_ce_default_activation_function;
  if (!path) return isMarked ? { activation: (labels) => (labels === 1 ? 'sigmoid' : 'none') } : undefined;
  const activation = ACTIVATIONS.get(/^torch\..*\.(\w+)$/.exec(String(path))?.[1] ?? '');
  if (!activation) throw unsupported(`the model's scores need ${show(path)}, which the classifier step lacks`);
  return { activation: () => activation };
}

function record(value: unknown): JsonObject {
  return isRecord(value) ? value : {};
}
