/** The public types of a model that is JavaScript. */

import type { Logger } from '../base/logger.js';
import type { DataType, Inference, InputTensor, Parameters, TensorData } from './types.js';

export interface TensorSpec {
  datatype: DataType;
  /** As in a config: without the batch axis, and with -1 for any size. */
  dims: readonly number[];
  /** An input that callers may leave out. */
  optional?: boolean;
  /** A BYTES input that comes as bytes instead of text. */
  binary?: boolean;
}

export type TensorSpecs = Readonly<Record<string, TensorSpec>>;

type DataOf<Spec extends TensorSpec> = Spec['datatype'] extends 'BYTES'
  ? Spec extends { binary: true }
    ? Uint8Array[]
    : string[]
  : TensorData[Spec['datatype']];

/** Each is in memory of its own, with the batch axis if the model has one. */
export type ModelInputs<Specs extends TensorSpecs> = {
  [Name in keyof Specs]:
    | { datatype: Specs[Name]['datatype']; shape: number[]; data: DataOf<Specs[Name]> }
    | (Specs[Name] extends { optional: true } ? undefined : never);
};

/** The elements alone will do if they settle the shape. They are copied at once. */
export type ModelOutputs<Specs extends TensorSpecs> = {
  [Name in keyof Specs]?:
    | InputTensor<Specs[Name]['datatype']>['data']
    | Omit<InputTensor<Specs[Name]['datatype']>, 'datatype'>;
};

export interface SetupContext {
  name: string;
  version: string;
  /** The version's folder. Empty for a model that was registered. */
  folder: string;
  /** The `parameters` of its config. */
  settings: Readonly<Record<string, string>>;
  log: Logger;
}

/** `infer` and `stream` call other models. */
export interface ModelContext<State = undefined> extends SetupContext, Pick<Inference, 'infer' | 'stream'> {
  /** What `setup` gave. */
  state: State;
}

export type StreamContext<State = undefined> = ModelContext<State> & RequestContext;

export interface RequestContext {
  /** Aborts when the caller leaves. So do this request's calls to other models. */
  signal: AbortSignal;
  id: string;
  parameters: Parameters;
  /** A number comes as its digits. */
  sequence: { id: string; start: boolean; end: boolean } | undefined;
}

type Awaitable<T> = T | Promise<T>;

export type ModelDefinition<
  Inputs extends TensorSpecs = TensorSpecs,
  Outputs extends TensorSpecs = TensorSpecs,
  State = unknown,
> = {
  inputs: Inputs;
  outputs: Outputs;
  /** Above 0, every tensor has a batch axis, and `execute` gets several requests' rows at once. 0 by default. */
  maxBatchSize?: number;
  /** Worker threads. 1 by default. */
  instances?: number;
  /** How many calls each instance has under way. By default 1 of `execute`, or 64 of `stream`. */
  concurrency?: number;
  /** Runs once in each instance. If it throws, the load fails. */
  setup?(context: SetupContext): Awaitable<State>;
  teardown?(state: State): Awaitable<void>;
  /** Answers a batch, with one row for each row, or with no `maxBatchSize` one request. A model has this or `stream`. */
  execute?(
    inputs: ModelInputs<Inputs>,
    context: ModelContext<State> & Partial<RequestContext>,
  ): Awaitable<ModelOutputs<Outputs>>;
  /** Answers one request any number of times. It is paused while its caller lags, and ended if that leaves. */
  stream?(
    inputs: ModelInputs<Inputs>,
    context: StreamContext<State>,
  ): AsyncIterable<ModelOutputs<Outputs>> | Iterable<ModelOutputs<Outputs>>;
};
