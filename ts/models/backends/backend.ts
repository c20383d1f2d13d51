import type { Parameters } from '../../config/parameters.js';
import type { ModelConfig } from '../../config/schema.js';
import type { Report } from '../../diagnostic.js';
import type { ModelSource, Port } from '../../native/addon.js';
import type { Runtime } from '../../runtimes/runtime.js';

/** Starts opening a model, and gives the ticket. */
export type Open = (port: Port, source: ModelSource) => number;

export interface BackendContext {
  config: ModelConfig;
  parameters: Parameters;
  /** The files of `model_operations`. */
  opLibraries: string[];
  report: Report;
}

export interface Backend {
  /** Without one, a model has no file either. */
  runtime?: Runtime;
  /** Whether model files declare their tensors, so that configs need not. */
  declaresTensors: boolean;
  /** Turns the config into the backend's options, reporting what is wrong with them. */
  configure(context: BackendContext): Open;
  /** The fix for one of the runtime's errors, where its own words give none. */
  explain?(message: string): string | undefined;
}
