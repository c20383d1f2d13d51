/** Runs a list of texts or images of any length through a model, in as few inference requests as the model allows. */

import { onAbort } from '../../base/abort.js';
import { BadParameter, NereidError } from '../../base/errors.js';
import type { ModelMetadataAndConfig } from '../../models/plan/description.js';
import type { CallOrigin } from '../../native/local-inference.js';
import type { InferRequest, InferResponse, PlainElement, TensorMetadata, TextOptions } from '../../protocol/types.js';
import type { ProtocolService } from '../service.js';

/** The most rows in one inference request, to a model that splits long lists itself and to any other. */
const MAX_SPLIT_ROWS = 2048;
const MAX_UNSPLIT_ROWS = 64;
/** The most characters or bytes in a part of several rows. A query is copied for each document, so this bounds memory. */
const MAX_PART_LENGTH = 4 << 20;
const PARTS_AT_ONCE = 4;

/** The options that embedding and reranking share. */
export interface RowOptions extends TextOptions {
  origin?: CallOrigin | undefined;
}

/** A list to run, and what to do with the responses. */
export interface RowJob {
  name: string;
  model: ModelMetadataAndConfig;
  /** The input that takes one element of `list` in each row. */
  input: TensorMetadata;
  list: readonly PlainElement[];
  /** A second input, which has the same text in every row. */
  repeated?: { input: TensorMetadata; text: string };
  outputs: string[];
  /** The request member that holds the list, for errors. */
  member: string;
  /** Takes the response to one part. `indices` has the position in `list` of each of its rows. */
  read(response: InferResponse, indices: readonly number[]): void;
}

/** Whether an input takes one text or image for each row. */
export function takesElements({ datatype, shape }: TensorMetadata): boolean {
  return datatype === 'BYTES' && shape.length <= 2;
}

/** Runs a job, and resolves to the positions of the texts that were truncated, in ascending order. */
export async function runRows(service: ProtocolService, job: RowJob, options: RowOptions): Promise<number[]> {
  const { name, model, input, list, repeated, outputs } = job;
  const { signal, traceparent } = options;
  const inference = service.inference(options.origin);
  const parameters = toParameters(options);
  const truncated: number[] = [];

  const run = async (indices: number[], signal: AbortSignal | undefined) => {
    const inputs = { [input.name]: toTensor(input, indices, (index) => list[index] as PlainElement) };
    if (repeated) inputs[repeated.input.name] = toTensor(repeated.input, indices, () => repeated.text);
    const request = { inputs, outputs, version: model.version, parameters };
    const response = await inference.infer(name, request, { signal, traceparent }).catch((error) => {
      throw restate(error, job, indices);
    });
    job.read(response, indices);
    const rows = response.parameters?.truncated_rows;
    if (rows !== undefined)
      truncated.push(
        ...String(rows)
          .split(',')
          .flatMap((row) => indices[Number(row)] ?? []),
      );
  };

  const parts = divide(job);
  const first = parts.next().value;
  if (first?.length === list.length) await run(first, signal);
  else if (first) await runConcurrently(first, parts, run, signal);
  return truncated.sort((a, b) => a - b);
}

/** Runs a few parts at a time. The first to fail cancels the others. */
async function runConcurrently(
  first: number[],
  others: Iterable<number[]>,
  run: (part: number[], signal: AbortSignal) => Promise<void>,
  signal: AbortSignal | undefined,
): Promise<void> {
  const stop = new AbortController();
  const unsubscribe = onAbort(signal, () => stop.abort(signal?.reason));
  if (signal?.aborted) stop.abort(signal.reason);
  const runOthers = async () => {
    for (const part of others) await run(part, stop.signal);
  };
  try {
    await Promise.all([
      run(first, stop.signal).then(runOthers),
      ...Array.from({ length: PARTS_AT_ONCE - 1 }, runOthers),
    ]);
  } finally {
    stop.abort();
    unsubscribe();
  }
}

/** Yields the positions in each part. Texts of similar length go together, since a batch is padded to its longest. */
function* divide({ model, input, list, repeated }: RowJob): Generator<number[], undefined> {
  const unsplit = model.maxBatchSize || (input.shape[0] === -1 ? MAX_UNSPLIT_ROWS : 1);
  const mostRows = model.splits ? MAX_SPLIT_ROWS : Math.min(unsplit, MAX_UNSPLIT_ROWS);
  const lengthOf = (index: number) => (list[index] as PlainElement).length + (repeated?.text.length ?? 0);
  // Sorting a stretch at a time keeps a very long list from holding up the event loop.
  for (let start = 0; start < list.length; start += MAX_SPLIT_ROWS) {
    const sorted = list.slice(start, start + MAX_SPLIT_ROWS).map((_, offset) => start + offset);
    let part: number[] = [];
    let length = 0;
    for (const index of sorted.sort((a, b) => lengthOf(a) - lengthOf(b))) {
      if (part.length === mostRows || (part.length > 0 && length + lengthOf(index) > MAX_PART_LENGTH)) {
        yield part;
        part = [];
        length = 0;
      }
      part.push(index);
      length += lengthOf(index);
    }
    yield part;
  }
}

function toTensor({ shape }: TensorMetadata, indices: number[], element: (index: number) => PlainElement) {
  return { data: indices.map(element), shape: shape.length === 2 ? [indices.length, 1] : [indices.length] };
}

function toParameters({ truncate, promptName }: RowOptions): InferRequest['parameters'] {
  if (truncate === undefined && promptName === undefined) return undefined;
  return { ...(truncate !== undefined && { truncate }), ...(promptName !== undefined && { prompt_name: promptName }) };
}

/** Restates a model's error for the caller: it names the request member, and turns a part's row into a position. */
function restate(error: unknown, { member, repeated }: RowJob, indices: number[]): unknown {
  if (!(error instanceof NereidError)) return error;
  if (error.reason === 'bad-prompt-name') return new BadParameter('prompt_name', error.message);
  if (error.reason !== 'bad-row' || error.code !== 'INVALID_ARG') return error;
  const place = (_: string, row: string) => `${repeated ? 'the query with ' : ''}${member}[${indices[Number(row)]}]`;
  return new BadParameter(member, error.message.replace(/\brow (\d+)/, place));
}
