/** What a model's configs, as transformers and sentence-transformers write them, say about its pipeline. */

import { posix } from 'node:path';
import { NereidError } from '../errors.js';
import { isRecord } from '../rules.js';
import type { Companions } from './companions.js';

export const TASKS = ['embedding', 'classification', 'entities', 'raw'] as const;

export type Task = (typeof TASKS)[number];

type Json = Record<string, unknown>;

const HUB_TASKS = new Map<string | undefined, Task>([
  ['feature-extraction', 'embedding'],
  ['sentence-similarity', 'embedding'],
  ['text-classification', 'classification'],
  ['text-ranking', 'classification'],
  ['zero-shot-classification', 'classification'],
  ['image-classification', 'classification'],
  ['token-classification', 'entities'],
]);

/** The architecture comes first, since it says what the last layer is. */
export function findTask(config: Json, hubTask: string | undefined): Task {
  const architecture = String([config.architectures].flat()[0] ?? '');
  if (/For(Sequence|Image)Classification/.test(architecture)) return 'classification';
  if (/ForTokenClassification/.test(architecture)) return 'entities';
  return HUB_TASKS.get(hubTask) ?? (!hubTask && /^(?!.*(For|LMHead)).*Model$/.test(architecture) ? 'embedding' : 'raw');
}

/** `count` is the model's, if its file says. */
export function findLabels(config: Json, count: number | undefined): string[] {
  const names = isRecord(config.id2label) ? config.id2label : {};
  const length = count ?? (Object.keys(names).length || (positive(config.num_labels) ?? 2));
  return Array.from({ length }, (_, index) => String(names[index] || `LABEL_${index}`).replaceAll(/[\r\n]/g, ' '));
}

export function findActivation(config: Json, labels: number): string {
  if (config.problem_type === 'regression') return 'none';
  return config.problem_type === 'multi_label_classification' || labels === 1 ? 'sigmoid' : 'softmax';
}

export interface TextFacts {
  maxLength: number | undefined;
  padId: number;
  cutsLeft: boolean;
  lowercase: boolean;
}

/** These number their positions from just after the padding's id, which leaves fewer for tokens. */
const SKIP_POSITIONS = ['roberta', 'xlm-roberta', 'camembert', 'mpnet'];

export async function readTextFacts(companions: Companions, config: Json, task: Task): Promise<TextFacts> {
  const tokenizer = await companions.readObject('tokenizer_config.json');
  const sentences = task === 'embedding' ? await companions.readObject('sentence_bert_config.json') : {};
  const padId = positive(config.pad_token_id) ?? 0;
  const positions = positive(config.max_position_embeddings);
  const skipped = SKIP_POSITIONS.includes(String(config.model_type)) ? padId + 1 : 0;
  const limits = [
    positive(sentences.max_seq_length) ?? positive(tokenizer.model_max_length),
    positions && positions - skipped,
  ];
  const known = limits.filter((limit) => limit !== undefined);
  return {
    maxLength: known.length > 0 ? Math.min(...known) : undefined,
    padId,
    cutsLeft: tokenizer.truncation_side === 'left',
    lowercase: sentences.do_lower_case === true,
  };
}

export interface PoolingFacts {
  mode: string;
  normalize: boolean;
}

/** Each of sentence-transformers' modes, its key in older files, and the pooling step's name for it. */
const POOLING_MODES = [
  ['mean', 'pooling_mode_mean_tokens', 'mean'],
  ['cls', 'pooling_mode_cls_token', 'cls'],
  ['lasttoken', 'pooling_mode_lasttoken', 'last'],
  ['max', 'pooling_mode_max_tokens', 'max'],
];

/** Undefined if the model does not say. It refuses what the step cannot do, since the embeddings would be wrong. */
export async function readPooling(companions: Companions): Promise<PoolingFacts | undefined> {
  const listed = await companions.readJson('modules.json');
  if (!Array.isArray(listed)) return undefined;
  const modules = listed.filter(isRecord).map(({ type, path }) => ({ kind: String(type).replace(/.*\./, ''), path }));
  const refuse = (what: string) =>
    new NereidError(
      'UNSUPPORTED',
      `the model's embeddings need ${what}, which the pooling step lacks; ` +
        'pull an ONNX file with a sentence_embedding output, or pass --task=raw and pool them yourself',
    );
  const other = modules.find(({ kind }) => !['Transformer', 'Pooling', 'Normalize'].includes(kind));
  if (other) throw refuse(`a ${other.kind} module`);
  const folder = modules.find(({ kind }) => kind === 'Pooling')?.path;
  const pooling = typeof folder === 'string' && (await companions.readJson(posix.join(folder, 'config.json')));
  if (!isRecord(pooling)) return undefined;

  const older = Object.keys(pooling).filter((key) => key.startsWith('pooling_mode_') && pooling[key] === true);
  const asked = [pooling.pooling_mode ?? older].flat().join(' with ') || 'mean';
  const mode = POOLING_MODES.find((names) => names.includes(asked))?.at(-1);
  if (!mode) throw refuse(`pooling by ${asked}`);
  return { mode, normalize: modules.some(({ kind }) => kind === 'Normalize') };
}

/** What sentence-transformers puts before every text, if anything. */
export async function readDefaultPrompt(companions: Companions): Promise<string | undefined> {
  const { prompts, default_prompt_name } = await companions.readObject('config_sentence_transformers.json');
  const prompt = isRecord(prompts) && prompts[String(default_prompt_name)];
  return typeof prompt === 'string' && prompt ? prompt : undefined;
}

/** Transformers writes 1e30 for "no limit". */
export function positive(value: unknown): number | undefined {
  return Number.isInteger(value) && Number(value) > 0 && Number(value) < 2 ** 31 ? Number(value) : undefined;
}
