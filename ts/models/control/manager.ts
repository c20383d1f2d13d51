/** The entry point for model control: every load and unload comes through here, whatever its cause. */

import type { ServerContext } from '../../backends/context.js';
import { failedToPoll, invalid, LoadError, NereidError } from '../../base/errors.js';
import { show } from '../../base/rules.js';
import { usableMemory } from '../../options/limits.js';
import type { ModelDefinition } from '../../protocol/model-definition.js';
import type { ModelStatus, UnloadCause } from '../../protocol/model-status.js';
import type { IndexEntry, TrafficShares, UnloadOptions } from '../../protocol/types.js';
import { fingerprint } from '../../repository/contents.js';
import type { ModelFolder } from '../../repository/folder.js';
import { RepositorySet } from '../../repository/storage/repositories.js';
import { Evictor } from './evictor.js';
import { withoutPulledMembers } from './listing.js';
import { LoadQueue } from './load-queue.js';
import { ModelLoader, type ModelLoadOptions, UNKNOWN_FINGERPRINT } from './loader.js';
import { type LoadOverrides, storeFiles } from './overrides.js';
import { ensemblesUsing, isUnusedMember } from './policy/ensembles.js';
import { defaultBudget } from './policy/eviction.js';
import { isBackingOff, mayHaveVersion } from './policy/loading.js';
import { ModelRegistry } from './registry.js';
import { RepositoryScanner } from './scanner.js';
import type { TrafficControl } from './traffic.js';

export class ModelManager {
  readonly registry: ModelRegistry;
  readonly repositories: RepositorySet;
  /** The most bytes that loaded models may take. Set only in lazy mode. */
  readonly budget: number | undefined;
  readonly #context: ServerContext;
  readonly #queue: LoadQueue;
  readonly #scanner: RepositoryScanner;
  readonly #loader: ModelLoader;
  /** The loads that requests in lazy mode are waiting for, by model. */
  readonly #lazyLoads = new Map<string, Promise<unknown>>();

  constructor(context: ServerContext) {
    const { modelControlMode, modelMemoryByteSize, modelLoadThreadCount } = context.settings;
    const gpuBytes = context.gpus.map(({ memoryBytes }) => memoryBytes);
    this.#context = context;
    this.registry = new ModelRegistry(context);
    this.repositories = RepositorySet.of(context.settings);
    this.budget =
      modelControlMode === 'lazy' ? (modelMemoryByteSize ?? defaultBudget(gpuBytes, usableMemory())) : undefined;
    // Under a budget only one load runs at a time, so that it is free to evict any other model.
    this.#queue = new LoadQueue(this.budget === undefined ? modelLoadThreadCount : 1);
    this.#scanner = new RepositoryScanner(this.repositories);
    const evictor = this.budget === undefined ? undefined : new Evictor(this.budget, this.registry, context.engine);
    this.#loader = new ModelLoader(context, this.registry, this.#queue, this.#scanner, evictor);
  }

  /** Whether a load or unload of the model is queued or running. */
  isBusy(name: string): boolean {
    return this.#queue.isBusy(name);
  }

  /** Loads a model for the load API: from the repository, or from the config and files that came with the request. */
  async load(name: string, { config, files = {} }: LoadOverrides = {}): Promise<ModelStatus> {
    if (Object.keys(files).length === 0)
      return this.#queue.run(name, async () =>
        this.#loader.load(await this.#scanner.find(name, failedToPoll(name.slice(0, 200))), { config }),
      );
    if (config === undefined) throw invalid(`${failedToPoll(name.slice(0, 200))}: its files need a config with them`);
    checkName(name);
    return this.#queue.run(name, async () => {
      const upload = this.repositories.adopt(await storeFiles(name, files), name);
      return this.#loader.load({ name, path: upload.path, namesakes: [] }, { config, upload });
    });
  }

  /**
   * Loads a model at the request of the code of model `caller`, which may hold a load slot because it is itself
   * loading.
   */
  loadFor(caller: string, name: string, overrides: LoadOverrides): Promise<ModelStatus> {
    const load = () => this.load(name, overrides);
    return this.isBusy(caller) ? this.#queue.lendSlot(load) : load();
  }

  /** Loads a model that is defined in code, and has no folder. */
  async register(name: string, definition: ModelDefinition): Promise<ModelStatus> {
    checkName(name);
    return this.loadFolder({ name, path: `the definition of '${name}'`, namesakes: [] }, { definition });
  }

  /** Loads the model in a folder. By default it does nothing if the model already serves from the same files. */
  loadFolder(folder: ModelFolder, options: ModelLoadOptions = {}): Promise<ModelStatus> {
    return this.#loader.enqueue(folder, options);
  }

  /** Unloads a model, after the ensembles that call it. With `dependents`, the members that only it needed go too. */
  async unload(name: string, cause: UnloadCause = 'unloaded', { dependents }: UnloadOptions = {}): Promise<void> {
    const { registry } = this;
    const ensembles = ensemblesUsing(name, registry.callersOf(name));
    if (ensembles.length > 0) await Promise.all(ensembles.map((ensemble) => this.unload(ensemble)));
    // The unload may wait in the queue behind a long load, so the model's traffic is stopped at once.
    const mustWait = this.isBusy(name) && registry.get(name)?.serving;
    const stopped = mustWait && this.#context.engine.models.withdraw(name, 'unloaded', false);
    this.traffic.overrides.delete(name);
    const members = dependents ? (registry.get(name)?.members ?? []) : [];
    const unloaded = this.#queue.run(name, () => Promise.all([stopped, registry.withdraw(name, cause)]));
    await Promise.all([stopped, unloaded]);
    for (const member of members)
      if (isUnusedMember(registry.get(member), registry.callersOf(member)))
        await this.unload(member, 'unloaded', { dependents });
  }

  /** Changes a loaded model's traffic shares. It skips the queue, where a reload may wait long for an old stream. */
  setTraffic(name: string, shares: TrafficShares): void {
    this.traffic.override(name, this.registry.get(name), shares);
  }

  get traffic(): TrafficControl {
    return this.#loader.traffic;
  }

  /** Reloads a model in worker processes, after it has crashed or hung. Its later loads are isolated too. */
  quarantine(name: string): Promise<void> {
    this.#context.quarantined.add(name);
    return this.#queue.run(name, async () => {
      const { serving } = this.registry.get(name) ?? {};
      // If the reload fails, the next load must not be skipped because the folder is unchanged.
      if (serving?.fingerprint) serving.fingerprint = UNKNOWN_FINGERPRINT;
      await serving?.reload();
    });
  }

  /**
   * Loads a model for a request in lazy mode. All the requests that wait for one model share its load and its error.
   */
  async demand(name: string): Promise<void> {
    const load = () =>
      this.#scanner
        .find(name)
        .then((folder) => this.loadFolder(folder, { when: 'lazily' }))
        .finally(() => this.#lazyLoads.delete(name));
    const loading = this.#lazyLoads.get(name) ?? load();
    this.#lazyLoads.set(name, loading);
    await loading.catch((error) => {
      if (!(error instanceof LoadError)) throw error;
      const reason = this.registry.get(name)?.reason ?? error.message;
      throw new NereidError('NOT_FOUND', `Request for unknown model: '${name}' has no available versions: ${reason}`);
    });
  }

  /** Whether a request in lazy mode can expect an answer, as far as can be told without loading the model. */
  async isLoadable(name: string, version: string | undefined): Promise<boolean> {
    const folder = await this.#scanner.lookUp(name);
    const record = this.registry.get(name);
    if (!folder || !mayHaveVersion(record?.status.versions ?? [], version)) return false;
    if (!record?.failure) return true;
    const current = await fingerprint(folder).catch(() => UNKNOWN_FINGERPRINT);
    return !isBackingOff(record, current, performance.now());
  }

  /** The repository index: the models that are in a repository or loaded, with their states. */
  async index(readyOnly: boolean): Promise<IndexEntry[]> {
    const entries = await this.registry.index(readyOnly ? [] : await this.scan());
    return entries.filter(({ state }) => !readyOnly || state === 'READY');
  }

  /** The names of the models that can be called, without the members of pulled pipelines. */
  async listForCallers(): Promise<string[]> {
    const { settings } = this.#context;
    const names = new Set((await this.index(settings.modelControlMode !== 'lazy')).map(({ name }) => name));
    return withoutPulledMembers(names, { settings, registry: this.registry, scanner: this.#scanner });
  }

  /** The model folders that the repositories have now. */
  scan(): Promise<ModelFolder[]> {
    return this.#scanner.scan();
  }

  /** Refuses further loads and unloads, and waits for those that are running. */
  close(): Promise<void> {
    this.repositories.interrupt();
    return this.#queue.close();
  }
}

function checkName(name: string): void {
  if (!/^[^\p{Cc}/]{1,255}$/u.test(name) || /^\.\.?$/.test(name)) throw invalid(`${show(name)} is no name for a model`);
}
