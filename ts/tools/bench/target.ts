/** Where requests go: the models in this process, or a server. */

import type { Inference, InferRequest, ModelMetadata } from '../../protocol/types.js';

/** What a benchmark reads of a config, as a server reports it. */
export interface ConfigJson {
  backend?: string;
  max_batch_size?: number;
  input?: { name: string; optional?: boolean; is_shape_tensor?: boolean }[];
  instance_group?: { name?: string; kind?: string; count?: number }[];
  dynamic_batching?: { preferred_batch_size?: number[]; max_queue_delay_microseconds?: number };
  sequence_batching?: { control_input?: { control?: { kind?: string; data_type?: string }[] }[] };
  ensemble_scheduling?: { step?: { model_name: string }[] };
  model_transaction_policy?: { decoupled?: boolean };
  response_cache?: { enable?: boolean };
}

export interface ModelStatistics {
  inference_count?: number;
  execution_count?: number;
}

/** Resolves once the whole answer has come. */
export type Send = (signal: AbortSignal) => Promise<unknown>;

export interface Target {
  /** For the report, such as `in-process`. */
  readonly title: string;
  /** Whether it can take many responses to one request. */
  readonly streams: boolean;
  /** Whether a request may ask for an output as bytes. */
  readonly isBinary: boolean;
  listModels(): Promise<string[]>;
  /** Loads the model, if that is up to this process. */
  open(model: string, version: string | undefined): Promise<ModelMetadata>;
  /** The protocol makes these two optional. */
  config(model: string, version?: string): Promise<ConfigJson | undefined>;
  statistics(model: string, version: string | undefined): Promise<ModelStatistics[]>;
  /** Does ahead of time what would otherwise be timed with each send. */
  prepare(model: string, request: InferRequest, isDecoupled: boolean): Send;
  /** Loads the model again with this config, or else its own. A server that others may be using has no such method. */
  reload?(model: string, config?: ConfigJson): Promise<void>;
  close(): Promise<void>;
}

export function sendThrough(inference: Inference, model: string, request: InferRequest, isDecoupled: boolean): Send {
  if (!isDecoupled) return (signal) => inference.infer(model, request, { signal });
  return async (signal) => {
    for await (const _ of inference.stream(model, request, { signal }));
  };
}
