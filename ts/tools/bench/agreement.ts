/** Compares two models' answers to the same requests, by what the task's caller would see. */

import { type Finding, intersectionOverUnion } from '../../protocol/findings.js';
import { toNumbers } from '../../protocol/floats.js';
import type { Tensor } from '../../protocol/types.js';
import type { BenchModelInfo } from './model.js';

/** The outputs of one response. */
export type Outputs = Record<string, Tensor>;

export const AGREEMENT_MEANINGS = {
  classification: 'the share of rows with the same top label',
  embedding: "the share of each row's 10 nearest neighbours that stay so",
  ranking: 'the share of pairs of documents that keep their order',
  findings: 'the share of boxes, entities or answers that both give',
  outputs: "1 less the outputs' largest relative error",
};

/** What is compared. */
export type AgreementTask = keyof typeof AGREEMENT_MEANINGS;

export interface Agreement {
  task: AgreementTask;
  /** From 0 to 1. */
  share: number;
  /** The largest relative error of any response's output. */
  outputError: number;
}

/** How a model's answers are read. */
export interface AnswerReading {
  task: AgreementTask;
  /** The output that holds the answer. */
  output: string;
}

const NEIGHBOURS = 10;
/** Finding neighbours takes time in the square of this. */
const MAX_VECTORS = 512;
/** With fewer boxes, entities or answers, agreement on all of them says little. */
const MIN_FINDINGS = 20;
/** A slice of an output is measured against at least this share of the largest slice. */
const SMALLEST_SLICE = 1e-5;
/** The least overlap at which two boxes are the same. */
const SAME_BOX_OVERLAP = 0.75;

/** Finds a model's task from its outputs' names, or follows `asked`. With no sign of one, it is `outputs`. */
export function chooseReading({ inputs, outputs, config }: BenchModelInfo, asked?: AgreementTask): AnswerReading {
  const floats = outputs.filter(({ datatype }) => /^(FP|BF)/.test(datatype));
  const named = (...patterns: RegExp[]) =>
    patterns.flatMap((pattern) => floats.filter(({ name }) => pattern.test(name)))[0];
  const hasLabels = (name: string) => config?.output?.some((output) => output.name === name && output.label_filename);
  const scores = floats.find(({ name }) => hasLabels(name)) ?? named(/^scores$/, /^(logits|probs|probabilities)$/i);
  const isOneScore = scores?.shape.at(-1) === 1;
  const signs = {
    findings: outputs.find(
      ({ name, datatype }) => datatype === 'BYTES' && /^(detections|entities|answers)$/.test(name),
    ),
    embedding: named(/^(sentence_)?embedding$|_embeds$/),
    ranking: isOneScore && inputs.some(({ name }) => name === 'text_pair') ? scores : undefined,
    classification: !isOneScore && scores && scores.shape.length <= 2 ? scores : undefined,
    outputs: outputs[0],
  };
  const task = asked ?? (Object.keys(signs) as AgreementTask[]).find((each) => signs[each]) ?? 'outputs';
  return { task, output: (signs[task] ?? scores ?? floats[0] ?? outputs[0])?.name ?? '' };
}

/**
 * Compares `given` with `wanted`. For ranking, `queries` has each request's query. If `wanted` is so alike that the
 * task cannot tell a right model from a constant one, the outputs are compared instead.
 */
export function measureAgreement(
  { task, output }: AnswerReading,
  given: Outputs[],
  wanted: Outputs[],
  queries: string[] = [],
): Agreement {
  const outputError = largestError(given, wanted);
  const pick = (responses: Outputs[]) => responses.flatMap((outputs) => outputs[output] ?? []);
  // The task's measure needs outputs of the right shapes.
  const share =
    task !== 'outputs' && Number.isFinite(outputError) ? MEASURES[task](pick(given), pick(wanted), queries) : undefined;
  return share === undefined
    ? { task: 'outputs', share: Math.max(0, 1 - outputError), outputError }
    : { task, share, outputError };
}

/** The index of each row's largest value. */
export function topClasses(tensors: Tensor[]): number[] {
  return toRows(tensors).map((row) =>
    row.reduce((best, value, index) => (value > (row[best] as number) ? index : best), 0),
  );
}

/** Each gives undefined where the wanted answers are too alike to judge by. */
const MEASURES: Record<
  Exclude<AgreementTask, 'outputs'>,
  (given: Tensor[], wanted: Tensor[], queries: string[]) => number | undefined
> = {
  classification(given, wanted) {
    const classes = topClasses(wanted);
    if (new Set(classes).size < 2) return undefined;
    return mean(topClasses(given).map((top, row) => Number(top === classes[row])));
  },

  embedding(given, wanted) {
    const vectors = toRows(wanted).slice(0, MAX_VECTORS);
    if (vectors.length <= 2 * NEIGHBOURS) return undefined;
    const changed = toRows(given).slice(0, MAX_VECTORS);
    const neighbours = findNeighbours(vectors, vectors);
    const kept = (own: number[], row: number) => own.filter((other) => neighbours[row]?.includes(other)).length;
    // The new vectors may be searched among themselves, or in an index that the original has filled.
    return Math.min(...[changed, vectors].map((index) => mean(findNeighbours(changed, index).map(kept)))) / NEIGHBOURS;
  },

  ranking(given, wanted, queries) {
    const scores = given.flatMap(toNumbers);
    const rows = wanted.flatMap((tensor, request) =>
      toNumbers(tensor).map((score) => ({ score, query: queries[request] })),
    );
    const sharesQueries = new Set(rows.map(({ query }) => query)).size < rows.length;
    const keptOrder = rows.flatMap((better, a) =>
      rows.flatMap((worse, b) =>
        better.score > worse.score && (!sharesQueries || better.query === worse.query)
          ? Number((scores[a] as number) > (scores[b] as number))
          : [],
      ),
    );
    return keptOrder.length > 0 ? mean(keptOrder) : undefined;
  },

  findings(given, wanted) {
    const found = given.flatMap(toTexts).map(parseFindings);
    const expected = wanted.flatMap(toTexts).map(parseFindings);
    if (expected.flat().length < MIN_FINDINGS) return undefined;
    const shared = expected.flatMap((row, index) =>
      row.filter((one) => found[index]?.some((other) => isSame(one, other))),
    );
    return shared.length / Math.max(expected.flat().length, found.flat().length);
  },
};

/** Gives none for a text that is not the JSON of a built-in step. */
function parseFindings(text: string): Finding[] {
  try {
    return JSON.parse(text).filter((each: object) => 'box' in each || 'start' in each);
  } catch {
    return [];
  }
}

function isSame(a: Finding, b: Finding): boolean {
  if ('box' in a) return 'box' in b && a.label === b.label && intersectionOverUnion(a.box, b.box) >= SAME_BOX_OVERLAP;
  return 'start' in b && a.entity_group === b.entity_group && a.start === b.start && a.end === b.end;
}

/** For each of `queries`, the nearest vectors of `index` by cosine, leaving out the one at its own position. */
function findNeighbours(queries: number[][], index: number[][]): number[][] {
  const lengths = index.map((vector) => Math.sqrt(dot(vector, vector)) || 1);
  return queries.map((query, own) =>
    index
      .map((vector, row) => ({ row, closeness: dot(query, vector) / (lengths[row] as number) }))
      .filter(({ row }) => row !== own)
      .sort((a, b) => b.closeness - a.closeness)
      .slice(0, NEIGHBOURS)
      .map(({ row }) => row),
  );
}

/**
 * The largest error of any output in any response: for floats ‖given − wanted‖ ÷ ‖wanted‖ in the worst channel, and
 * otherwise the share of elements that differ.
 * It is infinite if an output is missing or NaN, or has another shape.
 */
export function largestError(given: Outputs[], wanted: Outputs[]): number {
  let largest = 0;
  for (const name of new Set(wanted.flatMap(Object.keys))) {
    const errors = wanted.flatMap((outputs, index) =>
      outputs[name] ? [compare(given[index]?.[name], outputs[name])] : [],
    );
    // An output that happens to be near 0 is measured against the usual size.
    const usualSize = mean(errors.map(({ size }) => size));
    for (const { error, size } of errors)
      largest = Math.max(largest, error && error / (Math.max(size, usualSize) || 1));
  }
  return Number.isNaN(largest) ? Infinity : largest;
}

function compare(given: Tensor | undefined, wanted: Tensor): { error: number; size: number } {
  if (!given || given.data.length !== wanted.data.length) return { error: Infinity, size: 1 };
  if (!/^(FP|BF)/.test(wanted.datatype)) {
    const texts = toTexts(given);
    return { error: toTexts(wanted).filter((text, index) => text !== texts[index]).length, size: texts.length };
  }
  // One norm would hide a channel of small values, such as a detector's scores beside its boxes.
  const axes = wanted.shape.slice(1).filter((size) => size > 1);
  const channels = axes.length > 1 ? Math.min(...axes) : 1;
  const stride = axes.slice(axes.indexOf(channels) + 1).reduce((product, size) => product * size, 1);
  const slices = Array.from({ length: channels }, () => ({ error: 0, size: 0 }));
  const values = toNumbers(given);
  for (const [index, value] of toNumbers(wanted).entries()) {
    const slice = slices[Math.floor(index / stride) % channels] as (typeof slices)[number];
    if (!Object.is(value, values[index])) slice.error += (value - (values[index] as number)) ** 2;
    if (Number.isFinite(value)) slice.size += value ** 2;
  }
  const size = Math.sqrt(slices.reduce((most, slice) => Math.max(most, slice.size), 0));
  const relative = slices.map(
    (slice) => Math.sqrt(slice.error) / (Math.max(Math.sqrt(slice.size), SMALLEST_SLICE * size) || 1),
  );
  return { error: relative.reduce((a, b) => Math.max(a, b)) * (size || 1), size };
}

export function toTexts({ data }: { data: ArrayLike<unknown> }): string[] {
  return Array.from(data, (element) => String(element instanceof Uint8Array ? Buffer.from(element) : element));
}

/** The vectors along the tensors' last axis, not counting axes of size 1 after it. */
function toRows(tensors: Tensor[]): number[][] {
  return tensors.flatMap((tensor) => {
    const values = toNumbers(tensor);
    const width = tensor.shape.findLast((size) => size > 1) ?? 1;
    return Array.from({ length: values.length / width }, (_, row) => values.slice(row * width, (row + 1) * width));
  });
}

function dot(a: number[], b: number[]): number {
  return a.reduce((sum, value, index) => sum + value * (b[index] as number), 0);
}

function mean(values: number[]): number {
  return values.reduce((sum, value) => sum + value, 0) / values.length;
}
