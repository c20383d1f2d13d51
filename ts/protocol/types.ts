/** The public types that the library and the client share. Nothing here needs Node. */

import type { ChatChunk, ChatCompletion, ChatRequest } from './chat.js';

/** The array type that holds each data type. FP16 and BF16 values are given as their raw bits. */
export interface TensorData {
  BOOL: Uint8Array;
  UINT8: Uint8Array;
  UINT16: Uint16Array;
  UINT32: Uint32Array;
  UINT64: BigUint64Array;
  INT8: Int8Array;
  INT16: Int16Array;
  INT32: Int32Array;
  INT64: BigInt64Array;
  FP16: Uint16Array;
  BF16: Uint16Array;
  FP32: Float32Array;
  FP64: Float64Array;
  /** Text, unless the output was asked for as `binary`. */
  BYTES: string[] | Uint8Array[];
}

/** A tensor's element type, by its name in the v2 protocol. */
export type DataType = keyof TensorData;

/** An output tensor, in row-major order and with its own memory. Checking `datatype` narrows `data`. */
export type Tensor<Type extends DataType = DataType> = {
  [T in Type]: { datatype: T; shape: number[]; data: TensorData[T] };
}[Type];

/** A tensor to send to a model. */
export interface InputTensor<Type extends DataType = DataType> {
  /** The elements, as a typed array or a flat plain array. They are copied before the call returns. */
  data:
    | TensorData[Type]
    | (Type extends 'UINT8' ? Uint8ClampedArray : never)
    | (Type extends 'BYTES' ? readonly (string | Uint8Array)[] : readonly (number | bigint | boolean)[]);
  /** The tensor's shape, including the batch axis if the model has one. */
  shape: readonly number[];
  /** The data type. By default a typed array's own type, and for a plain array the type that the model wants. */
  datatype?: Type;
}

/** One text, or the bytes of one file such as an image. */
export type PlainElement = string | Uint8Array;

/** A BYTES input without a shape, which is then taken from the model. A list has one element for each row. */
export type PlainInput = PlainElement | readonly PlainElement[];

/** How one output is to be returned. */
export interface OutputOptions {
  /** Get this many top classes, as `value:index:label`, instead of the tensor. */
  classification?: number;
  /** Get BYTES elements as bytes instead of text. */
  binary?: boolean;
}

/** One model's tensors and their data types, as `nereid types` writes them. */
export interface ModelTypes {
  inputs: { [name: string]: DataType | undefined };
  outputs: { [name: string]: DataType };
}

/** The tensor types of a model about which the compiler knows nothing. */
export type AnyModel = { inputs: Record<string, DataType>; outputs: Record<string, DataType> };

/** The tensor types of each model, by model name. */
export type ModelsTypes = Record<string, ModelTypes>;

/** The default model types, which allow any model name and any tensors. */
export type AnyModels = Record<string, AnyModel>;

/** The outputs that a request asks for: a list of names, or options by name. */
export type OutputChoice<Model extends ModelTypes = AnyModel> =
  readonly (keyof Model['outputs'] & string)[] | { readonly [Name in keyof Model['outputs']]?: OutputOptions };

/** The request of `infer` or `stream`. `Plain` is what a BYTES input may be besides a tensor. */
export interface InferRequest<Model extends ModelTypes = AnyModel, Choice = OutputChoice<Model>, Plain = never> {
  /** The input tensors, by name. */
  inputs: {
    readonly [Name in keyof Model['inputs']]:
      | InputTensor<NonNullable<Model['inputs'][Name]>>
      | ('BYTES' extends Model['inputs'][Name] ? Plain : never);
  };
  /** The outputs to return. By default all of them. */
  outputs?: Choice;
  /** The model version to run. By default the traffic shares choose one, or else it is the highest. */
  version?: Version;
  /** An id of the caller's choice, which is returned with the response. */
  id?: string;
  /** The request's priority level in the model's queue, where 1 is the highest. */
  priority?: number;
  /** The longest that the request may wait in the queue; 0 is no limit. To limit the whole call, pass a signal. */
  queueTimeoutMs?: number;
  /** For a stateful model, the sequence that this request belongs to, and whether it is the first or the last. */
  sequence?: { id: number | bigint | string; start?: boolean; end?: boolean };
  /** Custom parameters, which a model in Python or JavaScript can read. */
  parameters?: Readonly<Parameters>;
}

/** The custom parameters of a request or a response, by name. */
export type Parameters = Record<string, string | number | boolean>;

/** The type of a response's outputs, given the outputs that its request chose. */
type ChosenOutputs<Outputs extends ModelTypes['outputs'], Choice> = string extends keyof Outputs
  ? Record<string, Tensor>
  : Choice extends readonly []
    ? { [Name in keyof Outputs]: Tensor<Outputs[Name]> }
    : Choice extends readonly (infer Chosen)[]
      ? { [Name in Chosen & keyof Outputs]: Tensor<Outputs[Name]> }
      : Choice extends object
        ? { [Name in keyof Choice & keyof Outputs]: Tensor<Choice[Name] extends Classified ? 'BYTES' : Outputs[Name]> }
        : { [Name in keyof Outputs]: Tensor<Outputs[Name]> };

/** The options of an output that is returned as its top classes. */
type Classified = { classification: number };

/**
 * Rejects output names that the model lacks.
 * A generic parameter alone would accept a misspelt name beside a right one.
 */
type NoOtherKeys<Choice, Outputs> = Choice extends readonly unknown[]
  ? unknown
  : Record<Exclude<keyof Choice, keyof Outputs>, never>;

/** A model's response to a request. */
export interface InferResponse<Model extends ModelTypes = AnyModel, Choice = undefined> {
  id?: string;
  modelName: string;
  modelVersion: string;
  outputs: ChosenOutputs<Model['outputs'], Choice>;
  /** The response's custom parameters, if the model set any. */
  parameters?: Parameters;
}

/** The options of one call of `infer` or `stream`. */
export interface CallOptions {
  /** Ends the call with an `AbortError`. A request that has not started is never run. */
  signal?: AbortSignal | undefined;
  /** A W3C trace context, which the request's trace continues. */
  traceparent?: string | undefined;
}

/** The options that `embed` and `rerank` share. */
export interface TextOptions extends CallOptions {
  /** The model version to run. By default the traffic shares choose one for the whole call, or else it is the highest. */
  version?: Version | undefined;
  /** With false, a text that is too long for the model fails the call. By default it is truncated, and reported. */
  truncate?: boolean | undefined;
  /** One of the model's prompts, such as `'query'`, to use in place of its default prompt. */
  promptName?: string | undefined;
}

export interface EmbedOptions extends TextOptions {
  /** Keeps this many leading values of each vector, such as 256. A normalized vector is normalized again. */
  dimensions?: number | undefined;
}

export interface EmbedResult {
  /** The version that answered. Vectors of different versions may not be comparable. */
  modelVersion: string;
  /** One vector for each text or image, in their order. Vectors may be views of one buffer. */
  embeddings: Float32Array[];
  /** The tokens in all the texts, or 0 if the model does not count them. */
  tokenCount: number;
  /** The positions of the texts that were truncated. */
  truncated: number[];
}

export interface RerankOptions extends TextOptions {
  /** How many of the best documents to return, such as 10. By default all. */
  topN?: number | undefined;
}

export interface RerankResult {
  /** The version that answered. */
  modelVersion: string;
  /** The documents from the best to the worst, each with its position in the call and the model's own score. */
  results: { index: number; score: number; document: string }[];
  /** The positions of the documents that were truncated, including those that `topN` leaves out. */
  truncated: number[];
}

/** The inference methods of both the library and the client, so that code moves between them by changing one line. */
export interface Inference<Models extends ModelsTypes = AnyModels> {
  /** Runs a model on one request, and resolves to its response. */
  infer<Name extends keyof Models & string, const Choice extends OutputChoice<Models[Name]> | undefined = undefined>(
    model: Name,
    request: InferRequest<Models[Name], Choice & NoOtherKeys<Choice, Models[Name]['outputs']>, PlainInput>,
    options?: CallOptions,
  ): Promise<InferResponse<Models[Name], Choice>>;
  /** Runs a model, and yields each response as it arrives. A model that is not decoupled yields one. */
  stream<Name extends keyof Models & string, const Choice extends OutputChoice<Models[Name]> | undefined = undefined>(
    model: Name,
    request: InferRequest<Models[Name], Choice & NoOtherKeys<Choice, Models[Name]['outputs']>, PlainInput>,
    options?: CallOptions,
  ): AsyncIterableIterator<InferResponse<Models[Name], Choice>>;
  /** Embeds a text or an image, or a list of any length. */
  embed(model: keyof Models & string, input: PlainInput, options?: EmbedOptions): Promise<EmbedResult>;
  /** Orders any number of documents by how well they answer the query, with a cross-encoder. */
  rerank(
    model: keyof Models & string,
    query: string,
    documents: readonly string[],
    options?: RerankOptions,
  ): Promise<RerankResult>;
  /** Answers a conversation with a language model. The request and the reply are those of OpenAI's API. */
  chat(
    model: keyof Models & string,
    request: ChatRequest & { stream?: false },
    options?: CallOptions,
  ): Promise<ChatCompletion>;
  /** With `stream: true`, yields the answer as it is generated. Leaving the loop cancels it. */
  chat(
    model: keyof Models & string,
    request: ChatRequest & { stream: true },
    options?: CallOptions,
  ): AsyncIterableIterator<ChatChunk>;
  metadata(model: string, version?: Version): Promise<ModelMetadata>;
}

/** A model's version number. */
export type Version = string | number | bigint;

/** One input or output, as a model's metadata describes it. */
export interface TensorMetadata {
  name: string;
  datatype: DataType;
  /** The tensor's shape, where -1 is any size. */
  shape: number[];
}

/** A model's versions, platform and tensors, as the v2 protocol reports them. */
export interface ModelMetadata {
  name: string;
  versions: string[];
  platform: string;
  inputs: TensorMetadata[];
  outputs: TensorMetadata[];
}

/** The percentage of the requests that name no version that each version gets, such as `{ 1: 90, 2: 10 }`. */
export type TrafficShares = Readonly<Record<string, number>>;

export type ModelState = 'LOADING' | 'READY' | 'UNLOADING' | 'UNAVAILABLE';

/** One model version in the repository index. A model that was never loaded has only its name. */
export interface IndexEntry {
  name: string;
  version?: string;
  state?: ModelState;
  /** Why the version is unavailable, or why it could not be reloaded. */
  reason?: string;
}

/** What to load a model from, in place of what its repository has. */
export interface LoadOptions {
  /** Replaces config.pbtxt. It has the form in which a server reports configs, as an object or as JSON. */
  config?: object | string;
  /** The model's files by path, such as `1/model.onnx`. They replace its whole folder, and need a `config`. */
  files?: Readonly<Record<string, Uint8Array>>;
}

export interface UnloadOptions {
  /** For an ensemble, also unload the models that were loaded only for it. */
  dependents?: boolean;
}
