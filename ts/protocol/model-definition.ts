/** The public types for writing a model in JavaScript or TypeScript. */

import type { Logger } from '../base/logger.js';
import type { DataType, Inference, InputTensor, Parameters, TensorData } from './types.js';

/** Declares one input or output of a model. */
export interface TensorSpec {
  datatype: DataType;
  /** The shape as a config writes it: without the batch axis, and with -1 for any size. */
  dims: readonly number[];
  /** Set for an input that callers may leave out. */
  optional?: boolean;
  /** Set for a BYTES input that the model wants as bytes instead of text. */
  binary?: boolean;
}

/** A model's inputs, or its outputs, by name. */
export type TensorSpecs = Readonly<Record<string, TensorSpec>>;

/** The array type in which a model receives the input that `Spec` declares. */
type DataOf<Spec extends TensorSpec> = Spec['datatype'] extends 'BYTES'
  ? Spec extends { binary: true }
    ? Uint8Array[]
    : string[]
  : TensorData[Spec['datatype']];

/** The input tensors that a model is called with. Each has its own memory, and the batch axis if the model has one. */
export type ModelInputs<Specs extends TensorSpecs> = {
  [Name in keyof Specs]:
    | { datatype: Specs[Name]['datatype']; shape: number[]; data: DataOf<Specs[Name]> }
    | (Specs[Name] extends { optional: true } ? undefined : never);
};

/**
 * The output tensors that a model returns, which are copied at once.
 * The data alone will do if it determines the shape.
 */
export type ModelOutputs<Specs extends TensorSpecs> = {
  [Name in keyof Specs]?:
    | InputTensor<Specs[Name]['datatype']>['data']
    | Omit<InputTensor<Specs[Name]['datatype']>, 'datatype'>;
};

/** What a model's `setup` is told about the model. */
export interface SetupContext {
  name: string;
  version: string;
  /** The folder of this model version. Empty for a model that was registered from code. */
  folder: string;
  /** The `parameters` of the model's config. */
  settings: Readonly<Record<string, string>>;
  log: Logger;
}

/** What a model has while it runs. Its `infer` and `stream` call other models. */
export interface ModelContext<State = undefined> extends SetupContext, Pick<Inference, 'infer' | 'stream'> {
  /** The value that `setup` returned. */
  state: State;
}

/** The second argument of a model's `stream`. */
export type StreamContext<State = undefined> = ModelContext<State> & RequestContext;

/** What a model is told about the request that it is answering. */
export interface RequestContext {
  /** Aborts when the caller cancels or disconnects. This request's calls to other models are then cancelled too. */
  signal: AbortSignal;
  id: string;
  parameters: Parameters;
  /** The request's place in its sequence, for a stateful model. A numeric id is given as a string of digits. */
  sequence: { id: string; start: boolean; end: boolean } | undefined;
}

type Awaitable<T> = T | Promise<T>;

/** A model written in JavaScript: its tensors, its settings and the function that runs it. */
export type ModelDefinition<
  Inputs extends TensorSpecs = TensorSpecs,
  Outputs extends TensorSpecs = TensorSpecs,
  State = unknown,
> = {
  inputs: Inputs;
  outputs: Outputs;
  /** Above 0, every tensor has a batch axis, and `execute` gets several requests' rows at once. 0 by default. */
  maxBatchSize?: number;
  /** How many instances to run, each on its own worker thread. 1 by default. */
  instances?: number;
  /** How many calls each instance may have in flight. By default 1 of `execute`, or 64 of `stream`. */
  concurrency?: number;
  /** Runs once in each instance. If it throws, the load fails. */
  setup?(context: SetupContext): Awaitable<State>;
  /** Runs once in each instance when the model is unloaded, with what `setup` returned. */
  teardown?(state: State): Awaitable<void>;
  /**
   * Runs a batch, returning a row for each input row, or one request if there is no `maxBatchSize`.
   * Define this or `stream`.
   */
  execute?(
    inputs: ModelInputs<Inputs>,
    context: ModelContext<State> & Partial<RequestContext>,
  ): Awaitable<ModelOutputs<Outputs>>;
  /**
   * Yields any number of responses to one request.
   * It is paused while the caller is behind, and ended on cancellation.
   */
  stream?(
    inputs: ModelInputs<Inputs>,
    context: StreamContext<State>,
  ): AsyncIterable<ModelOutputs<Outputs>> | Iterable<ModelOutputs<Outputs>>;
};
