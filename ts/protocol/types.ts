/** The public types that the library and the client share. Nothing here needs Node. */

/** The array that holds each data type. FP16 and BF16 are their bits. */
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

export type DataType = keyof TensorData;

/** Row-major, in memory of its own. Checking `datatype` narrows `data`. */
export type Tensor<Type extends DataType = DataType> = {
  [T in Type]: { datatype: T; shape: number[]; data: TensorData[T] };
}[Type];

export interface InputTensor<Type extends DataType = DataType> {
  /** A typed array, or a flat plain array. It is copied before the call returns. */
  data:
    | TensorData[Type]
    | (Type extends 'UINT8' ? Uint8ClampedArray : never)
    | (Type extends 'BYTES' ? readonly (string | Uint8Array)[] : readonly (number | bigint | boolean)[]);
  /** With the batch axis, if the model has one. */
  shape: readonly number[];
  /** By default a typed array's own type, and for a plain array the type that the model wants. */
  datatype?: Type;
}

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

export type AnyModel = { inputs: Record<string, DataType>; outputs: Record<string, DataType> };

/** Models by name. */
export type ModelsTypes = Record<string, ModelTypes>;

export type AnyModels = Record<string, AnyModel>;

export type OutputChoice<Model extends ModelTypes = AnyModel> =
  readonly (keyof Model['outputs'] & string)[] | { readonly [Name in keyof Model['outputs']]?: OutputOptions };

export interface InferRequest<Model extends ModelTypes = AnyModel, Choice = OutputChoice<Model>> {
  inputs: { readonly [Name in keyof Model['inputs']]: InputTensor<NonNullable<Model['inputs'][Name]>> };
  /** By default, all of them. */
  outputs?: Choice;
  /** By default, the highest that is loaded. */
  version?: Version;
  /** Returned with the response. */
  id?: string;
  /** 1 is the highest. */
  priority?: number;
  /** The longest wait in the queue; 0 is no limit. A signal limits the whole call. */
  queueTimeoutMs?: number;
  /** For a stateful model. */
  sequence?: { id: number | bigint | string; start?: boolean; end?: boolean };
  /** For a model that reads them, as one in Python or JavaScript can. */
  parameters?: Readonly<Parameters>;
}

export type Parameters = Record<string, string | number | boolean>;

type ChosenOutputs<Outputs extends ModelTypes['outputs'], Choice> = string extends keyof Outputs
  ? Record<string, Tensor>
  : Choice extends readonly []
    ? { [Name in keyof Outputs]: Tensor<Outputs[Name]> }
    : Choice extends readonly (infer Chosen)[]
      ? { [Name in Chosen & keyof Outputs]: Tensor<Outputs[Name]> }
      : Choice extends object
        ? { [Name in keyof Choice & keyof Outputs]: Tensor<Choice[Name] extends Classified ? 'BYTES' : Outputs[Name]> }
        : { [Name in keyof Outputs]: Tensor<Outputs[Name]> };

type Classified = { classification: number };

/** A generic parameter would let a misspelt key through beside a right one. */
type NoOtherKeys<Choice, Outputs> = Choice extends readonly unknown[]
  ? unknown
  : Record<Exclude<keyof Choice, keyof Outputs>, never>;

export interface InferResponse<Model extends ModelTypes = AnyModel, Choice = undefined> {
  id?: string;
  modelName: string;
  modelVersion: string;
  outputs: ChosenOutputs<Model['outputs'], Choice>;
  /** If the model gave any. */
  parameters?: Parameters;
}

export interface CallOptions {
  /** Ends the call with an `AbortError`. A request that has not started is never run. */
  signal?: AbortSignal | undefined;
  /** A W3C trace context, which the request's trace continues. */
  traceparent?: string | undefined;
}

/** What the library and the client have in common, so that code moves between them by changing one line. */
export interface Inference<Models extends ModelsTypes = AnyModels> {
  infer<Name extends keyof Models & string, const Choice extends OutputChoice<Models[Name]> | undefined = undefined>(
    model: Name,
    request: InferRequest<Models[Name], Choice & NoOtherKeys<Choice, Models[Name]['outputs']>>,
    options?: CallOptions,
  ): Promise<InferResponse<Models[Name], Choice>>;
  /** Each response as it comes. A model that answers once is a stream of one. */
  stream<Name extends keyof Models & string, const Choice extends OutputChoice<Models[Name]> | undefined = undefined>(
    model: Name,
    request: InferRequest<Models[Name], Choice & NoOtherKeys<Choice, Models[Name]['outputs']>>,
    options?: CallOptions,
  ): AsyncIterableIterator<InferResponse<Models[Name], Choice>>;
  metadata(model: string, version?: Version): Promise<ModelMetadata>;
}

export type Version = string | number | bigint;

export interface TensorMetadata {
  name: string;
  datatype: DataType;
  /** -1 is any size. */
  shape: number[];
}

export interface ModelMetadata {
  name: string;
  versions: string[];
  platform: string;
  inputs: TensorMetadata[];
  outputs: TensorMetadata[];
}

export type ModelState = 'LOADING' | 'READY' | 'UNLOADING' | 'UNAVAILABLE';

/** One version of a model. A model that was never loaded has only its name. */
export interface IndexEntry {
  name: string;
  version?: string;
  state?: ModelState;
  /** Why it is unavailable, or cannot be loaded again. */
  reason?: string;
}

export interface LoadOptions {
  /** Replaces config.pbtxt. It has the form in which a server reports configs, as an object or as JSON. */
  config?: object | string;
  /** By path, such as `1/model.onnx`. They replace the model's whole folder, and need a `config`. */
  files?: Readonly<Record<string, Uint8Array>>;
}

export interface UnloadOptions {
  /** For an ensemble: also the models that were loaded only for it. */
  dependents?: boolean;
}
