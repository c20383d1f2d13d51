/** Cohere's rerank API. Its versions 1 and 2 differ only in their optional members, so one handler takes them all. */

import { randomUUID } from 'node:crypto';
import { BadParameter, messageOf } from '../../base/errors.js';
import { BOOLEAN, integer, isRecord, STRING, show, type ValidationRule } from '../../base/rules.js';
import { readMember, readModelName } from '../../service/members.js';
import type { ProtocolService } from '../../service/service.js';
import { findTokenLimit, rerank } from '../../service/tasks/rerank.js';
import type { RouteHandlerContext } from '../http/call.js';
import { checkSpelling, readRowOptions } from '../http/members.js';

const REQUIRED_MEMBERS = ['model', 'query', 'documents'];
const SIGNIFICANT_MEMBERS = [
  ...['top_n', 'return_documents', 'rank_fields', 'max_tokens_per_doc', 'max_chunks_per_doc'],
  ...['model_version', 'prompt_name', 'truncate'],
];

const COUNT = integer(1);
const FIELD_NAMES: ValidationRule = [
  'a list of 1 to 64 different names',
  (value) =>
    Array.isArray(value) &&
    value.length > 0 &&
    value.length <= 64 &&
    value.every(STRING[1]) &&
    new Set(value).size === value.length,
];

export async function rerankDocuments(call: RouteHandlerContext, apiVersion: string): Promise<object> {
  const { service, body } = call;
  const model = readModelName(body);
  const query = readMember<string>(body, 'query', STRING);
  if (query === undefined)
    throw new BadParameter('query', "'query' is missing; give the text to rank the documents by");
  const { documents } = body;
  if (!Array.isArray(documents))
    throw new BadParameter('documents', `'documents' takes a list of strings or of objects, got ${show(documents)}`);
  const fields = readMember<string[]>(body, 'rank_fields', FIELD_NAMES) ?? ['text'];
  const texts = documents.map((document, index) => readDocument(document, index, fields));
  const options = { ...readRowOptions(call), topN: readMember<number>(body, 'top_n', COUNT) };
  const returnsDocuments = readMember<boolean>(body, 'return_documents', BOOLEAN);
  const maxTokens = readMember<number>(body, 'max_tokens_per_doc', COUNT);
  const maxChunks = readMember<number>(body, 'max_chunks_per_doc', COUNT) ?? 1;
  checkSpelling(body, REQUIRED_MEMBERS, SIGNIFICANT_MEMBERS);
  if (maxTokens !== undefined) await checkMaxTokens(service, model, texts, maxTokens);

  const { modelVersion, results, truncated } = await rerank(service, model, query, texts, options);
  if (maxChunks > 1 && truncated.length > 0) {
    const problem = `documents[${truncated[0]}] is too long for the model, and a document is never scored in chunks`;
    throw new BadParameter(
      'max_chunks_per_doc',
      `${problem}; split it, or leave 'max_chunks_per_doc' out to truncate it`,
    );
  }
  const isTruncated = new Set(truncated);
  const asSent = (index: number) => (isRecord(documents[index]) ? documents[index] : { text: texts[index] });
  return {
    id: randomUUID(),
    model_version: modelVersion,
    results: results.map(({ index, score }) => ({
      index,
      relevance_score: score,
      document: returnsDocuments ? asSent(index) : undefined,
      truncated: isTruncated.has(index) || undefined,
    })),
    meta: { api_version: { version: apiVersion }, ...reportTruncation(truncated) },
  };
}

export function describeCohereError(error: unknown): object {
  return { message: messageOf(error) };
}

/** The text that a document is ranked by. An object gives its `fields`, each on a line. */
function readDocument(document: unknown, index: number, fields: readonly string[]): string {
  if (typeof document === 'string') return document;
  if (!isRecord(document))
    throw new BadParameter('documents', `documents[${index}] must be a string or an object, got ${show(document)}`);
  const missing = fields.find((field) => typeof document[field] !== 'string');
  if (missing === undefined) return fields.map((field) => document[field]).join('\n');
  const problem = `documents[${index}] has no string ${show(missing)}`;
  throw new BadParameter('documents', `${problem}; add it, or name the members to rank by in 'rank_fields'`);
}

/** Refuses a `max_tokens_per_doc` that might cut a document, since a tokenizer's limit is fixed when it loads. */
async function checkMaxTokens(service: ProtocolService, model: string, texts: string[], most: number): Promise<void> {
  // A text has at most a token for each byte, and one that marks its start.
  const index = texts.findIndex((text) => Buffer.byteLength(text) >= most);
  if (index === -1) return;
  const limit = await findTokenLimit(service, model);
  if (limit !== undefined && limit <= most) return;
  const problem = `documents[${index}] may have over ${most} tokens, and only the model's own limit can truncate it`;
  const fix = `leave 'max_tokens_per_doc' out${limit ? `, or set it to ${limit} or more` : ''}`;
  throw new BadParameter('max_tokens_per_doc', `${problem}; ${fix}`);
}

/** The members of `meta` that report truncation. They cover the documents that `top_n` leaves out too. */
function reportTruncation(truncated: number[]): object | undefined {
  if (truncated.length === 0) return undefined;
  const warning = `the documents at ${show(truncated)} were truncated, since with the query they exceed the model's limit`;
  return { warnings: [warning], truncated_documents: truncated };
}
