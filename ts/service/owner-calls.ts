import type { ModelDetails, ModelsAndMachine } from '../protocol/status.js';
import type { IndexEntry } from '../protocol/types.js';

/** The call for the metrics. They take megabytes, so they cross threads as text, unlike the `OwnerThreadCalls`. */
export const METRICS_CALL = 'metrics';

/**
 * What front ends ask of the thread that created the engine, which keeps the models, settings and metrics. Arguments
 * and results cross threads as JSON, so an absent model or version is an empty string.
 */
export interface OwnerThreadCalls {
  /** Loads a model that a request needs, in lazy mode. */
  demand(model: string): Promise<void>;
  /** Loads a model again in worker processes, since an instance hung in this one. */
  replaceHung(model: string): Promise<void>;
  isLoadable(model: string, version: string): Promise<boolean>;
  index(readyOnly: boolean): Promise<IndexEntry[]>;
  /** The names of the models that can be called, without the members of pulled pipelines. */
  listForCallers(): Promise<string[]>;
  load(model: string, parameters: unknown): Promise<void>;
  /** Loads a model at the request of the model `caller`'s own code. */
  loadFor(caller: string, model: string, parameters: unknown): Promise<void>;
  isReady(model: string, version: string): Promise<boolean>;
  unload(model: string, parameters?: unknown): Promise<void>;
  setTraffic(model: string, shares: unknown): void;
  overview(): Promise<ModelsAndMachine>;
  modelDetails(model: string): Promise<Omit<ModelDetails, 'access'>>;
  /** Applies `changes`, and returns the settings as they then are. */
  traceSettings(model: string, changes: unknown): Record<string, string | readonly string[]>;
  /** Applies `changes`, and returns the settings as they then are. */
  logSettings(changes: Record<string, unknown>): Record<string, unknown>;
}
