/** Real texts to embed with all-MiniLM-L6-v2. Their right vectors are computed without any of Nereid's code. */

import { FP32_TOLERANCE, miniLm, type OnnxWorkload, tokenizedTexts } from './models.js';
import { bytesSample, chunks, cycle, inBatches, joinFloats, type Workload } from './workload.js';

export interface TextLoad {
  callers: number;
  textsPerRequest: number;
  maxWords: number;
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
export const INGEST: TextLoad = { callers: 4, textsPerRequest: 32, maxWords: 110 };
export const QUERIES: TextLoad = { callers: 32, textsPerRequest: 1, maxWords: 9 };

/** Shorter paragraphs are headings and lines of code. */
const MIN_WORDS = 9;
/** Servers differ in what they do with a text that is longer than the model's limit. */
const MAX_TOKENS = 256;
const WIDTH = 384;
const BARE_BATCH_SIZE = 32;

export async function textWorkload(load: TextLoad, requestCount: number): Promise<TextWorkload> {
  const { callers, textsPerRequest, maxWords } = load;
  const all = (await tokenizedTexts('paragraphs.py', MIN_WORDS, maxWords)).filter(
    ({ ids }) => ids.length <= MAX_TOKENS,
  );
  const texts = Array.from({ length: Math.ceil(requestCount) * textsPerRequest }, (_, at) => cycle(all, at));
  const { model, workload } = await miniLm(texts.map(({ ids }) => ids));
  const encoded = texts.map(({ text }) => Buffer.from(text));
  const lengths = texts.map(({ ids }) => ids.length);
  const mean = Math.round(lengths.reduce((sum, length) => sum + length) / lengths.length);
  const tokens = `${Math.min(...lengths)} to ${Math.max(...lengths)} tokens (mean ${mean})`;
  return {
    served: {
      models: [EMBEDDER],
      output: 'embedding',
      callers,
      requests: chunks(encoded, textsPerRequest).map((some) => ({ text: bytesSample(some) })),
      answers: chunks(workload.answers.map(pool), textsPerRequest).map(joinFloats),
      tolerance: FP32_TOLERANCE,
    },
    bare: { model, workload: { ...inBatches(workload, BARE_BATCH_SIZE), callers: 1 } },
    description: `${callers} callers, ${texts.length} texts of ${tokens}, ${textsPerRequest} a request`,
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
