/** What a GGUF file's metadata says of its model. */

import { basename } from 'node:path';
import type { BackendOptions, GgufInspection } from '../../native/addon.js';
import type { ModelFileProblem } from '../formats.js';

export interface GgufSummary {
  /** Such as `llama` or `qwen3`. */
  architecture: string;
  /** The type of most weights, such as `Q4_K_M`, if it is a common one. */
  quantization: string | undefined;
  contextLength: number;
  /** The bytes that a token's keys and values take in the cache. Models that compress them take less. */
  tokenBytes: number;
  /** The makers' recommended sampling, or else OpenAI's defaults. */
  defaults: BackendOptions['llama']['defaults'];
}

/** The values of `general.file_type`. */
const QUANTIZATIONS: Record<number, string> = {
  ...{ 0: 'F32', 1: 'F16', 32: 'BF16', 2: 'Q4_0', 3: 'Q4_1', 7: 'Q8_0', 8: 'Q5_0', 9: 'Q5_1', 10: 'Q2_K' },
  ...{ 11: 'Q3_K_S', 12: 'Q3_K_M', 13: 'Q3_K_L', 14: 'Q4_K_S', 15: 'Q4_K_M', 16: 'Q5_K_S', 17: 'Q5_K_M', 18: 'Q6_K' },
};

/** The end of the name of one part of a model that is split over several files. */
const PART_SUFFIX = /-(\d{5})-of-(\d{5})\.gguf$/;

const CACHE_VALUE_BYTES = 2;

export function summarizeGguf({ texts, numbers }: GgufInspection): GgufSummary {
  const architecture = texts['general.architecture'] ?? 'unknown';
  // Some models have a value for each layer.
  const own = (key: string) => {
    const values = numbers[`${architecture}.${key}`];
    return values?.reduce((sum, value) => sum + value / values.length, 0);
  };
  const sampling = (key: string) => numbers[`general.sampling.${key}`]?.[0];
  const heads = own('attention.head_count') ?? 0;
  const headSize = (own('embedding_length') ?? 0) / (heads || 1);
  const headValues = (own('attention.key_length') ?? headSize) + (own('attention.value_length') ?? headSize);
  const layerValues = (own('attention.head_count_kv') ?? heads) * headValues;
  return {
    architecture,
    quantization: QUANTIZATIONS[numbers['general.file_type']?.[0] ?? -1],
    contextLength: own('context_length') ?? 0,
    tokenBytes: Math.round((own('block_count') ?? 0) * layerValues * CACHE_VALUE_BYTES),
    defaults: {
      temperature: sampling('temp') ?? 1,
      topK: Math.max(sampling('top_k') ?? 0, 0),
      topP: sampling('top_p') ?? 1,
      minP: sampling('min_p') ?? 0,
    },
  };
}

/** Why a whole GGUF file cannot be served for generating text, if its metadata shows that. */
export function findGgufProblem({ texts, numbers }: GgufInspection): ModelFileProblem | undefined {
  const architecture = texts['general.architecture'];
  const [part = 0] = numbers['split.no'] ?? [];
  if (part > 0)
    return {
      message: `it is part ${part + 1} of a split model`,
      fix: 'name the first part, with the others beside it',
    };
  if (texts['general.type'] === 'adapter')
    return {
      message: 'it is a LoRA adapter, and not a whole model',
      fix: 'merge it into its base with llama-export-lora',
    };
  if (architecture === 'clip')
    return { message: "it is a model's projector for images", fix: 'use the GGUF file without "mmproj" in its name' };
  if (numbers[`${architecture}.attention.causal`]?.[0] === 0 || numbers[`${architecture}.pooling_type`]?.[0])
    return {
      message: 'it is a model for embeddings or ranking, and generates no text',
      fix: '`nereid pull` its original',
    };
  return undefined;
}

/** The paths of all the files of the model that `path` is one of, from the first. */
export function ggufParts(path: string): string[] {
  const [, , count] = PART_SUFFIX.exec(basename(path)) ?? [];
  const part = (_: unknown, index: number) =>
    path.replace(PART_SUFFIX, `-${String(index + 1).padStart(5, '0')}-of-${count}.gguf`);
  return count ? Array.from({ length: Number(count) }, part) : [path];
}
