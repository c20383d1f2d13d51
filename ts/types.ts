/** The public types, apart from the options of `createServer`. */

import type { IncomingMessage, ServerResponse } from 'node:http';
import type { Diagnostic } from './diagnostic.js';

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
export type Tensor = { [T in DataType]: { datatype: T; shape: number[]; data: TensorData[T] } }[DataType];

export interface InputTensor {
  /** A typed array, or a flat plain array. It is copied before the call returns. */
  data:
    | TensorData[DataType]
    | Uint8ClampedArray
    | readonly (number | bigint | boolean)[]
    | readonly (string | Uint8Array)[];
  /** With the batch axis, if the model has one. */
  shape: readonly number[];
  /** By default a typed array's own type, and for a plain array the type that the model wants. */
  datatype?: DataType;
}

export interface OutputOptions {
  /** Get this many top classes, as `value:index:label`, instead of the tensor. */
  classification?: number;
  /** Get BYTES elements as bytes instead of text. */
  binary?: boolean;
}

export interface InferRequest {
  inputs: Readonly<Record<string, InputTensor>>;
  /** By default, all of them. */
  outputs?: readonly string[] | Readonly<Record<string, OutputOptions>>;
  /** By default, the highest that is loaded. */
  version?: string | number | bigint;
  /** Returned with the response. */
  id?: string;
  /** 1 is the highest. */
  priority?: number;
  /** The longest wait in the queue; 0 is no limit. A signal limits the whole call. */
  queueTimeoutMs?: number;
}

export interface InferResponse {
  id?: string;
  modelName: string;
  modelVersion: string;
  outputs: Record<string, Tensor>;
}

export interface CallOptions {
  /** Ends the call with an `AbortError`. A request that has not started is never run. */
  signal?: AbortSignal | undefined;
}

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

/** Where an instance runs. `model` is wherever its file says. */
export type InstancePlace = { kind: 'cpu' | 'model' } | { kind: 'gpu'; gpu: number };

export interface ModelStatus {
  name: string;
  versions: string[];
  state: 'LOADING' | 'READY' | 'UNLOADING' | 'UNAVAILABLE';
  instances: InstancePlace[];
  diagnostics: readonly Diagnostic[];
}

export interface ListenOptions {
  /** 8000 by default. 0 takes any free port. */
  httpPort?: number;
  /** `0.0.0.0` by default. */
  httpAddress?: string;
}

export interface Listening {
  httpPort: number;
  httpAddress: string;
}

export interface CloseOptions {
  /** How long work in flight may take before it is failed. 30,000 by default. */
  timeoutMs?: number;
}

/** One thread's access to the loaded models. */
export interface AttachedServer {
  infer(model: string, request: InferRequest, options?: CallOptions): Promise<InferResponse>;
  /** Each response as it comes. A model that answers once is a stream of one. */
  stream(model: string, request: InferRequest, options?: CallOptions): AsyncIterableIterator<InferResponse>;
  metadata(model: string, version?: string | number | bigint): Promise<ModelMetadata>;
  /** The HTTP API, to mount in a server of your own. Given `next`, it passes on the paths that are not its own. */
  readonly handler: (request: IncomingMessage, response: ServerResponse, next?: () => void) => void;
  listen(options?: ListenOptions): Promise<Listening>;
  /** Stops listening, and waits for work in flight. Afterwards nothing keeps the process alive. */
  close(options?: CloseOptions): Promise<void>;
}

export interface Server extends AttachedServer {
  readonly models: readonly ModelStatus[];
  /** Pass this to `attachServer` in a worker thread. */
  readonly engineId: number;
}
