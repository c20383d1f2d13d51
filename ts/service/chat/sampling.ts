/** The members that chat and completions share, and the refusal of any member that is not supported. */

import { createHash } from 'node:crypto';
import { BadParameter } from '../../base/errors.js';
import { BOOLEAN, integer, isRecord, STRING, show, type ValidationRule } from '../../base/rules.js';
import { nearest } from '../../base/suggest.js';
import type { CallOrigin } from '../../native/local-inference.js';
import type { TokenUsage } from '../../protocol/chat.js';
import type { CallOptions } from '../../protocol/types.js';
import { type JsonBody, readMember } from '../members.js';
import type { LanguageModel, PromptJob, TokenCounts } from './language-model.js';

export interface GenerationOptions extends CallOptions {
  /** The caller's API key. Callers with different keys share no cached prompts, so none can time another's. */
  apiKey?: string | undefined;
  origin?: CallOrigin | undefined;
}

export const MAX_CHOICES = 128;
export const TOP_LOGPROBS = integer(0, 20);

function numberFrom(least: number, most: number): ValidationRule {
  return [`a number from ${least} to ${most}`, (value) => typeof value === 'number' && value >= least && value <= most];
}

/** The members that are sampling parameters under the same name. The last few are vLLM's. */
const SAMPLING_RULES: Record<string, ValidationRule> = {
  n: integer(1, MAX_CHOICES),
  max_tokens: integer(1),
  temperature: numberFrom(0, 2),
  top_p: numberFrom(0, 1),
  presence_penalty: numberFrom(-2, 2),
  frequency_penalty: numberFrom(-2, 2),
  seed: ['an integer', Number.isInteger],
  stop: ['a string or a list of strings, none empty', (value) => [value].flat().every((it) => STRING[1](it) && it)],
  logit_bias: ['an object of token ids and their biases', isRecord],
  top_k: integer(-1),
  min_p: numberFrom(0, 1),
  repetition_penalty: numberFrom(0.01, 100),
  min_tokens: integer(0),
  ignore_eos: BOOLEAN,
  cache_salt: STRING,
};

const SHARED_MEMBERS = [...Object.keys(SAMPLING_RULES), 'model', 'model_version', 'stream', 'stream_options'];

/** The members that cannot change an answer. */
const IGNORED_MEMBERS = [
  ...['user', 'safety_identifier', 'metadata', 'store', 'service_tier', 'prediction'],
  ...['prompt_cache_key', 'prompt_cache_retention', 'prompt_cache_options', 'cache_prompt'],
];

/** The members that are not supported, with the value of each that asks for nothing, as JSON. */
const NEUTRAL_VALUES = new Map([
  ['modalities', '["text"]'],
  ['verbosity', '"medium"'],
  ['best_of', '1'],
  ['suffix', '""'],
]);

const REPLACEMENTS = new Map([
  ['functions', 'tools'],
  ['function_call', 'tool_choice'],
  ['repeat_penalty', 'repetition_penalty'],
]);

/** Refuses every member but the shared ones and `own`, since any other might be meant to change the answer. */
export function refuseOtherMembers(body: JsonBody, own: readonly string[]): void {
  const known = [...SHARED_MEMBERS, ...own];
  for (const [key, value] of Object.entries(body)) {
    if (value === null || known.includes(key) || IGNORED_MEMBERS.includes(key)) continue;
    if (NEUTRAL_VALUES.get(key) === JSON.stringify(value)) continue;
    const meant = REPLACEMENTS.get(key) ?? nearest(key.slice(0, 64), known);
    throw new BadParameter(
      key,
      `${show(key)} is not supported; ${meant ? `did you mean '${meant}'?` : 'leave it out'}`,
    );
  }
}

/** `asked` are the caller's other members that need sampling parameters. */
export function readSampling(
  body: JsonBody,
  model: LanguageModel,
  { apiKey }: GenerationOptions,
  asked: readonly string[],
): PromptJob['sampling'] {
  const read = Object.entries(SAMPLING_RULES).map(([key, rule]) => [key, readMember(body, key, rule)]);
  const sampling: PromptJob['sampling'] = Object.fromEntries(read);
  const { n, seed, cache_salt: salt } = sampling;
  const [needed] = [
    ...Object.keys(sampling).filter((key) => sampling[key] !== undefined && !(key === 'n' && n === 1)),
    ...asked,
  ];
  if (needed && !model.takesSampling) {
    const problem = `model '${model.name}' cannot follow '${needed}', since it has no input 'sampling_parameters'`;
    throw new BadParameter(needed, `${problem}; leave '${needed}' out, or add that input to the model`);
  }
  return {
    ...sampling,
    // Parsing has rounded a larger seed, perhaps to beyond 64 bits.
    seed: typeof seed === 'number' && !Number.isSafeInteger(seed) ? seed % Number.MAX_SAFE_INTEGER : seed,
    cache_salt:
      apiKey && model.isLlama
        ? createHash('sha256')
            .update(`${apiKey} ${salt ?? ''}`)
            .digest('hex')
        : salt,
  };
}

/** Whether the caller wants a stream, and whether that ends with the usage. */
export function readStreaming(body: JsonBody): { streams: boolean; includesUsage: boolean } {
  const streams = readMember<boolean>(body, 'stream', BOOLEAN) ?? false;
  const options = readMember<JsonBody>(body, 'stream_options', ['an object', isRecord]) ?? {};
  return { streams, includesUsage: readMember<boolean>(options, 'include_usage', BOOLEAN) ?? false };
}

export function toUsage({ input, output }: TokenCounts): TokenUsage {
  return { prompt_tokens: input, completion_tokens: output, total_tokens: input + output };
}
