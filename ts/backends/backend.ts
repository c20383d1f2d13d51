import type { Report } from '../base/diagnostic.js';
import type { Parameters } from '../config/parameters.js';
import type { ModelConfig } from '../config/schema.js';
import type { EnsemblePlan, ModelSource, Signature, StagedModel } from '../native/addon.js';
import type { ModelDefinition } from '../protocol/model-definition.js';
import type { Scratch } from '../repository/scratch.js';
import type { LoadContext } from './context.js';
import type { Runtime } from './discovery/runtime.js';
import type { FileRequest, ModelFile } from './model-file.js';
import type { ModelSettings } from './model-settings.js';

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

/** One version of a loaded model, as an ensemble needs to know it. */
export interface Member {
  config: ModelConfig;
  /** For each output. */
  labels: (string[] | undefined)[];
  isStateful: boolean;
}

/** Gives a model's versions in rising order, or why it is not available, with any fix after a semicolon. */
export type Members = (name: string) => Map<string, Member> | string;

export interface OpenRequest {
  /** The model's own, above its versions. */
  folder: string;
  version: string;
  members: Members;
  /** Set for a model that was registered, and has no folder. */
  definition: ModelDefinition | undefined;
  /** With its instance groups complete. */
  config: ModelConfig;
  source: ModelSource;
  /** One for each instance. */
  files: ModelFile[];
  /** Set if `folder` is this load's own copy of a bucket's objects, which nothing else changes. */
  isPrivate?: boolean;
  /** Set in a worker process, which holds one instance whatever the config says. */
  isIsolated?: boolean;
  /** Where the record of a Python or JavaScript model's files appears, once it has been opened. */
  recordFolder?: string | undefined;
}

export interface Opened {
  model: StagedModel;
  /** As the model's own code completed it. It is checked afterwards. */
  config?: ModelConfig;
  ensemble?: { plan: EnsemblePlan } & Omit<Member, 'config'>;
  /** If the model was built from another file: that file's tensors, and the config as completed from them. */
  builtFrom?: { signature: Signature; config: ModelConfig };
  /** In place of what `model` says, for one that is open in other processes. */
  declared?: { signature: Signature | null; mixesRows: string | null; rowDoubt: string | null };
  /** The tensors that the model's code declares, as JSON values. A restarted worker must find the same. */
  described?: unknown;
  /** The copy of its files from which its workers start, to be removed with the model. */
  snapshot?: Scratch;
}

/** It may report why it failed, and give undefined, or throw the runtime's words. */
export type Open = (request: OpenRequest) => Promise<Opened | undefined>;

export interface Backend {
  /** Without one, a model has no file either. */
  runtime?: Runtime;
  fileKinds?(config: ModelConfig): FileRequest['kinds'];
  /** Whether model files declare their tensors, so that configs need not. */
  declaresTensors: boolean;
  /** Whether requests share a batch only under `dynamic_batching`, or never. By default they do whenever they can. */
  merges?: 'if-asked' | 'never';
  /** Set if its first batches need not be compared with lone runs, or must not run twice. */
  keepsRowsApart?: boolean;
  /** Set if an output keeps the type and shape that the model gave it, whatever the config says. */
  trustsOutputs?: boolean;
  /** Set if it needs no isolating. */
  hasOwnProcesses?: boolean;
  /** Set if its instances are watched for hangs by the backend itself, and not by the engine. */
  detectsHangs?: boolean;
  needsGpu?: boolean;
  /** For one without a runtime: whether instances of no stated kind take a GPU. */
  prefersGpu?: boolean;
  hasGraphs?: boolean;
  /** The parameter that gives its number of threads. */
  threadsParameter?: string;
  /** Turns the config into the backend's options, reporting what is wrong with them. */
  configure(context: BackendContext): Open;
  /** The fix for one of the runtime's errors, where its own words give none. */
  explain?(message: string): string | undefined;
}
