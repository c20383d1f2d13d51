/** Reads a model's labels and tokenizer settings from the config files that transformers writes. */

import { isRecord } from '../../base/rules.js';

type JsonObject = Record<string, unknown>;

/** The class labels in config.json. `count` is the number of classes, if the ONNX file states it. */
export function findLabels(config: JsonObject, count: number | undefined): string[] {
  const names = isRecord(config.id2label) ? config.id2label : {};
  const length = count ?? (Object.keys(names).length || (positive(config.num_labels) ?? 2));
  return Array.from({ length }, (_, index) => String(names[index] || `LABEL_${index}`).replaceAll(/[\r\n]/g, ' '));
}

export function findActivation(config: JsonObject, labels: number): string {
  if (config.problem_type === 'regression') return 'none';
  return config.problem_type === 'multi_label_classification' || labels === 1 ? 'sigmoid' : 'softmax';
}

/** Whether the model is timm's own. Its config then holds its preprocessing, and it has no file for that. */
export function isTimmModel({ pretrained_cfg }: JsonObject): boolean {
  return isRecord(pretrained_cfg);
}

/** Whether transformers builds the model or its backbone with timm, as it does for the first DETR checkpoints. */
export function usesTimm(config: JsonObject): boolean {
  const { use_timm_backbone, backbone, backbone_config } = config;
  if (isTimmModel(config)) return true;
  if (isRecord(backbone_config)) return backbone_config.model_type === 'timm_backbone';
  return Boolean(use_timm_backbone ?? backbone);
}

/** How a model's texts are truncated and padded. */
export interface TokenizerSettings {
  maxLength: number | undefined;
  padId: number;
  /** The end at which a long text is cut. Undefined leaves that to tokenizer.json. */
  truncationSide: 'left' | 'right' | undefined;
  /** Whether the model was trained with padding on the left, or reads its last position whatever that holds. */
  padsLeft: boolean;
}

/** The model types whose positions start just after the padding id, which leaves fewer for tokens. */
const SKIP_POSITIONS = [
  ...['camembert', 'data2vec-text', 'esm', 'ibert', 'longformer', 'luke', 'mpnet'],
  ...['roberta', 'roberta-prelayernorm', 'xlm-roberta', 'xlm-roberta-xl', 'xmod'],
];

/** These tokenizers pad on the left unless their config says otherwise. */
const LEFT_TOKENIZERS = /^(XLNet|Llama|CodeLlama|Gemma|Cohere)Tokenizer/;

/** Reads the truncation and padding settings. `tokenizer` is tokenizer_config.json, and `file` is tokenizer.json. */
export function findTokenizerSettings(config: JsonObject, tokenizer: JsonObject, file: JsonObject): TokenizerSettings {
  const padId = positive(config.pad_token_id) ?? 0;
  const positions = positive(config.max_position_embeddings ?? config.n_positions);
  const skipped = SKIP_POSITIONS.includes(String(config.model_type)) ? padId + 1 : 0;
  const limits = [positive(tokenizer.model_max_length ?? tokenizer.max_len), positions && positions - skipped];
  const known = limits.filter((limit) => limit !== undefined);
  const side = tokenizer.padding_side ?? (isRecord(file.padding) ? file.padding.direction : undefined);
  const isLeft = side ? /^left$/i.test(String(side)) : LEFT_TOKENIZERS.test(String(tokenizer.tokenizer_class));
  const readsLast = (config.summary_type ?? (config.model_type === 'xlnet' && 'last')) === 'last';
  return {
    maxLength: known.length > 0 ? Math.min(...known) : undefined,
    padId,
    truncationSide: (['left', 'right'] as const).find((name) => name === tokenizer.truncation_side),
    padsLeft: isLeft || readsLast,
  };
}

/** The keys of tokenizer_config.json that override BERT's normalizer in tokenizer.json, and their names there. */
const NORMALIZER_KEYS = {
  do_lower_case: 'lowercase',
  strip_accents: 'strip_accents',
  tokenize_chinese_chars: 'handle_chinese_chars',
};

/** Returns tokenizer.json with the overrides that transformers applies, or undefined if they change nothing. */
export function correctNormalizer(file: JsonObject, tokenizer: JsonObject): JsonObject | undefined {
  const { normalizer } = file;
  if (!isRecord(normalizer) || normalizer.type !== 'BertNormalizer') return undefined;
  const changes = Object.entries(NORMALIZER_KEYS)
    .filter(([key, name]) => typeof tokenizer[key] === 'boolean' && tokenizer[key] !== normalizer[name])
    .map(([key, name]) => [name, tokenizer[key]]);
  return changes.length > 0 ? { ...file, normalizer: { ...normalizer, ...Object.fromEntries(changes) } } : undefined;
}

/** Returns `value` if it is a positive 32-bit integer. That excludes 1e30, which transformers writes for "no limit". */
export function positive(value: unknown): number | undefined {
  return Number.isInteger(value) && Number(value) > 0 && Number(value) < 2 ** 31 ? Number(value) : undefined;
}
