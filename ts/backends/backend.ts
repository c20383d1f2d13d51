import type { DiagnosticCollector } from '../base/diagnostic.js';
import type { ParameterReader } from '../config/parameters.js';
import type { ModelConfig, ModelEnsemblingStep } from '../config/schema.js';
import type { EnsemblePlan, InstanceFilesAndDevices, Signature, StagedModel } from '../native/addon.js';
import type { ModelDefinition } from '../protocol/model-definition.js';
import type { ScratchFolder } from '../repository/scratch.js';
import type { ServerContext } from './context.js';
import type { RuntimeDescriptor } from './discovery/runtime.js';
import type { InstallRecipe } from './install-recipe.js';
import type { InspectedModelFile, ModelFileQuery } from './model-file.js';
import type { ModelParameterSettings } from './model-settings.js';

/** What a backend's `configure` gets: one model's config, and what all loads share. */
export interface BackendConfigureContext extends ServerContext {
  config: ModelConfig;
  parameters: ParameterReader;
  modelSettings: ModelParameterSettings;
  /** The libraries of custom operators that the config's `model_operations` names. */
  opLibraries: string[];
  report: DiagnosticCollector;
  /** Set if ONNX Runtime's settings are only being checked, because TensorRT will run the model. */
  isAccelerated?: boolean;
}

/** The names of a text model's tensors that have a value for each token, on the axis after the batch. */
export interface PerTokenTensorNames {
  /** The input that is 0 for padding. */
  mask: string;
  inputs: string[];
  outputs: string[];
}

/** One version of a loaded model, as an ensemble needs to know it. */
export interface MemberModelInfo {
  config: ModelConfig;
  /** The class labels of each output, where it has any. */
  labels: (string[] | undefined)[];
  isStateful: boolean;
  /** Whether it takes a request of more rows than its `max_batch_size`. */
  splits: boolean;
  /** Set for a text model. */
  tokens?: PerTokenTensorNames | undefined;
  /** The backend's `paddingInput`. */
  paddingInput?: string | undefined;
  /** Whether the model is a built-in step, or an ensemble that has one. */
  hasBuiltInStep: boolean;
  /** Whether each row's outputs are taken to depend on that row alone. */
  treatsRowsApart: boolean;
}

/** A step of an ensemble as its config has it, with the model that it calls. */
export interface ResolvedMemberStep {
  written: ModelEnsemblingStep;
  member: MemberModelInfo;
}

/** What an ensemble's load has worked out from its members. */
export interface EnsemblePlanAndTraits
  extends Pick<MemberModelInfo, 'labels' | 'isStateful' | 'hasBuiltInStep' | 'treatsRowsApart'> {
  plan: EnsemblePlan;
  /** The ensemble's outputs that have a value for each token. */
  perTokenOutputs: string[];
}

/** Looks up a model's loaded versions, in rising order, or else says why the model is not available. */
export type MemberVersionsLookup = (
  name: string,
) => Map<string, MemberModelInfo> | { problem: string; fix?: string | undefined };

/** One version of a model to open. */
export interface OpenModelRequest {
  /** The model's folder, which holds its version folders. */
  folder: string;
  version: string;
  members: MemberVersionsLookup;
  /** The definition of a model that was registered from code, and so has no folder. */
  definition: ModelDefinition | undefined;
  /** The model's config, with its instance groups filled in. */
  config: ModelConfig;
  source: InstanceFilesAndDevices;
  /** The model file of each instance. */
  files: InspectedModelFile[];
  /** Set if `folder` is this load's own copy of a bucket's objects, which nothing else changes. */
  isPrivate?: boolean;
  /** Set in a worker process, which holds one instance whatever the config says. */
  isIsolated?: boolean;
  /** The folder that will hold the record of a Python or JavaScript model's files, once the model has opened. */
  recordFolder?: string | undefined;
}

/** A model version that has opened, with what its backend learned about it. */
export interface OpenedModel {
  model: StagedModel;
  /** The config as the model's own code completed it. It is validated afterwards. */
  config?: ModelConfig;
  ensemble?: EnsemblePlanAndTraits;
  /** If the model was built from another file: that file's signature, and the config as completed from it. */
  builtFrom?: { signature: Signature; config: ModelConfig };
  /** For a model that is open in worker processes: what they reported, to be used in place of what `model` says. */
  declared?: { signature: Signature | null; mixesRows: string | null; rowDoubt: string | null };
  /** The tensors that the model's code declares, as JSON values. A restarted worker must declare the same. */
  described?: unknown;
  /** The copy of the model's files that its workers start from. It is removed when the model unloads. */
  snapshot?: ScratchFolder;
}

/**
 * Opens one version of a model. On failure it either reports why and returns undefined, or throws the runtime's error.
 */
export type ModelOpener = (request: OpenModelRequest) => Promise<OpenedModel | undefined>;

/** A backend's descriptor. Its name and file names are in `options/backend-table.ts`. */
export interface Backend {
  /** The library that runs the models. It is found and loaded before the first model opens. */
  runtime?: RuntimeDescriptor;
  /** How `nereid install` fetches the runtime. */
  install?: InstallRecipe;
  /** The kinds of model file that it accepts, as told by their contents. Without this, it gets no model file. */
  fileKinds?(config: ModelConfig): ModelFileQuery['kinds'];
  /** Whether model files declare their tensors, so that configs need not. */
  declaresTensors: boolean;
  /** When requests share a batch: only under `dynamic_batching`, or never. By default they do whenever they can. */
  merges?: 'if-asked' | 'never';
  /** Set to skip the check that compares a model's first batches with single requests, which runs them twice. */
  keepsRowsApart?: boolean;
  /** Set if an output keeps the type and shape that the model gave it, whatever the config says. */
  trustsOutputs?: boolean;
  /** Set if its models already run in worker processes, so that `nereid.isolation` does not apply. */
  hasOwnProcesses?: boolean;
  /** Set if the backend watches its own instances for hangs, so that the engine does not. */
  detectsHangs?: boolean;
  /** Set if any thread may call its instances on the CPU, which then share the engine's pool. */
  runsOnAnyThread?: boolean;
  /** Whether a model's instances on the CPU share one copy of it, so that it can have one for each core. */
  sharesWeights?(context: BackendConfigureContext): boolean;
  /** Set for the pre- and post-processing backends, which Triton does not have. */
  isBuiltInStep?: boolean;
  /** For a step that skips padding: its input that tells which tokens are real, named as the tokenizer's output is. */
  paddingInput?: string;
  needsGpu?: boolean;
  /** For a backend without a runtime: whether an instance group with no `kind` is placed on a GPU. */
  prefersGpu?: boolean;
  hasGraphs?: boolean;
  /** The config parameter that sets a model's number of threads. */
  threadsParameter?: string;
  /** Changes, in place and before it is validated, what Triton's backend takes and this one serves in another way. */
  adaptConfig?(config: ModelConfig, report: DiagnosticCollector): void;
  /** Reads the config and reports what is wrong with it. Returns the function that opens each version. */
  configure(context: BackendConfigureContext): ModelOpener;
  /** Suggests a fix for an error: by its `reason` if it is ours, or else by the runtime's message. */
  explain?(message: string, reason: string | undefined): string | undefined;
}
