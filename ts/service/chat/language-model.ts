/** Runs prompts on any model that has the tensors of Triton's vLLM backend. */

import { BadParameter, NereidError } from '../../base/errors.js';
import type { ChatSettings } from '../../models/plan/chat.js';
import type { ModelMetadataAndConfig } from '../../models/plan/description.js';
import type { CallOrigin } from '../../native/local-inference.js';
import type { ChatLogprobs, TokenLogprob } from '../../protocol/chat.js';
import { entryName } from '../../protocol/tasks.js';
import type { CallOptions, InferResponse, InputTensor } from '../../protocol/types.js';
import { type JsonBody, readModelName, readModelVersion } from '../members.js';
import type { ProtocolService } from '../service.js';
import { ChatFormat } from './chat-format.js';
import { SpecialTokens } from './special-tokens.js';

/** One prompt to run. */
export interface PromptJob {
  prompt: string;
  /** vLLM's sampling parameters. Those that are undefined are left out. */
  sampling: Record<string, unknown> & { n?: number | undefined; logprobs?: number | undefined };
  streams: boolean;
}

/** What one response adds to one answer. */
export interface AnswerUpdate {
  index: number;
  text: string;
  /** Undefined if the request asked for none. */
  logprobs: ChatLogprobs['content'] | undefined;
  /** Set in an answer's last update. */
  finishReason: 'stop' | 'length' | undefined;
}

/** The tokens of a request so far. They stay 0 for a model that does not count them. */
export interface TokenCounts {
  input: number;
  output: number;
}

/** A token in the model's output `logprobs`. */
interface RankedToken {
  logprob: number | null;
  rank: number;
  decoded_token: string;
  bytes?: number[];
}

/** What OpenAI reports for a token that is impossible. */
const LOWEST_LOGPROB = -9999;

/** What has been worked out from each loaded model's chat settings. */
const PREPARED = new WeakMap<ChatSettings, { specialTokens: SpecialTokens; format?: ChatFormat }>();

export function generatesText(model: ModelMetadataAndConfig): model is ModelMetadataAndConfig & { chat: ChatSettings } {
  return (
    Boolean(model.chat) && model.outputs.some(({ name, datatype }) => name === 'text_output' && datatype === 'BYTES')
  );
}

export class LanguageModel {
  readonly name: string;
  readonly #service: ProtocolService;
  readonly #model: ModelMetadataAndConfig;
  readonly #settings: ChatSettings;

  private constructor(service: ProtocolService, name: string, model: ModelMetadataAndConfig, settings: ChatSettings) {
    this.name = name;
    this.#service = service;
    this.#model = model;
    this.#settings = settings;
  }

  /** Finds the model that a request's body names, and chooses its version. */
  static async find(service: ProtocolService, body: JsonBody): Promise<LanguageModel> {
    const name = entryName(readModelName(body));
    const model = await service.describeRouted(name, readModelVersion(body));
    if (generatesText(model)) return new LanguageModel(service, name, model, model.chat);
    const problem = `model '${name}' generates no text: it must take 'text_input', and give 'text_output'`;
    throw new BadParameter('model', `${problem}; \`nereid pull\` a language model`);
  }

  /** The members of a reply that say who answered. */
  get answerer(): { model: string; model_version: string } {
    return { model: this.name, model_version: this.#model.version };
  }

  get specialTokens(): SpecialTokens {
    return this.#prepared.specialTokens;
  }

  get chatFormat(): ChatFormat {
    if (this.isLlama && this.#settings.template === undefined) {
      const fix = 'use /v1/completions, or put a chat_template.jinja in its version folder';
      throw new BadParameter('model', `model '${this.name}' has no chat template; ${fix}`);
    }
    try {
      this.#prepared.format ??= new ChatFormat(this.#settings, this.specialTokens);
      return this.#prepared.format;
    } catch (cause) {
      const problem = `the chat template of model '${this.name}' does not parse; the log has the cause`;
      throw new NereidError('INTERNAL', problem, { cause });
    }
  }

  get takesSampling(): boolean {
    return this.#hasInput('sampling_parameters');
  }

  /** Whether the llama backend runs it. Only that is known to take `cache_salt`, and to drop the breaks in tokens. */
  get isLlama(): boolean {
    return this.#model.platform === 'llama';
  }

  get #prepared(): { specialTokens: SpecialTokens; format?: ChatFormat } {
    const settings = this.#settings;
    const prepared = PREPARED.get(settings) ?? {
      specialTokens: new SpecialTokens(settings.specialTokens, this.isLlama),
    };
    PREPARED.set(settings, prepared);
    return prepared;
  }

  #hasInput(name: string): boolean {
    return this.#model.inputs.some((input) => input.name === name);
  }

  /**
   * Starts a request at once. The result yields the updates of each response, and adds to `counts`. Each answer gets
   * exactly one update with a `finishReason`.
   */
  generate(
    job: PromptJob,
    counts: TokenCounts,
    { origin, ...options }: CallOptions & { origin?: CallOrigin | undefined },
  ): AsyncGenerator<AnswerUpdate[]> {
    const request = { inputs: this.#toInputs(job), version: this.#model.version };
    return this.#read(this.#service.inference(origin).stream(this.name, request, options), job, counts);
  }

  async *#read(
    responses: AsyncIterable<InferResponse>,
    job: PromptJob,
    counts: TokenCounts,
  ): AsyncGenerator<AnswerUpdate[]> {
    const { n: choices = 1, logprobs: topCount } = job.sampling;
    const unfinished = new Set(Array(choices).keys());
    let inputTokens = 0;
    for await (const { outputs } of responses) {
      counts.input -= inputTokens;
      inputTokens = Number(outputs.num_input_tokens?.data[0] ?? inputTokens);
      counts.input += inputTokens;
      for (const count of outputs.num_output_tokens?.data ?? []) counts.output += Number(count);
      const given = outputs.text_output?.data.length ?? choices;
      if (given !== choices)
        throw new BadParameter('n', `model '${this.name}' gave ${given} answers for n = ${choices}`);
      const updates = [...unfinished].map((index) => readUpdate(outputs, index, topCount));
      for (const { index, finishReason } of updates) if (finishReason) unfinished.delete(index);
      yield updates.filter(({ text, logprobs, finishReason }) => text || logprobs?.length || finishReason);
    }
    const logprobs = topCount === undefined ? undefined : [];
    yield [...unfinished].map((index) => ({ index, text: '', logprobs, finishReason: 'stop' }));
  }

  #toInputs({ prompt, sampling, streams }: PromptJob) {
    const wantsLogprobs = sampling.logprobs !== undefined;
    if (wantsLogprobs && !this.#model.outputs.some(({ name }) => name === 'logprobs'))
      throw new BadParameter('logprobs', `model '${this.name}' has no output 'logprobs'; leave 'logprobs' out`);
    const values: Record<string, string | boolean> = {
      text_input: prompt,
      sampling_parameters: JSON.stringify(sampling),
      stream: streams,
      exclude_input_in_output: true,
      return_finish_reason: true,
      return_logprobs: wantsLogprobs,
      return_num_input_tokens: true,
      return_num_output_tokens: true,
    };
    const inputs: Record<string, InputTensor> = {};
    for (const { name, shape } of this.#model.inputs) {
      const value = values[name];
      if (value === undefined) continue;
      const element = typeof value === 'string' ? { data: [value] } : { datatype: 'BOOL' as const, data: [value] };
      inputs[name] = { ...element, shape: shape.map(() => 1) };
    }
    return inputs;
  }
}

function readUpdate(outputs: InferResponse['outputs'], index: number, topCount: number | undefined): AnswerUpdate {
  const text = (name: string) => {
    const element = outputs[name]?.data[index] ?? '';
    return element instanceof Uint8Array ? Buffer.from(element).toString() : String(element);
  };
  const reason = text('finish_reason');
  return {
    index,
    text: text('text_output'),
    logprobs: topCount === undefined ? undefined : readLogprobs(text('logprobs'), topCount),
    // vLLM's backend writes Python's `None` for an answer that goes on.
    finishReason: reason === '' || reason === 'None' ? undefined : reason === 'length' ? 'length' : 'stop',
  };
}

/** Each position is an object by token id, with the sampled token first. */
function readLogprobs(json: string, topCount: number): ChatLogprobs['content'] {
  // JavaScript would sort keys that are numbers.
  const positions: Record<string, RankedToken>[] =
    JSON.parse(json.replaceAll(/([{,]\s*")(\d+"\s*:)/g, '$1#$2') || 'null') ?? [];
  const convert = ({ decoded_token: token, logprob, bytes = [...Buffer.from(token)] }: RankedToken): TokenLogprob => ({
    token,
    logprob: logprob ?? LOWEST_LOGPROB,
    bytes,
  });
  return positions.map((position) => {
    const tokens = Object.values(position);
    const likeliest = tokens.toSorted((a, b) => a.rank - b.rank).slice(0, topCount);
    return { ...convert(tokens[0] as RankedToken), top_logprobs: likeliest.map(convert) };
  });
}
