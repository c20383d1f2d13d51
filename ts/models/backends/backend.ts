import type { Parameters } from '../../config/parameters.js';
import type { ModelConfig } from '../../config/schema.js';
import type { Report } from '../../diagnostic.js';
import type { ModelSource, Signature, StagedModel } from '../../native/addon.js';
import type { Runtime } from '../../runtimes/runtime.js';
import type { LoadContext } from '../context.js';
import type { FileRequest, ModelFile } from '../model-file.js';
import type { ModelSettings } from '../settings.js';

export interface BackendContext extends LoadContext {
  config: ModelConfig;
  parameters: Parameters;
  modelSettings: ModelSettings;
  /** The files of `model_operations`. */
  opLibraries: string[];
  report: Report;
  /** ONNX Runtime's settings are only being checked, since TensorRT is to run the model. */
  isAccelerated?: boolean;
}

export interface OpenRequest {
  /** With its instance groups complete. */
  config: ModelConfig;
  source: ModelSource;
  /** One for each instance. */
  files: ModelFile[];
}

export interface Opened {
  model: StagedModel;
  /** If the model was built from another file: that file's tensors, and the config as completed from them. */
  builtFrom?: { signature: Signature; config: ModelConfig };
}

/** It may report why it failed, and give undefined, or throw the runtime's words. */
export type Open = (request: OpenRequest) => Promise<Opened | undefined>;

export interface Backend {
  /** Without one, a model has no file either. */
  runtime?: Runtime;
  fileKinds?(config: ModelConfig): FileRequest['kinds'];
  /** Whether model files declare their tensors, so that configs need not. */
  declaresTensors: boolean;
  needsGpu?: boolean;
  hasGraphs?: boolean;
  /** Turns the config into the backend's options, reporting what is wrong with them. */
  configure(context: BackendContext): Open;
  /** The fix for one of the runtime's errors, where its own words give none. */
  explain?(message: string): string | undefined;
}
