/** The library's public types, apart from the options of `createServer` and `listen`. */

import type { IncomingMessage, ServerResponse } from 'node:http';
import type { Duplex } from 'node:stream';
import type { ListenOptions } from '../options/listen.js';
import type { ModelDefinition, TensorSpecs } from '../protocol/model-definition.js';
import type { ModelStatus, ServerEvents } from '../protocol/model-status.js';
import type {
  AnyModels,
  IndexEntry,
  Inference,
  LoadOptions,
  ModelsTypes,
  TrafficShares,
  UnloadOptions,
} from '../protocol/types.js';
import type { Listening } from './listen.js';

export interface CloseOptions {
  /** How long to go on serving first, with readiness false, so that a load balancer can turn away. 0 by default. */
  delayMs?: number;
  /** How long work in flight may take before it is failed. 30,000 by default. */
  timeoutMs?: number;
}

export interface FetchOptions {
  /** The start of the request's path under which the API is mounted, such as `/api/models`. */
  prefix?: string;
}

/** One thread's access to the loaded models. */
export interface AttachedServer<Models extends ModelsTypes = AnyModels> extends Inference<Models> {
  /**
   * The HTTP API without its control routes, to mount in a server of your own. Given `next`, it passes on the paths that
   * are not its own.
   */
  readonly handler: (request: IncomingMessage, response: ServerResponse, next?: () => void) => void;
  /**
   * Like `handler`, but with the console and the routes for loads, unloads, traffic shares, shared memory, and trace and
   * log settings. Mount it behind your own login.
   */
  readonly controlHandler: (request: IncomingMessage, response: ServerResponse, next?: () => void) => void;
  /** `handler` for a web `Request`, as Hono and Next.js have them. The response's body is a stream. */
  readonly fetch: (request: Request, options?: FetchOptions) => Promise<Response>;
  /** `controlHandler` for a web `Request`. */
  readonly controlFetch: (request: Request, options?: FetchOptions) => Promise<Response>;
  /** The WebSocket API, for the `upgrade` event of a server of your own. `next` is as for `handler`. */
  readonly upgrade: (request: IncomingMessage, socket: Duplex, head: Buffer, next?: () => void) => void;
  /** The metrics in Prometheus's text format, as the metrics port serves them. */
  metrics(): Promise<string>;
  listen(options?: ListenOptions): Promise<Listening>;
  /** Stops listening, and waits for work in flight. Afterwards nothing keeps the process alive. */
  close(options?: CloseOptions): Promise<void>;
}

type EventSubscribeFn<Self> = <Name extends keyof ServerEvents>(
  event: Name,
  listener: (...values: ServerEvents[Name]) => void,
) => Self;

export interface Server<Models extends ModelsTypes = AnyModels> extends AttachedServer<Models> {
  /** The current status of every model that has been loaded, or has failed to load. */
  readonly models: readonly ModelStatus[];
  /** Pass this to `attachServer` in a worker thread. */
  readonly engineId: number;
  /** Loads a model, or reloads it if it has changed. If that fails with a `LoadError`, the old one goes on serving. */
  load(model: string, options?: LoadOptions): Promise<ModelStatus>;
  /** Refuses new requests at once, and resolves when the rest are answered and the memory is free. */
  unload(model: string, options?: UnloadOptions): Promise<void>;
  /** Splits the requests that name no version among the model's loaded versions, with no reload. */
  setTraffic(model: string, shares: TrafficShares): Promise<void>;
  /** Serves functions as a model, on this thread. Registering the name again replaces it without losing a request. */
  register<const Inputs extends TensorSpecs, const Outputs extends TensorSpecs, State = undefined>(
    model: string,
    definition: ModelDefinition<Inputs, Outputs, State>,
  ): Promise<ModelStatus>;
  /** Every model in the repositories, loaded or not. */
  index(options?: { ready?: boolean }): Promise<IndexEntry[]>;
  on: EventSubscribeFn<this>;
  once: EventSubscribeFn<this>;
  off: EventSubscribeFn<this>;
}
