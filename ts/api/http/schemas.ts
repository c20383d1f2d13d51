/** The bodies of the HTTP API, in JSON Schema. */

import { LOG_FORMATS } from '../../base/logger.js';
import { TRACE_LEVELS, TRACE_MODES } from '../../options/trace.js';
import { ARRAYS } from '../../protocol/arrays.js';
import { ENCODINGS } from '../openai/embeddings.js';

const string = { type: 'string' };
const boolean = { type: 'boolean' };
const count = { type: 'integer', minimum: 0 };
const positive = { type: 'integer', minimum: 1 };
const digits = { type: ['string', 'null'], pattern: '^-?\\d+$' };
const array = (items: object) => ({ type: 'array', items });
const about = (schema: object, description: string) => ({ ...schema, description });

/** The schema of an object with these required and optional members. */
function object(required: Record<string, object>, optional: Record<string, object> = {}, more = {}): object {
  return { type: 'object', required: Object.keys(required), properties: { ...required, ...optional }, ...more };
}

const number = { type: 'number' };
const modelVersion = {
  model_version: about(string, 'By default the traffic shares choose one, or it is the highest.'),
};
const sampling = {
  ...modelVersion,
  stream: about(boolean, 'With true, the answer comes as server-sent events.'),
  stream_options: object({}, { include_usage: boolean }),
  ...{ n: positive, max_tokens: positive, min_tokens: count, ignore_eos: boolean, seed: { type: 'integer' } },
  ...{ temperature: number, top_p: number, top_k: { type: 'integer' }, min_p: number },
  ...{ presence_penalty: number, frequency_penalty: number, repetition_penalty: number },
  logit_bias: { type: 'object', additionalProperties: number },
  stop: { oneOf: [string, array(string)] },
  cache_salt: about(string, "Requests reuse each other's cached prompts only if they have the same salt."),
};

/** The schema of generated text, whose choices have the members `answer`. */
function completion(kind: string, answer: Record<string, object>): object {
  const finish_reason = { enum: ['stop', 'length', 'tool_calls'] };
  return object({
    ...{ id: string, object: { const: kind }, created: count, model: string, model_version: string },
    choices: array(object({ index: count, ...answer, logprobs: { type: ['object', 'null'] }, finish_reason })),
    usage: object({ prompt_tokens: count, completion_tokens: count, total_tokens: count }),
  });
}

const datatype = { enum: [...Object.keys(ARRAYS), 'BYTES'] };
const tensor = { name: string, datatype, shape: array(count) };
const data = about(array({}), 'Row-major. An input may be nested.');
const window = { shared_memory_region: string, shared_memory_offset: count, shared_memory_byte_size: count };
const binarySize = { binary_data_size: about(count, 'Its bytes follow the JSON, in place of `data`.') };
const scheduling = {
  sequence_id: { oneOf: [count, string] },
  sequence_start: boolean,
  sequence_end: boolean,
  priority: about(count, '1 is the highest.'),
  timeout: about(count, 'The longest wait in the queue, in microseconds.'),
};
const declared = array(object({ name: string, datatype, shape: about(array({ type: 'integer' }), '-1 is any size.') }));
const tally = object({ count, ns: count });
const tallies = (...names: string[]) => Object.fromEntries(names.map((name) => [name, tally]));
const compute = tallies('compute_input', 'compute_infer', 'compute_output');
const answerer = { model_name: string, model_version: string };

export const SCHEMAS = {
  Error: object({ error: string }),
  Health: object({}, { live: boolean, ready: boolean, name: string, status: string }),
  ServerMetadata: object({ name: string, version: string, extensions: array(string) }),
  ModelMetadata: object({
    name: string,
    versions: array(string),
    platform: string,
    inputs: declared,
    outputs: declared,
  }),
  ModelConfig: about(object({ name: string, max_batch_size: count }), 'ModelConfig of model_config.proto.'),
  ModelList: object({
    models: array(string),
    object: { const: 'list' },
    data: array(object({ id: string, object: { const: 'model' }, created: count, owned_by: string })),
  }),
  ChatRequest: object(
    {
      model: string,
      messages: array(object({ role: string }, { content: {}, tool_calls: array({}), tool_call_id: string })),
    },
    {
      ...sampling,
      max_completion_tokens: positive,
      logprobs: boolean,
      top_logprobs: count,
      response_format: object({ type: { enum: ['text', 'json_object', 'json_schema'] } }),
      tools: array(object({ type: { const: 'function' }, function: object({ name: string }) })),
      tool_choice: { oneOf: [{ enum: ['none', 'auto', 'required'] }, object({ function: object({ name: string }) })] },
      parallel_tool_calls: boolean,
      reasoning_effort: string,
      chat_template_kwargs: about(object({}), "More variables for the model's chat template."),
    },
  ),
  ChatCompletion: completion('chat.completion', {
    message: object(
      { role: { const: 'assistant' }, content: { type: ['string', 'null'] } },
      {
        reasoning_content: string,
        tool_calls: array(object({ id: string, function: object({ name: string, arguments: string }) })),
      },
    ),
  }),
  CompletionRequest: object(
    { model: string, prompt: { oneOf: [string, array(string)] } },
    {
      ...sampling,
      echo: boolean,
      logprobs: count,
      parse_special: about(boolean, "With true, a special token's text in the prompt is that token."),
    },
  ),
  Completion: completion('text_completion', { text: string }),
  EmbeddingRequest: object(
    { model: string, input: { oneOf: [string, array(string)] } },
    {
      ...modelVersion,
      encoding_format: { enum: ENCODINGS },
      dimensions: about(count, 'Keeps this many leading values. A normalized vector is normalized again.'),
      truncate: about(boolean, 'With false, a text that is too long is refused.'),
      prompt_name: string,
    },
  ),
  Embeddings: object({
    object: { const: 'list' },
    data: array(
      object(
        {
          object: { const: 'embedding' },
          index: count,
          embedding: { oneOf: [array({ type: 'number' }), string] },
        },
        { truncated: boolean },
      ),
    ),
    model: string,
    model_version: string,
    usage: object({ prompt_tokens: count, total_tokens: count }),
  }),
  OpenAiError: object({
    error: object({
      message: string,
      type: string,
      param: { type: ['string', 'null'] },
      code: { type: ['string', 'null'] },
    }),
  }),
  RerankRequest: object(
    { model: string, query: string, documents: array({ oneOf: [string, object({}, { text: string })] }) },
    {
      ...modelVersion,
      top_n: about(positive, 'How many of the best documents to return. By default all.'),
      return_documents: boolean,
      rank_fields: about(array(string), 'The members of an object that are ranked. By default `text`.'),
      max_tokens_per_doc: about(positive, "Refused if it might cut a document shorter than the model's own limit."),
      max_chunks_per_doc: about(positive, 'Above 1, a document that is too long is refused.'),
      truncate: about(boolean, 'With false, a document that is too long is refused.'),
      prompt_name: string,
    },
  ),
  Ranking: object({
    id: string,
    model_version: string,
    results: array(
      object(
        { index: count, relevance_score: about({ type: 'number' }, "The model's own score, which may be any number.") },
        { document: object({}, { text: string }), truncated: boolean },
      ),
    ),
    meta: object(
      { api_version: object({ version: string }) },
      { warnings: array(string), truncated_documents: array(count) },
    ),
  }),
  CohereError: object({ message: string }),
  InferRequest: object(
    { inputs: array(object(tensor, { data, parameters: object({}, { ...binarySize, ...window }) })) },
    {
      id: string,
      parameters: object({}, { ...scheduling, binary_data_output: boolean }),
      outputs: array(
        object(
          { name: string },
          { parameters: object({}, { binary_data: boolean, classification: count, ...window }) },
        ),
      ),
    },
  ),
  InferResponse: object(
    { ...answerer, outputs: array(object(tensor, { data, parameters: object({}, binarySize) })) },
    { id: string },
  ),
  GenerateRequest: about(
    object({}, { id: string, parameters: object({}, scheduling) }),
    'Each input by name, as a scalar or a flat array.',
  ),
  GenerateResponse: about(object(answerer, { id: string }), 'Each output by name, as a scalar or a flat array.'),
  PredictRequest: object(
    {},
    {
      instances: about(array({}), 'One for each row: a nested array, or such arrays by input name.'),
      inputs: about({}, 'Whole tensors, in place of `instances`.'),
      parameters: object({}, scheduling),
    },
  ),
  PredictResponse: object({}, { predictions: array({}), outputs: {} }),
  Statistics: object({
    model_stats: array(
      object({
        name: string,
        version: string,
        last_inference: about(count, 'Milliseconds since the epoch.'),
        inference_count: about(count, 'Rows.'),
        execution_count: about(count, 'Batches.'),
        inference_stats: object({ ...tallies('success', 'fail', 'queue', 'cache_hit', 'cache_miss'), ...compute }),
        batch_stats: array(object({ batch_size: count, ...compute })),
      }),
    ),
  }),
  IndexRequest: object({}, { ready: about(boolean, 'List only the models that are ready.') }),
  Index: array(
    object(
      { name: string },
      { version: string, state: { enum: ['LOADING', 'READY', 'UNLOADING', 'UNAVAILABLE'] }, reason: string },
    ),
  ),
  LoadRequest: object(
    {},
    {
      parameters: object(
        {},
        { config: about(string, 'The JSON of a ModelConfig, in place of config.pbtxt.') },
        { patternProperties: { '^file:': { ...string, contentEncoding: 'base64' } }, additionalProperties: false },
      ),
    },
  ),
  UnloadRequest: object({}, { parameters: object({}, { unload_dependents: boolean }) }),
  Traffic: object({
    shares: about({ type: 'object', additionalProperties: number }, 'Percentages by version, which add up to 100.'),
  }),
  Status: about(object({ access: object({}) }), "What the console shows. Its members may change with the console's."),
  SystemRegion: object({ key: about(string, 'A POSIX shared memory name.'), byte_size: count }, { offset: count }),
  CudaRegion: object({
    raw_handle: object({ b64: about(string, 'A CUDA IPC handle.') }),
    device_id: count,
    byte_size: count,
  }),
  Regions: array(object({ name: string, byte_size: count }, { key: string, offset: count, device_id: count })),
  TraceSettings: object(
    {},
    {
      trace_level: { type: ['array', 'null'], items: { enum: TRACE_LEVELS } },
      trace_rate: digits,
      trace_count: digits,
      log_frequency: digits,
      trace_file: { ...string, readOnly: true },
      trace_mode: { enum: TRACE_MODES, readOnly: true },
    },
  ),
  LogSettings: object(
    {},
    {
      log_file: { ...string, readOnly: true },
      log_info: boolean,
      log_warning: boolean,
      log_error: boolean,
      log_verbose_level: count,
      log_requests: boolean,
      log_format: { enum: LOG_FORMATS },
    },
  ),
  OpenApi: object({ openapi: string }),
};

export type OpenApiSchemaName = keyof typeof SCHEMAS;
