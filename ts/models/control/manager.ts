/** Decides when models load and unload, for every cause: the start, a call, a poll or a request. */

import type { Members } from '../../backends/backend.js';
import type { LoadContext } from '../../backends/context.js';
import { isOutOfMemory } from '../../backends/discovery/runtime.js';
import { Report } from '../../base/diagnostic.js';
import { closed, invalid, LoadError, NereidError } from '../../base/errors.js';
import { show } from '../../base/rules.js';
import { nearest, suggest } from '../../base/suggest.js';
import { configToJson } from '../../config/json.js';
import type { ModelDefinition } from '../../protocol/model-definition.js';
import type { ModelStatus, UnloadCause } from '../../protocol/model-status.js';
import type { IndexEntry, UnloadOptions } from '../../protocol/types.js';
import { fingerprint } from '../../repository/contents.js';
import type { ModelFolder } from '../../repository/folder.js';
import { StorageError } from '../../repository/storage/error.js';
import type { LocalCopy } from '../../repository/storage/folder.js';
import { Repositories } from '../../repository/storage/repositories.js';
import { discard, type StagedLoad, stageModel } from '../load/load.js';
import { findCircle, readMembers } from './ensembles.js';
import { chooseEvictions, DrainingModels, defaultBudget, evictable, type Resident } from './eviction.js';
import { type Overrides, storeFiles } from './overrides.js';
import { type Failure, type ModelRecord, Registry } from './registry.js';
import { Turns } from './turns.js';

/** How long requests get a failed load's error before it is tried again. Each try may evict, so the wait doubles. */
const RETRY_AFTER_MS = 10_000;
const MAX_RETRY_AFTER_MS = 600_000;

/** Stands for the fingerprint of a folder that could not be listed. */
const UNLISTED = 'unlisted';

interface Attempt {
  /** JSON, in place of config.pbtxt. */
  config?: string | undefined;
  definition?: ModelDefinition;
  /** The folder, if its files came with the request. */
  upload?: LocalCopy;
  /** If set, the load fails unless the folder has this fingerprint from start to end. */
  settled?: string | undefined;
  /** `lazily` is content with what serves, or has lately failed. `always` loads even what has not changed. */
  when?: 'lazily' | 'always' | undefined;
  /** Set when an ensemble asks. */
  isImplicit?: boolean;
}

/** What a load has ready before it takes a slot. */
interface Gathered {
  print: string | undefined;
  members: { names: string[]; problem?(name: string): string | undefined };
  copy: LocalCopy | undefined;
}

export class ModelManager {
  readonly registry: Registry;
  readonly repositories: Repositories;
  /** Set in lazy mode. */
  readonly budget: number | undefined;
  readonly #context: LoadContext;
  readonly #turns: Turns;
  readonly #demands = new Map<string, Promise<unknown>>();
  readonly #draining = new DrainingModels();
  #nextScan: Promise<ModelFolder[]> | undefined;
  #scanned: Promise<unknown> = Promise.resolve();
  #isClosed = false;

  constructor(context: LoadContext) {
    const { modelControlMode, modelMemoryByteSize, modelLoadThreadCount } = context.settings;
    this.#context = context;
    this.registry = new Registry(context);
    this.repositories = Repositories.of(context.settings);
    this.budget = modelControlMode === 'lazy' ? (modelMemoryByteSize ?? defaultBudget(context.gpus)) : undefined;
    // Under a budget there is one load at a time, which may therefore evict any model.
    this.#turns = new Turns(this.budget === undefined ? modelLoadThreadCount : 1);
  }

  isBusy(name: string): boolean {
    return this.#turns.isBusy(name);
  }

  /** Whether a store's fault failed its last load long enough ago to try the same files again. */
  isDueAgain(name: string): boolean {
    const { failure } = this.registry.get(name) ?? {};
    const isStores = failure?.error.diagnostics.some(({ code }) => code.startsWith('storage-'));
    return Boolean(failure && isStores && !isCurrent(failure, failure.fingerprint));
  }

  async load(name: string, { config, files = {} }: Overrides = {}): Promise<ModelStatus> {
    if (Object.keys(files).length === 0)
      return this.#change(name, async () => this.#load(await this.#findFolder(name), { config }));
    if (config === undefined) throw invalid(`the files for model ${show(name)} need a config with them`);
    checkName(name);
    return this.#change(name, async () => {
      const upload = this.repositories.adopt(await storeFiles(files), name);
      return this.#load({ name, path: upload.path, namesakes: [] }, { config, upload });
    });
  }

  /** For a model's own code, which may be asking from within its load. */
  loadFor(caller: string, name: string, overrides: Overrides): Promise<ModelStatus> {
    const load = () => this.load(name, overrides);
    return this.isBusy(caller) ? this.#turns.lendSlot(load) : load();
  }

  async register(name: string, definition: ModelDefinition): Promise<ModelStatus> {
    checkName(name);
    return this.loadFolder({ name, path: `the definition of '${name}'`, namesakes: [] }, { definition });
  }

  /** Does nothing for a model that serves and is unchanged. */
  loadFolder(folder: ModelFolder, attempt: Attempt = {}): Promise<ModelStatus> {
    return this.#change(folder.name, () => this.#load(folder, attempt));
  }

  /** The ensembles that use it go first, so that their requests can finish. */
  async unload(name: string, cause: UnloadCause = 'unloaded', { dependents }: UnloadOptions = {}): Promise<void> {
    const { registry } = this;
    const { engine } = this.#context;
    const users = (model: string) => registry.users(model).filter(({ versions }) => versions);
    if (users(name).length > 0) await Promise.all(users(name).map(({ status }) => this.unload(status.name)));
    // Its turn may be far off.
    const isEarly = this.isBusy(name) && registry.get(name)?.serving;
    const stopped = isEarly && engine.models.withdraw(name, 'unloaded', false);
    const members = dependents ? (registry.get(name)?.members ?? []) : [];
    await Promise.all([
      stopped,
      this.#change(name, async () => void (await Promise.all([stopped, registry.withdraw(name, cause)]))),
    ]);
    for (const member of members)
      if (registry.get(member)?.isImplicit && users(member).length === 0)
        await this.unload(member, 'unloaded', { dependents });
  }

  /** Loads a model that serves again, in worker processes, where its later loads run too. */
  quarantine(name: string): Promise<void> {
    this.#context.quarantined.add(name);
    return this.#change(name, async () => {
      const { serving } = this.registry.get(name) ?? {};
      // If this fails, the next load must not take the folder for unchanged.
      if (serving?.fingerprint) serving.fingerprint = UNLISTED;
      await serving?.reload();
    });
  }

  /** For a request in lazy mode. All that wait for one model share its load, and its error. */
  async demand(name: string): Promise<void> {
    const load = () =>
      this.#findFolder(name)
        .then((folder) => this.loadFolder(folder, { when: 'lazily' }))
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
    const folders = await this.scan();
    const record = this.registry.get(name);
    const { versions = [] } = record?.status ?? {};
    const lacksVersion = version !== undefined && versions.length > 0 && !versions.includes(version);
    const folder = folders.find((found) => found.name === name);
    if (!folder || lacksVersion) return false;
    return !record?.failure || !isCurrent(record.failure, await fingerprint(folder).catch(() => UNLISTED));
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
      const scanning = this.repositories.scan(report);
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
    this.repositories.interrupt();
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

  async #load(folder: ModelFolder, attempt: Attempt): Promise<ModelStatus> {
    const { config, definition, settled, when, isImplicit = false } = attempt;
    const known = this.registry.get(folder.name);
    if (known && !isImplicit && when !== 'always') known.isImplicit = false;
    if (known?.serving && when === 'lazily') return known.status;
    const isPlain = config === undefined && !definition;
    let print = isPlain ? UNLISTED : undefined;
    let copy = attempt.upload;
    try {
      if (isPlain) print = settled ?? (await fingerprint(folder));
      if (when === 'lazily' && known?.failure && isCurrent(known.failure, print)) throw known.failure.error;
      const members = definition ? { names: [] } : await this.#loadMembers(folder, attempt);
      if (known?.serving && when !== 'always' && print && print === known.serving.fingerprint) {
        // A store that failed in between is back, or a namesake is gone, and polling has nothing left to try.
        Object.assign(known, { triedFingerprint: print, failure: undefined });
        return known.status;
      }
      if (folder.remote && folder.namesakes.length === 0) {
        // Before it takes a slot, so that a download holds up no other load.
        this.registry.beginLoad(folder.name, print);
        copy = await folder.remote.copy();
        if (isPlain && !settled) print = copy.fingerprint;
      }
      return await this.#replace({ ...folder, path: copy?.path ?? folder.path }, attempt, { print, members, copy });
    } catch (error) {
      if (copy !== this.registry.get(folder.name)?.serving?.copy) await copy?.release();
      throw error instanceof StorageError ? await this.#failToFetch(folder, error, print) : error;
    }
  }

  /** Gives the error to throw. */
  #failToFetch(
    { name, path, remote }: ModelFolder,
    error: StorageError,
    print: string | undefined,
  ): Promise<LoadError> {
    const report = new Report({ file: remote?.url ?? path });
    error.addTo(report);
    const record = this.registry.beginLoad(name, print);
    const { diagnostics } = report;
    return this.registry.fail(record, { name, versions: [], state: 'UNAVAILABLE', instances: [], diagnostics }, print);
  }

  /** Stages the model beside whatever serves, and switches to it. */
  async #replace(folder: ModelFolder, attempt: Attempt, { print, members, copy }: Gathered): Promise<ModelStatus> {
    const { settled, isImplicit = false } = attempt;
    const before = describeVersions(this.registry.get(folder.name));
    const { status, retired } = await this.#turns.inSlot(async () => {
      if (this.#isClosed) throw closed();
      const began = performance.now();
      const record = this.registry.beginLoad(folder.name, print);
      record.isImplicit ??= isImplicit;
      if (!record.serving) record.members = members.names;
      let staged = await this.#stage(folder, attempt, (name) => members.problem?.(name) ?? this.#describeMember(name));
      if (settled && settled !== (copy?.fingerprint ?? (await fingerprint(folder)))) {
        const report = new Report();
        const problem = `the files of model '${folder.name}' changed while it loaded`;
        report.error('unsettled', { file: folder.path }, problem, 'it will load again once they have settled');
        staged = await discard(staged, this.#context, report.errors);
      }
      copy?.relabel(staged.status.diagnostics);
      if (staged.status.state !== 'READY') throw await this.registry.fail(record, staged.status, print);
      const timing = { since: Date.now(), loadSeconds: (performance.now() - began) / 1000 };
      record.members = members.names;
      const isFirst = !record.serving;
      const reload = () => this.#replace(folder, { config: attempt.config }, { print, members, copy });
      const serving = { ...staged.traits, ...timing, fingerprint: print, copy, reload };
      const retired = this.registry.publish(record, staged, serving);
      // In its slot, or the next load could evict it before the requests that wait for it are queued. A reload gives
      // the slot up, since the old copy may stream for any time.
      if (isFirst) await retired;
      return { status: staged.status, retired };
    });
    await retired;
    if (before !== describeVersions(this.registry.get(folder.name))) this.#refreshUsers(folder.name);
    return status;
  }

  /** Loads the models of an ensemble's steps. One that fails has said so, and fails the ensemble's own load in turn. */
  async #loadMembers(folder: ModelFolder, { config, settled, when }: Attempt): Promise<Gathered['members']> {
    const { settings } = this.#context;
    const names = await readMembers(folder, { ...settings, config });
    if (names.length === 0) return { names };
    const folders = await this.scan();
    const circle = await findCircle([folder.name], names, async (name) => {
      const record = this.registry.get(name);
      const found = folders.find((other) => other.name === name);
      const isSent = record?.serving && !record.serving.fingerprint;
      return isSent || !found ? (record?.members ?? []) : readMembers(found, settings).catch(() => []);
    });
    if (circle) return { names, problem: () => `circular dependency between ensembles: ${circle.join(' → ')}` };
    const load = (member: ModelFolder) => {
      const { serving, versions } = this.registry.get(member.name) ?? {};
      // What came with a load request stays, and polling makes its own changes.
      const isKept = when || settled || (serving && !serving.fingerprint);
      if (isKept && versions) return undefined;
      const failed = (error: unknown) => (error instanceof LoadError ? undefined : Promise.reject(error));
      return this.loadFolder(member, { when: isKept ? 'lazily' : undefined, isImplicit: true }).catch(failed);
    };
    await Promise.all(folders.filter(({ name }) => names.includes(name)).map(load));
    const present = folders.map(({ name }) => name);
    const isAbsent = (name: string) => !present.includes(name) && !this.registry.get(name)?.versions;
    return {
      names,
      problem: (name) => (isAbsent(name) ? `there is no such model; ${suggest(name, present)}` : undefined),
    };
  }

  #describeMember(name: string): ReturnType<Members> {
    const { versions, reason = 'it is not loaded' } = this.registry.get(name) ?? {};
    return versions ?? `model '${name}' is unavailable: ${reason}`;
  }

  /** Checks ensembles against a model that has changed. They serve meanwhile, and go on if they no longer fit. */
  #refreshUsers(name: string): void {
    const polls = this.#context.settings.modelControlMode === 'poll';
    for (const { status, serving, triedFingerprint } of this.registry.users(name)) {
      if (this.isBusy(status.name) || !(serving ? serving.fingerprint : polls && triedFingerprint)) continue;
      const reload = async () => this.#load(await this.#findFolder(status.name), { when: 'always' });
      // A failed load has logged itself.
      this.#change(status.name, reload).catch(() => {});
    }
  }

  /** A budget counts estimates, so a model that runs out of memory all the same evicts more. */
  async #stage(folder: ModelFolder, { config, definition }: Attempt, members: Members): Promise<StagedLoad> {
    const makeRoom = (bytes: number) => this.#makeRoom(folder.name, bytes);
    for (;;) {
      const staged = await stageModel({ folder, config, definition, members, makeRoom }, this.#context);
      const isShort = staged.status.diagnostics.some((d) => d.severity === 'error' && isOutOfMemory(d.message));
      const [oldest] = isShort && this.budget !== undefined ? evictable(this.#residents(folder.name)) : [];
      const freed = oldest ? this.#evict(oldest.name) : isShort && this.#draining.next();
      if (!freed) return staged;
      await freed;
    }
  }

  async #makeRoom(name: string, bytes: number): Promise<void> {
    if (this.budget === undefined) return;
    const evictions = chooseEvictions(this.#residents(name), bytes, this.budget);
    if (!evictions) {
      const problem = `model '${name}' needs ${bytes} bytes, and the budget of ${this.budget} has no room for that`;
      throw invalid(`${problem}; raise --model-memory-byte-size`);
    }
    await Promise.all(evictions.map((other) => this.#evict(other)));
  }

  #evict(name: string): Promise<void> {
    const { versions = [], serving } = this.registry.get(name) ?? {};
    const streams = [...versions].some(([, { config }]) => config.model_transaction_policy?.decoupled);
    const unloaded = this.registry.withdraw(name, 'evicted');
    return streams ? this.#draining.add(unloaded, serving?.bytes ?? 0, this.budget ?? 0) : unloaded;
  }

  #residents(except: string): Resident[] {
    return this.registry.all().flatMap(({ status: { name }, serving }) => {
      if (!serving?.bytes || name === except) return [];
      const versions = this.#context.engine.monitoring.statistics(name);
      const uses = versions.map(({ isBusy, lastInference }) => (isBusy ? Infinity : lastInference));
      return [
        { name, bytes: serving.bytes, lastUsed: Math.max(serving.since, ...uses), isPinned: !serving.fingerprint },
      ];
    });
  }
}

function checkName(name: string): void {
  if (!/^[^\p{Cc}/]{1,255}$/u.test(name) || /^\.\.?$/.test(name)) throw invalid(`${show(name)} is no name for a model`);
}

function isCurrent({ at, count, fingerprint }: Failure, now: string | undefined): boolean {
  return (
    fingerprint === now && performance.now() - at < Math.min(RETRY_AFTER_MS * 2 ** (count - 1), MAX_RETRY_AFTER_MS)
  );
}

function describeVersions(record: ModelRecord | undefined): string {
  const versions = [...(record?.versions ?? [])];
  return JSON.stringify(versions.map(([version, { config, labels }]) => [version, configToJson(config), labels]));
}
