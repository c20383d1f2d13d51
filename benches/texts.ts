/** Real texts to embed with all-MiniLM-L6-v2. Their right vectors are computed without any of Nereid's code. */

import { FP32_TOLERANCE, miniLm, type OnnxWorkload, tokenizedTexts } from './models.js';
import { bytesSample, chunks, cycle, inBatches, joinFloats, type Workload } from './workload.js';

export interface TextLoad {
  callers: number;
  textsPerRequest: number;
  words: [min: number, max: number];
  /** A text of more tokens is left out. */
  maxTokens: number;
}

export interface TextWorkload {
  /** The texts and their vectors. */
  served: Workload;
  /** The same texts as token ids, in batches that need no padding. */
  bare: OnnxWorkload;
  /** The callers and the texts, for a table's title. */
  description: string;
}

export const EMBEDDER = 'all-MiniLM-L6-v2';
/** Its token limit is the model's, since servers differ in what they do with a longer text. */
export const INGEST: TextLoad = { callers: 4, textsPerRequest: 32, words: [1, 110], maxTokens: 256 };
/** Its token limit leaves out tables and code, where nine words can be hundreds of tokens. */
export const QUERIES: TextLoad = { callers: 32, textsPerRequest: 1, words: [9, 9], maxTokens: 32 };

const WIDTH = 384;
const BARE_BATCH_SIZE = 32;

export async function textWorkload(load: TextLoad, requestCount: number): Promise<TextWorkload> {
  const { callers, textsPerRequest, words, maxTokens } = load;
  const all = (await tokenizedTexts('paragraphs.py', ...words)).filter(({ ids }) => ids.length <= maxTokens);
  const texts = Array.from({ length: Math.ceil(requestCount) * textsPerRequest }, (_, at) => cycle(all, at));
  const { model, workload } = await miniLm(texts.map(({ ids }) => ids));
  const embedded = texts.map(({ text }, at) => ({ text, vector: pool(cycle(workload.answers, at)) }));
  const lengths = texts.map(({ ids }) => ids.length);
  const mean = Math.round(lengths.reduce((sum, length) => sum + length) / lengths.length);
  const tokens = `${Math.min(...lengths)} to ${Math.max(...lengths)} tokens (mean ${mean})`;
  return {
    served: embeddingWorkload(EMBEDDER, embedded, load),
    bare: { model, workload: { ...inBatches(workload, BARE_BATCH_SIZE), callers: 1 } },
    description: `${callers} callers, ${texts.length} texts of ${tokens}, ${textsPerRequest} a request`,
  };
}

/** The requests to an embedding model for these texts, each of which comes with its right vector. */
export function embeddingWorkload(
  model: string,
  texts: { text: string; vector: Float32Array }[],
  load: TextLoad,
): Workload {
  const lists = chunks(texts, load.textsPerRequest);
  return {
    models: [model],
    output: 'embedding',
    callers: load.callers,
    requests: lists.map((list) => ({ text: bytesSample(list.map(({ text }) => Buffer.from(text))) })),
    answers: lists.map((list) => joinFloats(list.map(({ vector }) => vector))),
    tolerance: FP32_TOLERANCE,
  };
}

/** The mean of a text's token vectors, scaled to length 1, as the model's card defines its embedding. */
function pool(states: Float32Array): Float32Array {
  const sums = new Float64Array(WIDTH);
  states.forEach((value, at) => {
    sums[at % WIDTH] = (sums[at % WIDTH] as number) + value;
  });
  const length = Math.hypot(...sums);
  return Float32Array.from(sums, (sum) => sum / length);
}
