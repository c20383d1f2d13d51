/** The types of `chat`, which are those of OpenAI's Chat Completions API. */

export type ChatContent = string | { type: 'text'; text: string }[];

export type ChatMessage =
  | { role: 'system' | 'developer' | 'user'; content: ChatContent; name?: string }
  | { role: 'assistant'; content?: ChatContent | null; tool_calls?: ToolCall[]; reasoning_content?: string }
  | { role: 'tool'; content: ChatContent; tool_call_id: string };

/** A function that the model may call. */
export interface ChatTool {
  type: 'function';
  /** `parameters` is the JSON schema of the arguments. With `strict`, a keyword that cannot be enforced is an error. */
  function: { name: string; description?: string; parameters?: Record<string, unknown>; strict?: boolean };
}

export interface ToolCall {
  id: string;
  type: 'function';
  /** `arguments` is JSON. */
  function: { name: string; arguments: string };
}

export type ResponseFormat =
  | { type: 'text' | 'json_object' }
  | { type: 'json_schema'; json_schema: { name?: string; schema?: Record<string, unknown>; strict?: boolean } };

export interface ChatRequest {
  messages: readonly ChatMessage[];
  /** The model version to run. By default the traffic shares choose one, or else it is the highest. */
  model_version?: string | number;
  /** The most tokens in the answer. By default it may fill the model's context. */
  max_completion_tokens?: number;
  /** The older name of `max_completion_tokens`. */
  max_tokens?: number;
  /** From 0, which always takes the likeliest token, to 2. */
  temperature?: number;
  top_p?: number;
  top_k?: number;
  min_p?: number;
  presence_penalty?: number;
  frequency_penalty?: number;
  repetition_penalty?: number;
  /** What to add to the logits, by the model's own token ids. */
  logit_bias?: Record<string, number>;
  seed?: number;
  stop?: string | readonly string[];
  /** How many answers to give. */
  n?: number;
  logprobs?: boolean;
  top_logprobs?: number;
  response_format?: ResponseFormat;
  tools?: readonly ChatTool[];
  tool_choice?: 'none' | 'auto' | 'required' | { type: 'function'; function: { name: string } };
  parallel_tool_calls?: boolean;
  /** For a model whose chat template reads it. */
  reasoning_effort?: string;
  /** More variables for the chat template, such as `{ enable_thinking: false }`. */
  chat_template_kwargs?: Record<string, unknown>;
  /** Requests reuse each other's cached prompts only if they have the same salt. */
  cache_salt?: string;
  /** With `include_usage`, a stream ends with a chunk that has `usage` and no choices. */
  stream_options?: { include_usage?: boolean };
}

export type FinishReason = 'stop' | 'length' | 'tool_calls';

export interface TokenLogprob {
  token: string;
  logprob: number;
  /** The token's UTF-8, which may be part of a character. */
  bytes: number[];
}

export interface ChatLogprobs {
  content: (TokenLogprob & { top_logprobs: TokenLogprob[] })[];
  refusal: null;
}

export interface TokenUsage {
  prompt_tokens: number;
  completion_tokens: number;
  total_tokens: number;
}

export interface AssistantMessage {
  role: 'assistant';
  /** Null if the model only calls tools. */
  content: string | null;
  /** What the model wrote between `<think>` and `</think>`. */
  reasoning_content?: string;
  tool_calls?: ToolCall[];
  refusal: null;
}

export interface ChatCompletion {
  id: string;
  object: 'chat.completion';
  created: number;
  model: string;
  /** The version that answered. */
  model_version: string;
  choices: { index: number; message: AssistantMessage; logprobs: ChatLogprobs | null; finish_reason: FinishReason }[];
  usage: TokenUsage;
}

/** What a chunk adds to an answer. A tool call comes whole. */
export interface ChatDelta {
  role?: 'assistant';
  content?: string;
  reasoning_content?: string;
  tool_calls?: (ToolCall & { index: number })[];
}

export interface ChatChunk extends Pick<ChatCompletion, 'id' | 'created' | 'model' | 'model_version'> {
  object: 'chat.completion.chunk';
  choices: { index: number; delta: ChatDelta; logprobs: ChatLogprobs | null; finish_reason: FinishReason | null }[];
  usage?: TokenUsage;
}
