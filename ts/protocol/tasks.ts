/** Validates the arguments of `embed`, `rerank` and `chat`, for the library and the client alike. */

import { BadParameter, invalid } from '../base/errors.js';
import { BOOLEAN, checkOptions, integer, isRecord, STRING, show, type ValidationRule } from '../base/rules.js';
import { copyElements, toElements } from './plain-input.js';
import { CALL_RULES, VERSION } from './request.js';
import type { EmbedOptions, PlainElement, RerankOptions, TensorMetadata } from './types.js';

/** The most texts in one request to `/v1/embeddings`, which is OpenAI's own limit. */
export const MAX_EMBEDDING_INPUTS = 2048;

const TEXT_RULES = { ...CALL_RULES, version: VERSION, truncate: BOOLEAN, promptName: STRING };
const EMBED_RULES: Record<keyof EmbedOptions, ValidationRule> = { ...TEXT_RULES, dimensions: integer(1) };
const RERANK_RULES: Record<keyof RerankOptions, ValidationRule> = { ...TEXT_RULES, topN: integer(1) };

/** A model's name without a leading `OWNER/`, which is how `nereid pull` names an entry. */
export function entryName(model: string): string {
  return model.slice(model.indexOf('/') + 1);
}

/** Validates the arguments of `embed`, and returns a copy of the texts or images. */
export function checkEmbed(input: unknown, options: EmbedOptions): PlainElement[] {
  checkOptions(options, EMBED_RULES, 'the options of embed');
  const elements = toElements(input);
  if (!elements) throw invalid(`embed takes a string, an image's bytes, or a list of them, got ${show(input)}`);
  return copyElements(elements);
}

/** Validates the arguments of `rerank`, and returns a copy of the list. */
export function checkRerank(query: unknown, documents: unknown, options: RerankOptions): string[] {
  checkOptions(options, RERANK_RULES, 'the options of rerank');
  if (typeof query !== 'string') throw invalid(`rerank takes a string as its query, got ${show(query)}`);
  const copy = Array.isArray(documents) ? [...documents] : undefined;
  if (!copy?.every(STRING[1])) throw invalid(`rerank takes a list of strings as its documents, got ${show(documents)}`);
  return copy;
}

/** Validates the arguments of `chat`, and returns the body of its request as a copy. */
export function checkChat(model: string, request: unknown, options: unknown): Record<string, unknown> {
  checkOptions(options, CALL_RULES, 'the options of chat');
  if (!isRecord(request)) throw invalid(`chat takes an object with 'messages', got ${show(request)}`);
  return JSON.parse(JSON.stringify({ ...request, model: String(model) }));
}

/** Refuses to embed bytes with a model of texts, which would read them as text. */
export function checkImageInput(model: string, inputs: TensorMetadata[], list: readonly PlainElement[]): void {
  if (list.every(STRING[1]) || inputs.some(({ name }) => name === 'image')) return;
  throw new BadParameter('input', `model '${model}' has no input 'image', so it cannot embed bytes; pass strings`);
}
