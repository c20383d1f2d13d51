/** OpenAI's chat completions, for the HTTP route and the library alike. */

import { randomUUID } from 'node:crypto';
import { BadParameter } from '../../base/errors.js';
import { BOOLEAN, integer, isRecord, STRING } from '../../base/rules.js';
import type { ChatChunk, ChatCompletion } from '../../protocol/chat.js';
import { type JsonBody, readMember } from '../members.js';
import type { ProtocolService } from '../service.js';
import { type AnswerForm, AnswerParser, THINK_END, THINK_START } from './answer-parser.js';
import type { ChatFormat } from './chat-format.js';
import { readAnswerSchema, readTools } from './constraints.js';
import { LanguageModel, type PromptJob } from './language-model.js';
import { readMessages } from './messages.js';
import {
  type GenerationOptions,
  readSampling,
  readStreaming,
  refuseOtherMembers,
  TOP_LOGPROBS,
  toUsage,
} from './sampling.js';
import { toolGrammar } from './tool-grammar.js';

const MEMBERS = [
  ...['messages', 'max_completion_tokens', 'logprobs', 'top_logprobs', 'response_format'],
  ...['tools', 'tool_choice', 'parallel_tool_calls', 'reasoning_effort', 'chat_template_kwargs'],
];

/** Yields the chunks of an answer. Unless the body asks for a stream, the last always has the usage. */
export async function* streamChat(
  service: ProtocolService,
  body: JsonBody,
  { apiKey, ...options }: GenerationOptions,
): AsyncGenerator<ChatChunk> {
  const model = await LanguageModel.find(service, body);
  refuseOtherMembers(body, MEMBERS);
  const { streams, includesUsage } = readStreaming(body);
  const { prompt, sampling, form } = planChat(body, model, { apiKey });
  const created = Math.floor(Date.now() / 1000);
  const head = { id: `chatcmpl-${randomUUID()}`, object: 'chat.completion.chunk', created, ...model.answerer } as const;
  const parsers: AnswerParser[] = [];
  const counts = { input: 0, output: 0 };
  for await (const updates of model.generate({ prompt, sampling, streams }, counts, options)) {
    for (const { index, text, logprobs, finishReason } of updates) {
      const start = parsers[index] ? {} : ({ role: 'assistant', content: '' } as const);
      parsers[index] ??= new AnswerParser(form);
      const delta = { ...start, ...parsers[index].push(text, finishReason !== undefined) };
      const finish_reason = delta.tool_calls && finishReason === 'stop' ? 'tool_calls' : (finishReason ?? null);
      if (Object.keys(delta).length === 0 && !logprobs?.length && !finish_reason) continue;
      yield {
        ...head,
        choices: [{ index, delta, logprobs: logprobs ? { content: logprobs, refusal: null } : null, finish_reason }],
      };
    }
  }
  if (includesUsage || !streams) yield { ...head, choices: [], usage: toUsage(counts) };
}

export async function completeChat(
  service: ProtocolService,
  body: JsonBody,
  options: GenerationOptions,
): Promise<ChatCompletion> {
  const choices: ChatCompletion['choices'] = [];
  for await (const chunk of streamChat(service, body, options)) {
    const { usage } = chunk;
    if (usage) return { ...chunk, object: 'chat.completion', choices, usage };
    for (const { index, delta, logprobs, finish_reason } of chunk.choices) {
      choices[index] ??= {
        index,
        message: { role: 'assistant', content: '', refusal: null },
        logprobs: null,
        finish_reason: 'stop',
      };
      const choice = choices[index];
      const { message } = choice;
      message.content += delta.content ?? '';
      if (delta.reasoning_content)
        message.reasoning_content = (message.reasoning_content ?? '') + delta.reasoning_content;
      if (delta.tool_calls) {
        message.tool_calls = delta.tool_calls.map(({ index: _, ...call }) => call);
        message.content ||= null;
      }
      if (logprobs)
        choice.logprobs = { ...logprobs, content: (choice.logprobs?.content ?? []).concat(logprobs.content) };
      choice.finish_reason = finish_reason ?? choice.finish_reason;
    }
  }
  throw new Error('a chat that is not streamed ends with its usage');
}

function planChat(
  body: JsonBody,
  model: LanguageModel,
  options: GenerationOptions,
): Omit<PromptJob, 'streams'> & { form: AnswerForm } {
  const format = model.chatFormat;
  const messages = readMessages(body.messages);
  const toolUse = readTools(body);
  const schema = readAnswerSchema(body);
  const maxTokens = readMember<number>(body, 'max_completion_tokens', integer(1));
  const needs = { response_format: schema, tool_choice: toolUse?.isRequired, max_completion_tokens: maxTokens };
  const sampling = readSampling(
    body,
    model,
    options,
    Object.entries(needs).flatMap(([key, value]) => (value ? key : [])),
  );
  const constraint = toolUse
    ? { grammar: toolGrammar(toolUse, schema, format.toolSyntax, model.specialTokens) }
    : schema && { json: schema };

  const rendered = format.render({ messages, tools: toolUse?.described ?? [], variables: readVariables(body, format) });
  const opensReasoning = rendered.trimEnd().endsWith(THINK_START);
  // The grammar leaves no room to reason.
  const mustAnswer = Boolean(schema ?? toolUse?.isRequired);
  return {
    prompt: opensReasoning && mustAnswer ? `${rendered}\n${THINK_END}\n\n` : rendered,
    sampling: {
      ...sampling,
      max_tokens: maxTokens ?? sampling.max_tokens,
      logprobs: readLogprobCount(body),
      // Triton's vLLM backend takes this one as JSON text.
      structured_outputs: constraint && JSON.stringify(constraint),
      skip_special_tokens: toolUse && false,
    },
    form: {
      reasoning: mustAnswer || !format.reads(THINK_START) ? 'none' : opensReasoning ? 'open' : 'possible',
      tools: toolUse && { syntax: format.toolSyntax, names: toolUse.tools.map((tool) => tool.function.name) },
    },
  };
}

function readVariables(body: JsonBody, format: ChatFormat): JsonBody {
  const variables = readMember<JsonBody>(body, 'chat_template_kwargs', ['an object', isRecord]) ?? {};
  const effort = readMember<string>(body, 'reasoning_effort', STRING);
  if (effort === undefined) return variables;
  if (format.reads('reasoning_effort')) return { reasoning_effort: effort, ...variables };
  if (effort === 'none' && (format.reads('enable_thinking') || !format.reads(THINK_START)))
    return { enable_thinking: false, ...variables };
  throw new BadParameter(
    'reasoning_effort',
    "the model's chat template does not read 'reasoning_effort'; leave it out",
  );
}

function readLogprobCount(body: JsonBody): number | undefined {
  const count = readMember<number>(body, 'top_logprobs', TOP_LOGPROBS);
  if (readMember<boolean>(body, 'logprobs', BOOLEAN)) return count ?? 0;
  if (count) throw new BadParameter('top_logprobs', "'top_logprobs' needs 'logprobs' to be true");
  return undefined;
}
