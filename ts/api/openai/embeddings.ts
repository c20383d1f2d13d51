/** OpenAI's embeddings API, and its list of models. */

import { setImmediate } from 'node:timers/promises';
import { BadParameter } from '../../base/errors.js';
import { integer, oneOf, STRING, show } from '../../base/rules.js';
import { entryName, MAX_EMBEDDING_INPUTS } from '../../protocol/tasks.js';
import { readMember, readModelName } from '../../service/members.js';
import { embed } from '../../service/tasks/embed.js';
import type { RouteHandlerContext } from '../http/call.js';
import { checkSpelling, readRowOptions } from '../http/members.js';

/** How many vectors are encoded before other requests get a turn of the event loop. */
const VECTORS_PER_TURN = 64;

export const ENCODINGS = ['float', 'base64'];

const ENCODING = oneOf(...ENCODINGS);
const DIMENSIONS = integer(1);
const REQUIRED_MEMBERS = ['model', 'input'];
const SIGNIFICANT_MEMBERS = ['dimensions', 'encoding_format', 'model_version', 'prompt_name', 'truncate'];

export async function createEmbeddings(call: RouteHandlerContext): Promise<string> {
  const { service, body } = call;
  const model = readModelName(body);
  const texts = readTexts(body.input);
  const isBase64 = readMember(body, 'encoding_format', ENCODING) === 'base64';
  const options = { ...readRowOptions(call), dimensions: readMember<number>(body, 'dimensions', DIMENSIONS) };
  checkSpelling(body, REQUIRED_MEMBERS, SIGNIFICANT_MEMBERS);

  const { modelVersion, embeddings, tokenCount, truncated } = await embed(service, model, texts, options);
  const items: string[] = [];
  for (const [index, vector] of embeddings.entries()) {
    if (index > 0 && index % VECTORS_PER_TURN === 0) await setImmediate();
    const mark = truncated.includes(index) ? ',"truncated":true' : '';
    items.push(`{"object":"embedding","index":${index}${mark},"embedding":${encode(vector, isBase64)}}`);
  }
  const usage = `{"prompt_tokens":${tokenCount},"total_tokens":${tokenCount}}`;
  const answerer = `"model":${JSON.stringify(entryName(model))},"model_version":"${modelVersion}"`;
  return `{"object":"list","data":[${items}],${answerer},"usage":${usage}}`;
}

/** The members that OpenAI's clients read from `GET /v1/models`. */
export function listModels(names: readonly string[]): object {
  return { object: 'list', data: names.map(describeModel) };
}

export function describeModel(id: string): object {
  return { id, object: 'model', created: 0, owned_by: 'nereid' };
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
  if (texts.length > MAX_EMBEDDING_INPUTS)
    throw refuse(
      `'input' has ${texts.length} texts, and the limit is ${MAX_EMBEDDING_INPUTS}; send them in several requests`,
    );
  return texts;
}

function encode(vector: Float32Array, isBase64: boolean): string {
  if (!isBase64) return JSON.stringify(Array.from(vector));
  return `"${Buffer.from(vector.buffer, vector.byteOffset, vector.byteLength).toString('base64')}"`;
}
