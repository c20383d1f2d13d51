/** Where requests go: the models in this process, or a server. */

import type { InputRouting } from '../../protocol/sample-values.js';
import type { Inference, InferRequest, InferResponse, ModelMetadata } from '../../protocol/types.js';

/** What a benchmark reads of a config, as a server reports it. */
export interface PartialModelConfigJson extends InputRouting {
  max_batch_size?: number;
  output?: { name: string; label_filename?: string }[];
  input?: { name: string; optional?: boolean; is_shape_tensor?: boolean }[];
  instance_group?: { name?: string; kind?: string; count?: number }[];
  dynamic_batching?: { preferred_batch_size?: number[]; max_queue_delay_microseconds?: number };
  sequence_batching?: { control_input?: { control?: { kind?: string; data_type?: string }[] }[] };
  model_transaction_policy?: { decoupled?: boolean };
  response_cache?: { enable?: boolean };
}

export interface ModelInferenceCounts {
  inference_count?: number;
  execution_count?: number;
}

/** Sends one prepared request, and resolves once the whole response has arrived. */
export type PreparedRequestSender = (signal: AbortSignal) => Promise<unknown>;

/** What a benchmark sends its requests to: an in-process server or a remote one. */
export interface BenchTarget {
  /** The target's name in the report, such as `in-process`. */
  readonly title: string;
  /** Whether the target can return many responses to one request. */
  readonly streams: boolean;
  /** Whether a request may ask for an output as bytes. */
  readonly isBinary: boolean;
  listModels(): Promise<string[]>;
  /** Returns the model's metadata. An in-process target loads the model first. */
  open(model: string, version: string | undefined): Promise<ModelMetadata>;
  /** The model's config. A server need not offer this, or `statistics`. */
  config(model: string, version?: string): Promise<PartialModelConfigJson | undefined>;
  statistics(model: string, version: string | undefined): Promise<ModelInferenceCounts[]>;
  /** Encodes a request once, so that the encoding is not timed with each send. */
  prepare(model: string, request: InferRequest, isDecoupled: boolean): PreparedRequestSender;
  /** Sends one request that is not timed, and decodes its response. */
  infer(model: string, request: InferRequest, signal?: AbortSignal): Promise<InferResponse>;
  /**
   * Reloads the model with this config, or else its own.
   * A remote target lacks this, since others may be using the server.
   */
  reload?(model: string, config?: PartialModelConfigJson): Promise<void>;
  close(): Promise<void>;
}

export function sendThrough(
  inference: Inference,
  model: string,
  request: InferRequest,
  isDecoupled: boolean,
): PreparedRequestSender {
  if (!isDecoupled) return (signal) => inference.infer(model, request, { signal });
  return async (signal) => {
    for await (const _ of inference.stream(model, request, { signal }));
  };
}
