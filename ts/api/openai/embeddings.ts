/** OpenAI's embeddings API, answered by any model that takes text and gives one vector for it. */

import { setImmediate } from 'node:timers/promises';
import { onAbort } from '../../base/abort.js';
import { codeOf, invalid, messageOf, NereidError } from '../../base/errors.js';
import { BOOLEAN, given, integer, oneOf, STRING, show, type ValidationRule } from '../../base/rules.js';
import { nearest } from '../../base/suggest.js';
import { InProcessInference } from '../../native/local-inference.js';
import type { InferResponse } from '../../protocol/types.js';
import type { ProtocolService } from '../../service/service.js';
import type { RouteHandlerContext } from '../http/call.js';

/** The most texts in one request, which is OpenAI's own limit. */
const MAX_INPUTS = 2048;
/** The most texts in one inference request to a model that does not split long lists itself. */
const MAX_PART_SIZE = 64;
const PARTS_AT_ONCE = 4;
/** How many vectors are encoded before other requests get a turn of the event loop. */
const VECTORS_PER_TURN = 64;

export const ENCODINGS = ['float', 'base64'];

/** The request members that change the vectors. A misspelling of one is an error, and is not ignored. */
const SIGNIFICANT_MEMBERS = ['dimensions', 'encoding_format', 'prompt_name', 'truncate'];

/** A mistake in one member of the request, which OpenAI's errors name. */
class BadParameter extends NereidError {
  readonly parameter: string;

  constructor(parameter: string, message: string) {
    super('INVALID_ARG', message);
    this.parameter = parameter;
  }
}

/** How to call an embedding model: its tensors, and how many texts it takes at once. */
interface EmbeddingModelInfo {
  name: string;
  version: string | undefined;
  input: string;
  /** Whether the input's shape is [texts, 1], and not [texts]. */
  hasRows: boolean;
  outputs: [vectors: string] | [vectors: string, tokenCounts: string];
  partSize: number;
}

export async function createEmbeddings({ service, body, signal, traceparent }: RouteHandlerContext): Promise<string> {
  const model = readMember<string>(body, 'model', STRING);
  if (!model) throw new BadParameter('model', "'model' is missing; name an entry of the repository");
  const texts = readTexts(body.input);
  const isBase64 = readMember(body, 'encoding_format', oneOf(...ENCODINGS)) === 'base64';
  const dimensions = readMember<number>(body, 'dimensions', integer(1));
  const parameters = given({
    truncate: readMember<boolean>(body, 'truncate', BOOLEAN),
    prompt_name: readMember<string>(body, 'prompt_name', STRING),
  });
  checkSpelling(body);
  const embedder = await findEmbedder(service, model);
  const { name, version, input, hasRows, outputs } = embedder;

  const items = Array<string>(texts.length);
  const stop = new AbortController();
  onAbort(signal, () => stop.abort());
  if (signal.aborted) stop.abort();
  let tokens = 0;
  const local = new InProcessInference(service.engine);
  const parts = divide(texts, embedder.partSize).values();
  const options = { signal: stop.signal, traceparent };
  const work = async () => {
    for (const part of parts) {
      const tensor = { data: part.map(({ text }) => text), shape: hasRows ? [part.length, 1] : [part.length] };
      const response = await local
        .infer(name, { inputs: { [input]: tensor }, outputs, version, parameters }, options)
        .catch((error) => Promise.reject(toClientError(error, part)));
      const vectors = splitVectors(response, embedder, part.length, dimensions);
      const truncated = new Set(String(response.parameters?.truncated_rows ?? '').split(','));
      for (const [row, { index }] of part.entries()) {
        if (row > 0 && row % VECTORS_PER_TURN === 0) await setImmediate();
        const mark = truncated.has(String(row)) ? ',"truncated":true' : '';
        items[index] = `{"object":"embedding","index":${index}${mark},"embedding":${encode(vectors(row), isBase64)}}`;
      }
      for (const count of response.outputs[outputs[1] ?? '']?.data ?? []) tokens += Number(count);
    }
  };
  await Promise.all(Array.from({ length: PARTS_AT_ONCE }, work)).catch((error) => {
    stop.abort();
    throw error;
  });
  const usage = JSON.stringify({ prompt_tokens: tokens, total_tokens: tokens });
  return `{"object":"list","data":[${items}],"model":${JSON.stringify(name)},"usage":${usage}}`;
}

/** The members that OpenAI's clients read from `GET /v1/models`. */
export function listModels(names: readonly string[]): object {
  return { object: 'list', data: names.map(describeModel) };
}

export function describeModel(id: string): object {
  return { id, object: 'model', created: 0, owned_by: 'nereid' };
}

export function describeError(error: unknown, status: number): object {
  return {
    error: {
      message: messageOf(error),
      type: status < 500 ? 'invalid_request_error' : 'server_error',
      param: error instanceof BadParameter ? error.parameter : null,
      code: codeOf(error) === 'NOT_FOUND' ? 'model_not_found' : null,
    },
  };
}

/** Reads and checks an optional member. Null counts as absent, since clients send it for what they leave out. */
function readMember<T>(
  body: RouteHandlerContext['body'],
  key: string,
  [wanted, accepts]: ValidationRule,
): T | undefined {
  const value = body[key] ?? undefined;
  if (value === undefined || accepts(value)) return value as T | undefined;
  throw new BadParameter(key, `'${key}' takes ${wanted}, got ${show(value)}`);
}

function checkSpelling(body: RouteHandlerContext['body']): void {
  for (const [key, value] of Object.entries(body)) {
    if (value === null || SIGNIFICANT_MEMBERS.includes(key)) continue;
    // Other servers have `prompt`, `truncation_direction` and `truncate_prompt_tokens`.
    const relative = SIGNIFICANT_MEMBERS.find((name) => key.startsWith(name.slice(0, 6)));
    const meant = relative ?? nearest(key.slice(0, 64), SIGNIFICANT_MEMBERS);
    if (meant) throw new BadParameter(key, `${show(key)} is not a member of this request; did you mean '${meant}'?`);
  }
}

function readTexts(input: unknown): string[] {
  const texts = typeof input === 'string' ? [input] : input;
  const refuse = (message: string) => new BadParameter('input', message);
  if (Array.isArray(texts) && typeof [texts[0]].flat()[0] === 'number') {
    const fix = 'send text, as LangChain does with check_embedding_ctx_length=False';
    throw refuse(`'input' holds token ids, which would be those of OpenAI's tokenizer and not this model's; ${fix}`);
  }
  if (!Array.isArray(texts) || texts.length === 0 || !texts.every(STRING[1]))
    throw refuse(`'input' takes a string, or a list of one or more, got ${show(input)}`);
  if (texts.length > MAX_INPUTS)
    throw refuse(`'input' has ${texts.length} texts, and the limit is ${MAX_INPUTS}; send them in several requests`);
  return texts;
}

async function findEmbedder(service: ProtocolService, model: string): Promise<EmbeddingModelInfo> {
  // `nereid pull` names an entry without its owner.
  const name = model.replace(/^[^/]+\//, '');
  const { inputs, outputs, version, optionalInputs, maxBatchSize, splits } = await service.describe(name);
  const needed = inputs.filter((input) => !optionalInputs.includes(input.name));
  const text = needed.length === 1 && needed.find(({ datatype, shape }) => datatype === 'BYTES' && shape.length <= 2);
  const vectors = outputs.find((output) => output.name === 'embedding' && output.datatype === 'FP32');
  if (!text || !vectors) {
    const problem = `model '${name}' gives no embeddings: it must take one input of text, and have an FP32 output 'embedding'`;
    throw new BadParameter('model', `${problem}; \`nereid pull\` makes such a model`);
  }
  const counts = outputs.find((output) => output.name === 'token_count');
  const mostRows = maxBatchSize || (text.shape[0] === -1 ? MAX_PART_SIZE : 1);
  return {
    name,
    version,
    input: text.name,
    hasRows: text.shape.length === 2,
    outputs: counts ? [vectors.name, counts.name] : [vectors.name],
    partSize: splits ? MAX_INPUTS : Math.min(mostRows, MAX_PART_SIZE),
  };
}

/** Splits texts into parts of similar length, since a part is padded to its longest text. */
function divide(texts: string[], size: number): { text: string; index: number }[][] {
  const sorted = texts.map((text, index) => ({ text, index })).sort((a, b) => a.text.length - b.text.length);
  return Array.from({ length: Math.ceil(texts.length / size) }, (_, part) =>
    sorted.slice(part * size, (part + 1) * size),
  );
}

/** Restates a model's error for the client: it names the request member, and turns a part's row into an `input` index. */
function toClientError(error: NereidError, part: { index: number }[]): Error {
  if (error.reason === 'bad-prompt-name') return new BadParameter('prompt_name', error.message);
  if (error.reason !== 'bad-row' || error.code !== 'INVALID_ARG') return error;
  const message = error.message.replace(/\brow (\d+)/, (_, row) => `input[${part[Number(row)]?.index}]`);
  return new BadParameter('input', message);
}

function splitVectors(
  { outputs }: InferResponse,
  { name, outputs: [output] }: EmbeddingModelInfo,
  rows: number,
  dimensions: number | undefined,
): (row: number) => Float32Array {
  const tensor = outputs[output];
  const width = tensor?.shape.at(-1) ?? 0;
  if (tensor?.datatype !== 'FP32' || tensor.data.length !== rows * width)
    throw invalid(
      `model '${name}' gave shape [${tensor?.shape}] for ${rows} texts, and not one vector each; add a pooling step`,
    );
  if (dimensions !== undefined && dimensions !== width)
    throw new BadParameter(
      'dimensions',
      `model '${name}' gives ${width} dimensions, not ${dimensions}; leave 'dimensions' out`,
    );
  if (!tensor.data.every(Number.isFinite))
    throw new NereidError('INTERNAL', `model '${name}' gave an embedding that is not finite`);
  return (row) => tensor.data.subarray(row * width, (row + 1) * width);
}

function encode(vector: Float32Array, isBase64: boolean): string {
  if (!isBase64) return JSON.stringify(Array.from(vector));
  return `"${Buffer.from(vector.buffer, vector.byteOffset, vector.byteLength).toString('base64')}"`;
}
