import type {
  AnyModels,
  IndexEntry,
  Inference,
  LoadOptions,
  ModelMetadata,
  ModelsTypes,
  UnloadOptions,
  Version,
} from '../protocol/types.js';

export interface ClientOptions {
  /** Sent with every request. A browser sends none on a WebSocket. */
  headers?: Readonly<Record<string, string>>;
  /** Sent with every request, and on a WebSocket from a browser too. */
  apiKey?: string;
  /** Under Node, the contents of PEM files: an authority to trust, and for mutual TLS a certificate and its key. */
  tls?: { ca?: string | Uint8Array; cert?: string | Uint8Array; key?: string | Uint8Array };
  /** How often a call is tried again, if it cannot have run. 2 by default. */
  retries?: number;
  /** False sends and asks for tensors as JSON, which is slower and easier to read. */
  binary?: boolean;
}

export interface Abortable {
  signal?: AbortSignal | undefined;
}

export interface ServerMetadata {
  name: string;
  version: string;
  extensions: string[];
}

export interface Client<Models extends ModelsTypes = AnyModels> extends Inference<Models> {
  metadata(model: string, version?: Version, options?: Abortable): Promise<ModelMetadata>;
  serverMetadata(options?: Abortable): Promise<ServerMetadata>;
  /** Whether the server is ready, or else the model. One that cannot be reached is not. */
  isReady(options?: Abortable): Promise<boolean>;
  isReady(model: string, version?: Version, options?: Abortable): Promise<boolean>;
  /** As the server reports it. `load` takes the same form. */
  config(model: string, version?: Version, options?: Abortable): Promise<Record<string, unknown>>;
  /** One entry for each version, of the model or else of all, as the statistics extension has them. */
  statistics(model?: string, version?: Version, options?: Abortable): Promise<Record<string, unknown>[]>;
  index(options?: { ready?: boolean } & Abortable): Promise<IndexEntry[]>;
  load(model: string, options?: LoadOptions & Abortable): Promise<void>;
  unload(model: string, options?: UnloadOptions & Abortable): Promise<void>;
  /** Waits for the calls in flight, and closes the connections. */
  close(): Promise<void>;
}
