/** Carries out one load: asks the policy whether it is needed, fetches the files, stages the model and publishes it. */

import type { MemberVersionsLookup } from '../../backends/backend.js';
import type { ServerContext } from '../../backends/context.js';
import { isOutOfMemory } from '../../backends/discovery/runtime.js';
import { DiagnosticCollector } from '../../base/diagnostic.js';
import type { LoadError } from '../../base/errors.js';
import { configToJson } from '../../config/json.js';
import type { ModelDefinition } from '../../protocol/model-definition.js';
import type { ModelStatus } from '../../protocol/model-status.js';
import { fingerprint as fingerprintOf } from '../../repository/contents.js';
import { differOnlyInConfigs } from '../../repository/fingerprints.js';
import type { ModelFolder } from '../../repository/folder.js';
import { StorageError } from '../../repository/storage/error.js';
import type { LocalModelCopy } from '../../repository/storage/folder.js';
import { discard, type ModelStagingResult, stageModel } from '../load/load.js';
import type { Evictor } from './evictor.js';
import type { LoadQueue } from './load-queue.js';
import { loadMembers, type MemberNamesAndLookup, noMembers } from './members.js';
import { ensemblesToReload } from './policy/ensembles.js';
import { decideLoad, isSatisfied, type LoadCondition } from './policy/loading.js';
import type { ModelRecord, ModelRegistry } from './registry.js';
import type { RepositoryScanner } from './scanner.js';
import { TrafficControl } from './traffic.js';

/** Stands for a folder's fingerprint when that is not known. It equals no real fingerprint. */
export const UNKNOWN_FINGERPRINT = 'unknown';

/** Where a load takes the model from, if not just its folder, and on what condition it goes ahead. */
export interface ModelLoadOptions {
  /** A config in JSON, which replaces config.pbtxt. */
  config?: string | undefined;
  /** The code of a model that has no folder. */
  definition?: ModelDefinition;
  /** The folder of files that came with the load request. The load releases it when it is no longer needed. */
  upload?: LocalModelCopy;
  /** The fingerprint that a poll saw. The load fails unless the folder still has it at the end. */
  polledFingerprint?: string | undefined;
  /** The condition under which the load goes ahead. The default is `if-changed`. */
  when?: LoadCondition;
  /** Whether the model is being loaded only because an ensemble needs it. */
  isImplicit?: boolean;
}

/** What a load gathers before it takes a slot, so that waiting for these holds up no other load. */
interface FetchedFilesAndMembers {
  /** The folder's fingerprint. Unset if a config, files or code came with the load request. */
  fingerprint: string | undefined;
  /** The folder's fingerprint, if only a config came with the load request. */
  overriddenFingerprint: string | undefined;
  members: MemberNamesAndLookup;
  /** The model's files, if they were downloaded or uploaded. */
  copy: LocalModelCopy | undefined;
}

export class ModelLoader {
  readonly traffic: TrafficControl;
  readonly #context: ServerContext;
  readonly #registry: ModelRegistry;
  readonly #queue: LoadQueue;
  readonly #scanner: RepositoryScanner;
  /** Keeps the models within the memory budget. Set only in lazy mode. */
  readonly #evictor: Evictor | undefined;

  constructor(
    context: ServerContext,
    registry: ModelRegistry,
    queue: LoadQueue,
    scanner: RepositoryScanner,
    evictor: Evictor | undefined,
  ) {
    this.traffic = new TrafficControl(context);
    this.#context = context;
    this.#registry = registry;
    this.#queue = queue;
    this.#scanner = scanner;
    this.#evictor = evictor;
  }

  /** Loads a model once its earlier loads and unloads have ended. */
  enqueue(folder: ModelFolder, options: ModelLoadOptions): Promise<ModelStatus> {
    return this.#queue.run(folder.name, () => this.load(folder, options));
  }

  /** Loads a model now. The caller must be running as that model's task in the `LoadQueue`. */
  async load(folder: ModelFolder, options: ModelLoadOptions): Promise<ModelStatus> {
    const { config, definition, polledFingerprint, when = 'if-changed', isImplicit = false } = options;
    const record = this.#registry.get(folder.name);
    if (record && !isImplicit && when !== 'always') record.isImplicit = false;
    if (record && isSatisfied(record, when)) return record.status;
    const isFromRepository = config === undefined && !definition;
    let fingerprint = isFromRepository ? UNKNOWN_FINGERPRINT : undefined;
    let copy = options.upload;
    const decide = () => decideLoad(record, when, fingerprint, performance.now());
    try {
      if (isFromRepository) fingerprint = polledFingerprint ?? (await fingerprintOf(folder));
      const overriddenFingerprint = config !== undefined && !copy ? await fingerprintOf(folder) : undefined;
      if (decide() === 'repeat-error') throw record?.error;
      const members = definition ? noMembers(this.#registry) : await this.#loadMembers(folder, options);
      // The policy is asked again, since loading the members may have evicted this model.
      if (record && decide() === 'keep') return this.#registry.keep(record, fingerprint);
      if (record && when === 'if-changed' && (await this.#applyTrafficEdit(record, folder, fingerprint)))
        return this.#registry.keep(record, fingerprint);
      if (folder.remote && folder.namesakes.length === 0) {
        this.#registry.beginLoad(folder.name, fingerprint);
        copy = await folder.remote.copy();
        if (isFromRepository && !polledFingerprint) fingerprint = copy.fingerprint;
      }
      const local = { ...folder, path: copy?.path ?? folder.path };
      return await this.#replace(local, options, { fingerprint, overriddenFingerprint, members, copy });
    } catch (error) {
      if (copy !== this.#registry.get(folder.name)?.serving?.copy) await copy?.release();
      throw error instanceof StorageError ? await this.#recordStorageError(folder, error, fingerprint) : error;
    }
  }

  /** Changes the traffic shares with no reload, if nothing else in the folder has changed. Returns whether it did. */
  async #applyTrafficEdit(record: ModelRecord, folder: ModelFolder, fingerprint: string | undefined): Promise<boolean> {
    const { serving } = record;
    if (!serving || !differOnlyInConfigs(serving.fingerprint, fingerprint)) return false;
    if (!(await this.traffic.applyEdit(record, folder))) return false;
    serving.fingerprint = fingerprint;
    // A downloaded copy has the old config.
    if (folder.remote) serving.reload = () => this.load(folder, { when: 'always' });
    return true;
  }

  #loadMembers(folder: ModelFolder, options: ModelLoadOptions): Promise<MemberNamesAndLookup> {
    const { config, polledFingerprint, when = 'if-changed' } = options;
    const ensemble = { when, isPolled: Boolean(polledFingerprint) };
    return loadMembers(folder, config, ensemble, {
      settings: this.#context.settings,
      registry: this.#registry,
      scanner: this.#scanner,
      load: (member, condition) => this.enqueue(member, { when: condition, isImplicit: true }),
    });
  }

  /** Records a failure to list or download a model as a failed load, and returns the error to throw. */
  #recordStorageError(folder: ModelFolder, error: StorageError, fingerprint: string | undefined): Promise<LoadError> {
    const { name, path, remote } = folder;
    const report = new DiagnosticCollector({ file: remote?.url ?? path });
    error.addTo(report);
    const { diagnostics } = report;
    const status: ModelStatus = { name, versions: [], state: 'UNAVAILABLE', instances: [], diagnostics };
    return this.#registry.fail(this.#registry.beginLoad(name, fingerprint), status, fingerprint);
  }

  /** Stages the model in a load slot, while any earlier load of it keeps serving, and then switches the traffic. */
  async #replace(folder: ModelFolder, options: ModelLoadOptions, inputs: FetchedFilesAndMembers): Promise<ModelStatus> {
    const { fingerprint, overriddenFingerprint, members, copy } = inputs;
    const interfaceBefore = describeInterface(this.#registry.get(folder.name));
    const { status, retired } = await this.#queue.inSlot(async () => {
      const began = performance.now();
      const record = this.#registry.beginLoad(folder.name, fingerprint);
      record.isImplicit ??= options.isImplicit ?? false;
      if (!record.serving) this.#registry.setMembers(record, members.names);
      let staged = await this.#stage(folder, options, members.lookUp);
      if (options.polledFingerprint) staged = await this.#discardIfChanged(staged, folder, options, copy);
      copy?.relabel(staged.status.diagnostics);
      if (staged.status.state !== 'READY') throw await this.#registry.fail(record, staged.status, fingerprint);

      const timing = { since: Date.now(), loadSeconds: (performance.now() - began) / 1000 };
      this.#registry.setMembers(record, members.names);
      const isReload = Boolean(record.serving);
      const reload = () => this.#replace(folder, { config: options.config }, inputs);
      const serving = { ...staged.traits, ...timing, fingerprint, overriddenFingerprint, copy, reload };
      const retired = this.#registry.publish(record, staged, serving, this.traffic.choose(staged));
      // A first load keeps its slot until it is published, or the next load could evict it before the requests that
      // wait for it are queued. A reload frees its slot now, since the old versions may stream for any length of time.
      if (!isReload) await retired;
      return { status: staged.status, retired };
    });
    await retired;
    if (interfaceBefore !== describeInterface(this.#registry.get(folder.name))) this.#reloadEnsembles(folder.name);
    return status;
  }

  /** Stages a model. In lazy mode it tries again after running out of memory, for as long as more can be freed. */
  async #stage(
    folder: ModelFolder,
    { config, definition }: ModelLoadOptions,
    members: MemberVersionsLookup,
  ): Promise<ModelStagingResult> {
    const makeRoom = async (bytes: number) => this.#evictor?.makeRoom(folder.name, bytes);
    for (;;) {
      const staged = await stageModel({ folder, config, definition, members, makeRoom }, this.#context);
      const ranOut = staged.status.diagnostics.some((d) => d.severity === 'error' && isOutOfMemory(d.message));
      if (!ranOut || !(await this.#evictor?.freeMemory(folder.name))) return staged;
    }
  }

  /** Fails a polled load whose files changed while it was staged, since it may have read a mix of old and new. */
  async #discardIfChanged(
    staged: ModelStagingResult,
    folder: ModelFolder,
    { polledFingerprint }: ModelLoadOptions,
    copy: LocalModelCopy | undefined,
  ): Promise<ModelStagingResult> {
    if (polledFingerprint === (copy?.fingerprint ?? (await fingerprintOf(folder)))) return staged;
    const report = new DiagnosticCollector();
    const problem = `the files of model '${folder.name}' changed while it loaded`;
    report.error('unsettled', { file: folder.path }, problem, 'it will load again once they have settled');
    return discard(staged, this.#context, report.errors);
  }

  /** Checks ensembles against a member that has changed, by reloading them. If that fails, they keep serving. */
  #reloadEnsembles(member: string): void {
    const isPollMode = this.#context.settings.modelControlMode === 'poll';
    for (const name of ensemblesToReload(member, this.#registry.callersOf(member), isPollMode)) {
      if (this.#queue.isBusy(name)) continue;
      const reload = async () => this.load(await this.#scanner.find(name), { when: 'always' });
      // A failed load has already logged its error.
      this.#queue.run(name, reload).catch(() => {});
    }
  }
}

/**
 * All that an ensemble depends on in a model, which is its versions with their configs and labels, as a string to
 * compare.
 */
function describeInterface(record: ModelRecord | undefined): string {
  const versions = [...(record?.versions ?? [])];
  return JSON.stringify(versions.map(([version, { config, labels }]) => [version, configToJson(config), labels]));
}
