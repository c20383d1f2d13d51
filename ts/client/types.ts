import type {
  AnyModels,
  IndexEntry,
  Inference,
  LoadOptions,
  ModelMetadata,
  ModelsTypes,
  TrafficShares,
  UnloadOptions,
  Version,
} from '../protocol/types.js';

/** The options of `createClient`. */
export interface ClientOptions {
  /** Headers to send with every request. A browser cannot send them on a WebSocket. */
  headers?: Readonly<Record<string, string>>;
  /** The API key to send with every request. It works on a browser's WebSocket too. */
  apiKey?: string;
  /** Under Node, the contents of PEM files: an authority to trust, and for mutual TLS a certificate and its key. */
  tls?: { ca?: string | Uint8Array; cert?: string | Uint8Array; key?: string | Uint8Array };
  /** How many times a failed call is retried, if it cannot have run. 2 by default. */
  retries?: number;
  /** Send and receive tensors in binary. True by default; false uses JSON, which is slower but easier to read. */
  binary?: boolean;
}

/** The options of a call that a signal can cancel. */
export interface Abortable {
  signal?: AbortSignal | undefined;
}

/** The server's name, its version and the protocol extensions that it supports. */
export interface ServerMetadata {
  name: string;
  version: string;
  extensions: string[];
}

/** A connection to Nereid, or to another server of the v2 protocol. */
export interface Client<Models extends ModelsTypes = AnyModels> extends Inference<Models> {
  metadata(model: string, version?: Version, options?: Abortable): Promise<ModelMetadata>;
  serverMetadata(options?: Abortable): Promise<ServerMetadata>;
  /** Whether the server is ready, or the model if one is named. False if the server cannot be reached. */
  isReady(options?: Abortable): Promise<boolean>;
  isReady(model: string, version?: Version, options?: Abortable): Promise<boolean>;
  /** The model's config, as the server reports it. `load` takes the same form. */
  config(model: string, version?: Version, options?: Abortable): Promise<Record<string, unknown>>;
  /** Inference statistics for each version of the model, or of all models, in the form of the statistics extension. */
  statistics(model?: string, version?: Version, options?: Abortable): Promise<Record<string, unknown>[]>;
  /** Lists the models in the server's repositories, or with `ready` only those that are serving. */
  index(options?: { ready?: boolean } & Abortable): Promise<IndexEntry[]>;
  load(model: string, options?: LoadOptions & Abortable): Promise<void>;
  unload(model: string, options?: UnloadOptions & Abortable): Promise<void>;
  /** Splits the requests that name no version among the model's loaded versions, with no reload. */
  setTraffic(model: string, shares: TrafficShares, options?: Abortable): Promise<void>;
  /** Waits for the calls in flight, and closes the connections. */
  close(): Promise<void>;
}
