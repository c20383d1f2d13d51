/** `embed` and `rerank`, over the routes that OpenAI's and Cohere's clients use. */

import { NereidError } from '../base/errors.js';
import { MAX_EMBEDDING_INPUTS } from '../protocol/tasks.js';
import type { EmbedOptions, EmbedResult, PlainElement, RerankOptions, RerankResult } from '../protocol/types.js';
import { decodeOrThrow } from './codec.js';
import { fromBase64, toBase64 } from './elements.js';

/** Posts JSON to a route, and resolves to the reply's. */
export type PostFn = <Reply>(path: string, body: object) => Promise<Reply>;

interface EmbeddingsReply {
  model_version: string;
  data: { index: number; embedding: string; truncated?: boolean }[];
  usage: { total_tokens: number };
}

interface RerankReply {
  model_version: string;
  results: { index: number; relevance_score: number }[];
  meta: { truncated_documents?: number[] };
}

export async function embedRemotely(
  post: PostFn,
  model: string,
  list: readonly PlainElement[],
  { version, truncate, promptName, dimensions }: EmbedOptions,
): Promise<EmbedResult> {
  const settings = { model, truncate, prompt_name: promptName, dimensions, encoding_format: 'base64' };
  const result: EmbedResult = { modelVersion: version?.toString() ?? '', embeddings: [], tokenCount: 0, truncated: [] };
  for (let start = 0; start < list.length; start += MAX_EMBEDDING_INPUTS) {
    const part = list.slice(start, start + MAX_EMBEDDING_INPUTS);
    const input = part.map((element) => (typeof element === 'string' ? element : toBase64(element)));
    // Later parts go to the version that answered the first, so that all the vectors are comparable.
    const body = { ...settings, model_version: result.modelVersion || undefined, input };
    const reply = await post<EmbeddingsReply>('/v1/embeddings', body).catch((error) => {
      throw shiftPosition(error, start);
    });
    decodeOrThrow(() => {
      for (const { index, embedding, truncated } of reply.data) {
        result.embeddings[start + index] = new Float32Array(fromBase64(embedding).buffer);
        if (truncated) result.truncated.push(start + index);
      }
      result.modelVersion = reply.model_version;
      result.tokenCount += reply.usage.total_tokens;
    });
  }
  return result;
}

export async function rerankRemotely(
  post: PostFn,
  model: string,
  query: string,
  documents: readonly string[],
  { version, truncate, promptName, topN }: RerankOptions,
): Promise<RerankResult> {
  const settings = { model_version: version?.toString(), truncate, prompt_name: promptName, top_n: topN };
  const { model_version, results, meta } = await post<RerankReply>('/v2/rerank', {
    model,
    query,
    documents,
    ...settings,
  });
  return decodeOrThrow(() => ({
    modelVersion: model_version,
    results: results.map(({ index, relevance_score }) => ({
      index,
      score: Number(relevance_score),
      document: documents[index] as string,
    })),
    truncated: meta.truncated_documents ?? [],
  }));
}

/** Makes an error about a later request's text name its position in the caller's whole list. */
function shiftPosition(error: unknown, start: number): unknown {
  if (start === 0 || !(error instanceof NereidError) || error.code !== 'INVALID_ARG') return error;
  const message = error.message.replace(/\binput\[(\d+)\]/, (_, index) => `input[${start + Number(index)}]`);
  return new NereidError(error.code, message, { status: error.status });
}
