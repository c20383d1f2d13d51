/** Stages a model: opens and warms up all of its versions, or none, while any earlier load of it keeps serving. */

import { join } from 'node:path';
import type { Backend, MemberModelInfo, MemberVersionsLookup, OpenedModel } from '../../backends/backend.js';
import { completeConfig, validateComplete } from '../../backends/complete-config.js';
import type { ServerContext } from '../../backends/context.js';
import { planGraphWarmups } from '../../backends/cuda-graphs.js';
import { isOutOfMemory, OUT_OF_MEMORY_FIX } from '../../backends/discovery/runtime.js';
import { findModelFile, type InspectedModelFile } from '../../backends/model-file.js';
import { openOrReport } from '../../backends/open.js';
import { findBackend } from '../../backends/registry.js';
import { accelerated } from '../../backends/tensorrt/backend.js';
import { canAccelerate } from '../../backends/tensorrt/options.js';
import { type Diagnostic, DiagnosticCollector } from '../../base/diagnostic.js';
import type { NereidError } from '../../base/errors.js';
import { withDefaults } from '../../config/defaults.js';
import { visibleSignature } from '../../config/hidden-tensors.js';
import { listInstances } from '../../config/instances.js';
import { modelFileName } from '../../config/platforms.js';
import { at, create, type ModelConfig } from '../../config/schema.js';
import { TRAFFIC } from '../../config/traffic.js';
import type { StagedModel } from '../../native/addon.js';
import { suspectOnSharedThreads } from '../../native/process.js';
import type { ModelDefinition } from '../../protocol/model-definition.js';
import type { ModelStatus } from '../../protocol/model-status.js';
import { reportThrown } from '../../repository/access.js';
import { byteSize } from '../../repository/contents.js';
import { readLabels } from '../../repository/files.js';
import type { ModelFolder } from '../../repository/folder.js';
import { readModel } from '../../repository/folder.js';
import type { ScratchFolder } from '../../repository/scratch.js';
import { readChatSettings } from '../plan/chat.js';
import { describeMember } from '../plan/member.js';
import { metricLabels } from '../plan/metrics.js';
import { makePlan } from '../plan/plan.js';
import { readInitialStates } from '../plan/sequence.js';
import { planWarmups } from '../plan/warmup.js';
import { adviseOnBatching } from './advice.js';
import { checkConfig, type ValidatedModelSetup } from './check.js';
import { isolateIfCrashable } from './crash-isolation.js';
import { instancesToOpen, placeInstances } from './placement.js';
import { checkVersionsForShares, readWrittenTraffic, type WrittenTraffic } from './traffic.js';

export interface StageModelRequest {
  folder: ModelFolder;
  /** A config in JSON that came with the load request, and replaces config.pbtxt. */
  config: string | undefined;
  /** The code of a model that was registered through the library, and has no folder. */
  definition: ModelDefinition | undefined;
  members: MemberVersionsLookup;
  /** Called with the model's estimated size before any of it is opened. It throws to refuse the load. */
  makeRoom(bytes: number): Promise<void>;
}

/** The result of staging: a model that is ready for traffic and has none yet, or the diagnostics of its failure. */
export interface ModelStagingResult {
  /** The state is `READY`, or `UNAVAILABLE` if the load failed, in which case `models` is empty. */
  status: ModelStatus;
  /** The engine's handle for each version. Each must be either published or discarded. */
  models: StagedModel[];
  traits: {
    bytes: number;
    labels: Record<string, string>;
    caches: boolean;
    versions: Map<string, MemberModelInfo>;
    snapshots: ScratchFolder[];
    traffic: WrittenTraffic;
  };
}

export async function stageModel(request: StageModelRequest, context: ServerContext): Promise<ModelStagingResult> {
  const first = new ModelLoadAttempt(request, context, true);
  const staged = await first.run();
  const failure = staged.status.diagnostics.find(({ severity }) => severity === 'error');
  if (!failure || !first.triedAccelerator) return staged;

  // As in Triton, an accelerator is optional: if TensorRT cannot take the model, ONNX Runtime runs it.
  const plain = await new ModelLoadAttempt(request, context, false).run();
  const { name, diagnostics } = plain.status;
  const message = `model '${name}' runs without its TensorRT accelerator: ${failure.message}`;
  const warning = { ...failure, severity: 'warning', code: 'unaccelerated', message } as const;
  const isAboutBoth = diagnostics.some((diagnostic) => diagnostic.message === failure.message);
  return isAboutBoth ? plain : { ...plain, status: { ...plain.status, diagnostics: [warning, ...diagnostics] } };
}

export async function removeSnapshots(holder: { snapshots: ScratchFolder[] } | undefined): Promise<void> {
  await Promise.all((holder?.snapshots.splice(0) ?? []).map((snapshot) => snapshot.remove()));
}

/** Frees a staged model's versions, and returns it as a failed load with `errors` added. */
export async function discard(
  staged: ModelStagingResult,
  { engine }: ServerContext,
  errors: Diagnostic[] = [],
): Promise<ModelStagingResult> {
  await Promise.all(staged.models.map((model) => engine.models.discard(model)));
  await removeSnapshots(staged.traits);
  const diagnostics = [...errors, ...staged.status.diagnostics];
  return { ...staged, models: [], status: { ...staged.status, state: 'UNAVAILABLE', instances: [], diagnostics } };
}

/**
 * One attempt to stage a model. Each step adds its diagnostics to the report, and returns undefined if the load must
 * stop.
 */
class ModelLoadAttempt {
  triedAccelerator = false;
  readonly #request: StageModelRequest;
  readonly #folder: ModelFolder;
  readonly #context: ServerContext;
  readonly #mayAccelerate: boolean;
  readonly #report: DiagnosticCollector;
  readonly #staged: StagedModel[] = [];
  readonly #status: ModelStatus;
  /** The model files found so far, by path, so that each is inspected once however many instances use it. */
  readonly #files = new Map<string, Promise<InspectedModelFile | undefined>>();
  readonly #traits: ModelStagingResult['traits'] = {
    bytes: 0,
    labels: {},
    caches: false,
    versions: new Map(),
    snapshots: [],
    traffic: { shares: undefined, otherConfig: '' },
  };

  constructor(request: StageModelRequest, context: ServerContext, mayAccelerate: boolean) {
    const { folder } = request;
    this.#request = request;
    this.#folder = folder;
    this.#context = context;
    this.#mayAccelerate = mayAccelerate;
    this.#report = new DiagnosticCollector({ file: folder.path });
    this.#status = {
      name: folder.name,
      versions: [],
      state: 'READY',
      instances: [],
      diagnostics: this.#report.diagnostics,
    };
  }

  async run(): Promise<ModelStagingResult> {
    await this.#stageVersions().catch((error) => reportThrown(error, 'load-failed', this.#report));
    const staged = { status: this.#status, models: this.#staged, traits: this.#traits };
    return this.#report.failed ? discard(staged, this.#context) : staged;
  }

  async #stageVersions(): Promise<void> {
    const { config, definition } = this.#request;
    const model = definition
      ? { config: create('ModelConfig', { name: this.#folder.name, backend: 'javascript' }), versions: [1n] }
      : await readModel(this.#folder, { ...this.#context.settings, config }, this.#report);
    if (!model) return;
    this.#status.versions = model.versions.map(String);
    this.#traits.traffic = readWrittenTraffic(model.config, this.#report);
    const checked = this.#check(model.config);
    const files = checked ? await this.#findFiles(checked, model.versions) : [];
    const isolated = checked && isolateIfCrashable(checked, files, this.#report);
    const prepared = isolated && !this.#report.failed && (await this.#chooseDevices(isolated));
    if (!prepared) {
      if (checked) this.#checkUnopened(checked, files);
      return this.#checkNamedFiles(model.config);
    }
    this.#traits.bytes = await this.#estimateSize(prepared, model.versions);
    this.#traits.labels = metricLabels(prepared.config, this.#context.gpus, this.#report);
    await this.#request.makeRoom(this.#traits.bytes);
    for (const version of model.versions) {
      const opened = await this.#open(prepared, version);
      if (opened) await this.#start(prepared, version, opened);
    }
    if (this.#report.failed) await this.#checkNamedFiles(prepared.config);
    else this.#checkTraffic(model.config);
  }

  #checkTraffic(config: ModelConfig): void {
    const { traffic, versions } = this.#traits;
    const fault = traffic.shares && checkVersionsForShares(config.name, versions, traffic.shares);
    if (fault) this.#report.error('invalid-parameter', at(config, 'parameters', TRAFFIC), fault.problem, fault.fix);
  }

  #check(config: ModelConfig): ValidatedModelSetup | undefined {
    const gpus = this.#context.gpus.map(({ ordinal }) => ordinal);
    this.triedAccelerator = this.#mayAccelerate && gpus.length > 0 && canAccelerate(config);
    const backend = this.triedAccelerator ? accelerated : findBackend(config, this.#context.settings, this.#report);
    return checkConfig({ config, backend, folder: this.#folder.path, gpus }, this.#context, this.#report);
  }

  /**
   * Chooses the instances' devices. This loads the model's runtime, so a crash meanwhile is attributed to the model.
   */
  async #chooseDevices(checked: ValidatedModelSetup): Promise<ValidatedModelSetup | undefined> {
    const { config, backend, isIsolated } = checked;
    const suspect = backend.runtime && !isIsolated ? suspectOnSharedThreads(config.name) : undefined;
    return placeInstances(checked, this.#context, this.#report).finally(() => suspect?.clear());
  }

  /**
   * Finds each version's file. It runs before the runtime is loaded, so that a wrong file is reported even without one.
   */
  async #findFiles({ config, backend }: ValidatedModelSetup, versions: bigint[]): Promise<InspectedModelFile[]> {
    const files: (InspectedModelFile | undefined)[] = [];
    if (config.cc_model_filenames.size === 0)
      for (const version of versions) files.push(await this.#findFile(config, backend, version));
    return files.filter((file) => file !== undefined);
  }

  /**
   * Checks the config's tensors for a load that has already failed. An ONNX file's signature can be read with no
   * runtime.
   */
  #checkUnopened({ config, modelSettings }: ValidatedModelSetup, files: InspectedModelFile[]): void {
    const own = this.#report.apart();
    for (const { signature } of files)
      if (signature) completeConfig(config, visibleSignature(config, signature), modelSettings, own);
    // The runtime may work out a shape that the file leaves open.
    this.#report.adopt(own.diagnostics.filter(({ code }) => code !== 'incomplete-config'));
  }

  /**
   * Checks the label and warm-up files for a load that failed before it read them, so that all mistakes show at once.
   */
  async #checkNamedFiles(config: ModelConfig): Promise<void> {
    await readLabels(config, this.#folder.path, this.#report);
    await planWarmups(config, this.#folder.path, this.#report);
  }

  /**
   * Estimates a model's memory as the size of its files, once for each device, since a device's instances share
   * weights.
   */
  async #estimateSize({ config, modelSettings }: ValidatedModelSetup, versions: bigint[]): Promise<number> {
    if (modelSettings.memoryBytes !== undefined) return modelSettings.memoryBytes;
    if (this.#request.definition || config.ensemble_scheduling) return 0;
    const sizes = await Promise.all(versions.map((version) => byteSize(join(this.#folder.path, String(version)))));
    const devices = new Set(listInstances(config.instance_group).map(({ gpu }) => gpu));
    return sizes.reduce((sum, size) => sum + size, 0) * devices.size;
  }

  async #findFile(
    config: ModelConfig,
    backend: Backend,
    version: bigint,
    gpu?: number,
  ): Promise<InspectedModelFile | undefined> {
    const kinds = backend.fileKinds?.(config);
    if (!kinds) return undefined;
    const capability = this.#context.gpus.find(({ ordinal }) => ordinal === gpu)?.computeCapability;
    const name = config.cc_model_filenames.get(capability ?? '') ?? modelFileName(config);
    const folder = join(this.#folder.path, String(version));
    const request = { folder, name, place: at(config, 'default_model_filename'), kinds };
    const path = join(folder, name);
    const file = this.#files.get(path) ?? findModelFile(this.#context.engine, request, this.#report);
    this.#files.set(path, file);
    return file;
  }

  async #open(setup: ValidatedModelSetup, version: bigint): Promise<OpenedModel | undefined> {
    const { config, backend, open, modelSettings } = setup;
    const placements = instancesToOpen(setup);
    const found = await Promise.all(placements.map(({ gpu }) => this.#findFile(config, backend, version, gpu)));
    if (this.#report.failed) return undefined;
    const source = {
      label: `${config.name}:${version}`,
      instances: placements.map((placement, index) => ({ ...placement, file: found[index]?.path ?? '' })),
      busyWait: config.optimization?.cuda?.busy_wait_events ?? false,
      graphBytes: modelSettings.graphBytes,
    };
    this.#context.settings.logger.info(`loading: ${source.label}`);
    const { members, definition } = this.#request;
    const files = found.filter((file) => file !== undefined);
    const folder = this.#folder.path;
    const isPrivate = Boolean(this.#folder.remote);
    const request = { config, source, files, folder, isPrivate, version: String(version), members, definition };
    const opened = await openOrReport(backend, open, request, this.#report);
    if (opened) this.#staged.push(opened.model);
    if (opened?.snapshot) this.#traits.snapshots.push(opened.snapshot);
    return opened;
  }

  async #readChatSettings(config: ModelConfig, version: bigint) {
    const folder = join(this.#folder.path, String(version));
    const file = await this.#files.get(join(folder, modelFileName(config)));
    const folders = this.#request.definition ? [] : [folder, this.#folder.path];
    return readChatSettings(config, { folders, gguf: file?.inspection.gguf }, this.#report);
  }

  async #start(prepared: ValidatedModelSetup, version: bigint, opened: OpenedModel): Promise<void> {
    const { engine, settings } = this.#context;
    const report = this.#report;
    const { model, builtFrom, ensemble } = opened;
    const { signature, mixesRows, rowDoubt } = opened.declared ?? {
      signature: model.signature(),
      mixesRows: model.mixesRows(),
      rowDoubt: model.rowDoubt(),
    };
    const written = opened.config ?? builtFrom?.config ?? prepared.config;
    if (opened.config && prepared.backend.declaresTensors) validateComplete(written, report);
    const completed = completeConfig(written, visibleSignature(written, signature), prepared.modelSettings, report);
    if (!completed || report.failed) return;
    const config = withDefaults(completed.config);
    this.#status.instances = listInstances(config.instance_group).map(({ gpu, placesItself }) =>
      gpu !== undefined ? { kind: 'gpu', gpu } : { kind: placesItself ? 'model' : 'cpu' },
    );
    const onGpu = this.#status.instances.some(({ kind }) => kind === 'gpu');
    const hasGraphs = onGpu && Boolean(prepared.backend.hasGraphs) && prepared.modelSettings.graphBytes > 0;
    const labels = (await readLabels(config, this.#folder.path, report)).map((own, at) => own ?? ensemble?.labels[at]);
    const initialStates = await readInitialStates(config, this.#folder.path, report);
    const chat = await this.#readChatSettings(config, version);
    const warmups = [
      ...(await planWarmups(config, this.#folder.path, report)),
      ...(hasGraphs ? planGraphWarmups(config, report) : []),
    ];
    if (report.failed) return;

    const declared = [...(builtFrom?.signature.outputs ?? []), ...(signature?.outputs ?? [])];
    const served = declared.filter((it) => config.output.some(({ name }) => name === it.name));
    const mixingOutput = served.find((it) => it.mixesRows);
    const dependent = served.find((it) => it.dependsOnBatch);
    const source = {
      config,
      backend: prepared.backend,
      version,
      ensemble,
      initialStates,
      signature,
      mixesRows: mixingOutput ? `output '${mixingOutput.name}' ${mixingOutput.mixesRows}` : mixesRows,
      dependsOnBatch:
        dependent && `output '${dependent.name}' of a request depends on the others: ${dependent.dependsOnBatch}`,
      rowDoubt: served.find((it) => it.rowDoubt)?.rowDoubt ?? rowDoubt,
      fixedBatch: completed.fixedBatch,
      labels,
      chat,
      hasGraphs,
      isIsolated: prepared.isIsolated,
      settings: prepared.modelSettings,
      server: settings,
    };
    const plan = makePlan(source, report);
    if (report.failed) return;
    adviseOnBatching(prepared.config, source, report);
    this.#traits.caches = plan.caches;
    this.#traits.versions.set(String(version), describeMember(source, plan));
    await engine.models.start(model, plan, warmups).catch(({ message, reason }: NereidError) => {
      const location = at(config, reason === 'warmup-failed' ? 'model_warmup' : 'input');
      report.error('load-failed', location, message, isOutOfMemory(message) ? OUT_OF_MEMORY_FIX : undefined);
    });
  }
}
