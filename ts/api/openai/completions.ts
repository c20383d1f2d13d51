/** OpenAI's routes that generate text. The older one, completions, continues a prompt with no chat template. */

import { randomUUID } from 'node:crypto';
import { BadParameter } from '../../base/errors.js';
import { BOOLEAN, STRING, show } from '../../base/rules.js';
import type { ChatLogprobs, TokenUsage } from '../../protocol/chat.js';
import { entryName } from '../../protocol/tasks.js';
import { completeChat, streamChat } from '../../service/chat/chat.js';
import { LanguageModel } from '../../service/chat/language-model.js';
import {
  MAX_CHOICES,
  readSampling,
  readStreaming,
  refuseOtherMembers,
  TOP_LOGPROBS,
  toUsage,
} from '../../service/chat/sampling.js';
import { readMember, readModelName } from '../../service/members.js';
import type { RouteHandlerContext } from '../http/call.js';
import { EventStream } from '../http/events.js';

const MEMBERS = ['prompt', 'echo', 'logprobs', 'parse_special'];
/** OpenAI's default for this route. */
const DEFAULT_MAX_TOKENS = 16;

interface Completion {
  id: string;
  object: 'text_completion';
  created: number;
  model: string;
  model_version: string;
  choices: CompletionChoice[];
  usage?: TokenUsage;
}

interface CompletionChoice {
  index: number;
  text: string;
  logprobs: CompletionLogprobs | null;
  finish_reason: string | null;
}

interface CompletionLogprobs {
  tokens: string[];
  token_logprobs: number[];
  top_logprobs: Record<string, number>[];
  text_offset: number[];
}

export function createChatCompletion(call: RouteHandlerContext): unknown {
  const { service, body, signal, traceparent, apiKey, record } = call;
  const options = { signal, traceparent, apiKey, origin: record };
  if (!readStreaming(body).streams) return completeChat(service, body, options);
  return new EventStream(entryName(readModelName(body)), streamChat(service, body, options));
}

export async function createCompletion(call: RouteHandlerContext): Promise<unknown> {
  const { body } = call;
  const chunks = generateCompletions(call);
  if (readStreaming(body).streams) return new EventStream(entryName(readModelName(body)), chunks);
  const choices: CompletionChoice[] = [];
  for await (const chunk of chunks) {
    if (chunk.usage) return { ...chunk, choices };
    for (const choice of chunk.choices) choices[choice.index] = joinChoices(choices[choice.index], choice);
  }
  throw new Error('a completion that is not streamed ends with its usage');
}

function joinChoices(earlier: CompletionChoice | undefined, later: CompletionChoice): CompletionChoice {
  if (!earlier) return later;
  const [first, second] = [earlier.logprobs, later.logprobs];
  const logprobs = first &&
    second && {
      tokens: first.tokens.concat(second.tokens),
      token_logprobs: first.token_logprobs.concat(second.token_logprobs),
      top_logprobs: first.top_logprobs.concat(second.top_logprobs),
      text_offset: first.text_offset.concat(second.text_offset),
    };
  return { ...later, text: earlier.text + later.text, logprobs };
}

/** Unless the body asks for a stream, the last chunk always has the usage. */
async function* generateCompletions(call: RouteHandlerContext): AsyncGenerator<Completion> {
  const { service, body, signal, traceparent, apiKey, record } = call;
  const model = await LanguageModel.find(service, body);
  refuseOtherMembers(body, MEMBERS);
  const { streams, includesUsage } = readStreaming(body);
  const given = readSampling(body, model, { apiKey }, []);
  const sampling = {
    ...given,
    max_tokens: given.max_tokens ?? DEFAULT_MAX_TOKENS,
    logprobs: readMember<number>(body, 'logprobs', TOP_LOGPROBS),
  };
  const { n = 1 } = sampling;
  const texts = readPrompts(body.prompt, n);
  const echoes = readMember<boolean>(body, 'echo', BOOLEAN);
  if (echoes && sampling.logprobs !== undefined)
    throw new BadParameter('echo', "a prompt's own logprobs are not supported; leave out 'echo' or 'logprobs'");
  const prompts = readMember(body, 'parse_special', BOOLEAN) ? texts : model.specialTokens.keepAsText(texts, 'prompt');

  const head = {
    id: `cmpl-${randomUUID()}`,
    object: 'text_completion',
    created: Math.floor(Date.now() / 1000),
    ...model.answerer,
  } as const;
  const counts = { input: 0, output: 0 };
  const stop = new AbortController();
  const options = { signal: AbortSignal.any([signal, stop.signal]), traceparent, origin: record };
  try {
    // All prompts start at once, so that they share the model's steps. They are read in turn.
    const runs = prompts.map((prompt) => model.generate({ prompt, sampling, streams }, counts, options));
    for (const [position, run] of runs.entries()) {
      const prompt = texts[position] ?? '';
      const offsets = Array<number>(n).fill(sampling.logprobs === undefined ? 0 : [...prompt].length);
      const starts = Array<string>(n).fill(echoes ? prompt : '');
      for await (const updates of run) {
        for (const { index, text, logprobs, finishReason } of updates) {
          const choice = {
            index: position * n + index,
            text: starts[index] + text,
            logprobs: logprobs ? toCompletionLogprobs(logprobs, offsets, index) : null,
            finish_reason: finishReason ?? null,
          };
          starts[index] = '';
          yield { ...head, choices: [choice] };
        }
      }
    }
  } finally {
    stop.abort();
  }
  if (includesUsage || !streams) yield { ...head, choices: [], usage: toUsage(counts) };
}

function readPrompts(prompt: unknown, choices: number): string[] {
  const prompts = Array.isArray(prompt) ? prompt : [prompt];
  if (prompts.length === 0 || !prompts.every(STRING[1]))
    throw new BadParameter(
      'prompt',
      `'prompt' takes a string or a list of them, and no token ids, got ${show(prompt)}`,
    );
  if (prompts.length * choices <= MAX_CHOICES) return prompts;
  const problem = `the request asks for ${prompts.length * choices} completions, and the limit is ${MAX_CHOICES}`;
  throw new BadParameter('prompt', `${problem}; send the prompts in several requests`);
}

/** `offsets[index]` is where the first token starts, in characters from the start of the prompt. It is moved on. */
function toCompletionLogprobs(tokens: ChatLogprobs['content'], offsets: number[], index: number): CompletionLogprobs {
  return {
    tokens: tokens.map(({ token }) => token),
    token_logprobs: tokens.map(({ logprob }) => logprob),
    top_logprobs: tokens.map((it) =>
      Object.fromEntries([...it.top_logprobs, it].map(({ token, logprob }) => [token, logprob])),
    ),
    text_offset: tokens.map(({ bytes }) => {
      const offset = offsets[index] ?? 0;
      // Every byte but a continuation byte starts a character.
      offsets[index] = offset + bytes.filter((byte) => byte >> 6 !== 0b10).length;
      return offset;
    }),
  };
}
