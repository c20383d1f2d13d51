/** Decides when models load and unload, for every cause: the start, a call, a poll or a request. */

import { Report } from '../diagnostic.js';
import { closed, invalid, LoadError, NereidError } from '../errors.js';
import type { LoadContext } from '../models/context.js';
import { discard, type Staged, stageModel } from '../models/load.js';
import { fingerprint } from '../repository/contents.js';
import { type ModelFolder, scanRepositories } from '../repository/scan.js';
import { show } from '../rules.js';
import { isOutOfMemory } from '../runtimes/runtime.js';
import type { ModelStatus, UnloadCause } from '../server/types.js';
import { nearest } from '../suggest.js';
import type { IndexEntry } from '../types.js';
import { chooseEvictions, defaultBudget, evictable, type Resident } from './eviction.js';
import { type Overrides, withFolder } from './overrides.js';
import { Registry } from './registry.js';
import { Turns } from './turns.js';

/** How long requests get a failed load's error, before one of them has it tried again. */
const RETRY_AFTER_MS = 10_000;

interface Attempt {
  /** JSON, in place of config.pbtxt. */
  config?: string | undefined;
  /** If set, the load fails unless the folder has this fingerprint from start to end. */
  settled?: string | undefined;
  isOnDemand?: boolean;
}

export class ModelManager {
  readonly registry: Registry;
  /** Set in lazy mode. */
  readonly budget: number | undefined;
  readonly #context: LoadContext;
  readonly #turns: Turns;
  readonly #demands = new Map<string, Promise<unknown>>();
  #nextScan: Promise<ModelFolder[]> | undefined;
  #scanned: Promise<unknown> = Promise.resolve();
  #isClosed = false;

  constructor(context: LoadContext) {
    const { modelControlMode, modelMemoryByteSize, modelLoadThreadCount } = context.settings;
    this.#context = context;
    this.registry = new Registry(context);
    this.budget = modelControlMode === 'lazy' ? (modelMemoryByteSize ?? defaultBudget(context.gpus)) : undefined;
    // Under a budget there is one change at a time, which may therefore evict any model.
    this.#turns = new Turns(this.budget === undefined ? modelLoadThreadCount : 1);
  }

  isBusy(name: string): boolean {
    return this.#turns.isBusy(name);
  }

  async load(name: string, { config, files = {} }: Overrides = {}): Promise<ModelStatus> {
    if (Object.keys(files).length === 0) return this.loadFolder(await this.#findFolder(name), { config });
    if (config === undefined) throw invalid(`the files for model ${show(name)} need a config with them`);
    if (!/^[^\p{Cc}/]{1,255}$/u.test(name) || /^\.\.?$/.test(name))
      throw invalid(`${show(name)} is no name for a model`);
    return withFolder(files, (path) => this.loadFolder({ name, path, namesakes: [] }, { config }));
  }

  /** Does nothing for a model that serves and is unchanged. */
  loadFolder(folder: ModelFolder, attempt: Attempt = {}): Promise<ModelStatus> {
    return this.#change(folder.name, () => this.#load(folder, attempt));
  }

  unload(name: string, cause: UnloadCause = 'unloaded'): Promise<void> {
    return this.#change(name, () => this.registry.withdraw(name, cause));
  }

  /** For a request in lazy mode. All that wait for one model share its load, and its error. */
  async demand(name: string): Promise<void> {
    const load = () =>
      this.#findFolder(name)
        .then((folder) => this.loadFolder(folder, { isOnDemand: true }))
        .finally(() => this.#demands.delete(name));
    const loading = this.#demands.get(name) ?? load();
    this.#demands.set(name, loading);
    await loading.catch((error) => {
      if (!(error instanceof LoadError)) throw error;
      const reason = this.registry.get(name)?.reason ?? error.message;
      throw new NereidError('NOT_FOUND', `Request for unknown model: '${name}' has no available versions: ${reason}`);
    });
  }

  /** Whether a request in lazy mode can expect an answer, as far as can be told without loading the model. */
  async isLoadable(name: string, version: string | undefined): Promise<boolean> {
    const [folders, record] = [await this.scan(), this.registry.get(name)];
    const { versions = [] } = record?.status ?? {};
    const lacksVersion = version !== undefined && versions.length > 0 && !versions.includes(version);
    return !record?.failure && !lacksVersion && folders.some((folder) => folder.name === name);
  }

  async index(readyOnly: boolean): Promise<IndexEntry[]> {
    const entries = this.registry.index(readyOnly ? [] : await this.scan());
    return entries.filter(({ state }) => !readyOnly || state === 'READY');
  }

  /** The folders as they are now. Callers who come during a scan share the next. */
  scan(): Promise<ModelFolder[]> {
    const read = async () => {
      await this.#scanned;
      this.#nextScan = undefined;
      const report = new Report();
      const scanning = scanRepositories(this.#context.settings.modelRepository, report);
      this.#scanned = scanning.catch(() => {});
      const folders = await scanning;
      if (!report.failed) return folders;
      throw new NereidError('UNAVAILABLE', report.errors.map(({ message }) => message).join('; '));
    };
    this.#nextScan ??= read();
    return this.#nextScan;
  }

  /** Refuses further changes, and waits for those under way. */
  close(): Promise<void> {
    this.#isClosed = true;
    return this.#turns.idle();
  }

  #change<T>(name: string, change: () => Promise<T>): Promise<T> {
    return this.#turns.run(name, () => (this.#isClosed ? Promise.reject(closed()) : change()));
  }

  async #findFolder(name: string): Promise<ModelFolder> {
    const folders = await this.scan();
    const folder = folders.find((found) => found.name === name);
    if (folder) return folder;
    const meant = nearest(
      name.slice(0, 200),
      folders.map((found) => found.name),
    );
    const problem = `'${name.slice(0, 200)}' is not found in the repository${meant ? `; did you mean '${meant}'?` : ''}`;
    throw new NereidError('NOT_FOUND', `Request for unknown model: ${problem}`);
  }

  async #load(folder: ModelFolder, { config, settled, isOnDemand }: Attempt): Promise<ModelStatus> {
    const [began, known] = [performance.now(), this.registry.get(folder.name)];
    const print = config === undefined ? (settled ?? (await fingerprint(folder.path))) : undefined;
    if (known?.serving && (isOnDemand || (print && print === known.serving.fingerprint))) return known.status;
    const failure = isOnDemand && known?.triedFingerprint === print ? known?.failure : undefined;
    if (failure && began - failure.at < RETRY_AFTER_MS) throw failure.error;

    const record = this.registry.beginLoad(folder.name, print);
    let staged = await this.#stage(folder, config);
    if (settled && settled !== (await fingerprint(folder.path))) {
      const [report, problem] = [new Report(), `the files of model '${folder.name}' changed while it loaded`];
      report.error('unsettled', { file: folder.path }, problem, 'it will load again once they have settled');
      staged = await discard(staged, this.#context, report.errors);
    }
    if (staged.status.state !== 'READY') throw await this.registry.fail(record, staged.status);
    const timing = { since: Date.now(), loadSeconds: (performance.now() - began) / 1000 };
    await this.registry.publish(record, staged, { ...staged.traits, ...timing, fingerprint: print });
    return staged.status;
  }

  /** A budget counts estimates, so a model that runs out of memory all the same evicts more. */
  async #stage(folder: ModelFolder, config: string | undefined): Promise<Staged> {
    const makeRoom = (bytes: number) => this.#makeRoom(folder.name, bytes);
    for (;;) {
      const staged = await stageModel({ folder, config, makeRoom }, this.#context);
      const isShort = staged.status.diagnostics.some((d) => d.severity === 'error' && isOutOfMemory(d.message));
      const [oldest] = isShort && this.budget !== undefined ? evictable(this.#residents(folder.name)) : [];
      if (!oldest) return staged;
      await this.registry.withdraw(oldest.name, 'evicted');
    }
  }

  async #makeRoom(name: string, bytes: number): Promise<void> {
    if (this.budget === undefined) return;
    const evictions = chooseEvictions(this.#residents(name), bytes, this.budget);
    if (!evictions) {
      const problem = `model '${name}' needs ${bytes} bytes, and the budget of ${this.budget} has no room for that`;
      throw invalid(`${problem}; raise --model-memory-byte-size`);
    }
    await Promise.all(evictions.map((other) => this.registry.withdraw(other, 'evicted')));
  }

  #residents(except: string): Resident[] {
    return this.registry.all().flatMap(({ status: { name }, serving }) => {
      if (!serving || name === except) return [];
      const versions = this.#context.engine.read((port) => port.statistics(name));
      const uses = versions.map(({ pending, lastInference }) => (pending > 0 ? Infinity : lastInference));
      return [
        { name, bytes: serving.bytes, lastUsed: Math.max(serving.since, ...uses), isPinned: !serving.fingerprint },
      ];
    });
  }
}
