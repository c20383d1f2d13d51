/** Keeps a record of every model whose load was attempted, and keeps the engine's served models in step with it. */

import { EventEmitter } from 'node:events';
import type { MemberModelInfo } from '../../backends/backend.js';
import type { ServerContext } from '../../backends/context.js';
import { failedToPoll, LoadError } from '../../base/errors.js';
import { logDiagnostics } from '../../base/logger.js';
import { partitionPoint } from '../../base/sorted.js';
import { forEachInSlices } from '../../base/time-slices.js';
import type { ModelStatus, ServerEvents, UnloadCause } from '../../protocol/model-status.js';
import type { IndexEntry, TrafficShares } from '../../protocol/types.js';
import type { ModelFolder } from '../../repository/folder.js';
import type { ScratchFolder } from '../../repository/scratch.js';
import type { LocalModelCopy } from '../../repository/storage/folder.js';
import { type ModelStagingResult, removeSnapshots } from '../load/load.js';
import type { WrittenTraffic } from '../load/traffic.js';
import { nextFailure } from './policy/loading.js';
import { isServerReady } from './policy/readiness.js';
import { ResidentModelLru } from './policy/residents.js';
import { isPinned, type LoadBackoffState, type ModelControlState } from './policy/state.js';

/** The reason that the index gives for a model in several repositories, in Triton's wording. */
const DUPLICATE_REASON = 'model appears in two or more repositories';

const NO_FAILURE = { failure: undefined, error: undefined };

/**
 * All that the server knows of one model: the `ModelControlState` that the policy reads, and what the driver needs besides.
 * Its status goes from `LOADING` to `READY` or `UNAVAILABLE`, and from `READY` through `UNLOADING` to `UNAVAILABLE`.
 * A model that is reloaded stays `READY` throughout, whether that works or not.
 */
export interface ModelRecord extends ModelControlState {
  status: ModelStatus;
  /** Why the model is unavailable, as the index and error replies say it. */
  reason?: string;
  /** The error of the load that `failure` describes. */
  error?: LoadError;
  triedFingerprint?: string | undefined;
  failure?: LoadBackoffState;
  serving?: ServedModelInfo;
  versions?: Map<string, MemberModelInfo>;
  isImplicit?: boolean;
}

/** The successful load that a model is serving from. */
export interface ServedModelInfo {
  /** The fingerprint of the model's folder. Unset if a config or files came with the load request. */
  fingerprint: string | undefined;
  /** The fingerprint that the folder had when a config came with the load request. */
  overriddenFingerprint?: string | undefined;
  /** The model's estimated size, which counts against lazy mode's budget. */
  bytes: number;
  /** When the load finished, in milliseconds since the epoch. */
  since: number;
  loadSeconds: number;
  /** The extra labels of the model's metrics. */
  labels: Record<string, string>;
  /** Whether the model uses the response cache. */
  caches: boolean;
  /** The private copies of the model's files, from which its worker processes start. */
  snapshots: ScratchFolder[];
  traffic: WrittenTraffic;
  /** The model's files, if they were downloaded or uploaded. */
  copy: LocalModelCopy | undefined;
  /** Loads the model again from the same folder, with whatever came with its load request. */
  reload(): Promise<unknown>;
}

export class ModelRegistry {
  readonly events = new EventEmitter<ServerEvents>();
  /** The serving models that take memory. */
  readonly residents = new ResidentModelLru();
  readonly #records = new Map<string, ModelRecord>();
  /** The same records, sorted by name. */
  readonly #sorted: ModelRecord[] = [];
  /** The records that have each model among their `members`, by the member's name. */
  readonly #callers = new Map<string, Set<ModelRecord>>();
  readonly #context: ServerContext;
  /**
   * The models whose failure at start keeps the server unready. Unset until the start is over. Later failures never
   * block.
   */
  #blockers: Set<string> | undefined;

  constructor(context: ServerContext) {
    this.#context = context;
  }

  get(name: string): ModelRecord | undefined {
    return this.#records.get(name);
  }

  /** Every record, sorted by the model's name. */
  all(): ModelRecord[] {
    return [...this.#sorted];
  }

  /** The records of the ensembles whose steps call model `name`, sorted by name. */
  callersOf(name: string): ModelRecord[] {
    return [...(this.#callers.get(name) ?? [])].sort((a, b) => (a.name < b.name ? -1 : 1));
  }

  /** Records which models an ensemble's steps call. */
  setMembers(record: ModelRecord, members: readonly string[]): void {
    for (const member of record.members ?? []) {
      const callers = this.#callers.get(member);
      if (callers?.delete(record) && callers.size === 0) this.#callers.delete(member);
    }
    Object.assign(record, { members });
    for (const member of members) this.#callers.set(member, (this.#callers.get(member) ?? new Set()).add(record));
  }

  /** Ends the start. The server stays unready until each of these models has loaded or been unloaded. */
  blockReadiness(names: Iterable<string>): void {
    this.#blockers = new Set(names);
    this.#updateReadiness();
  }

  /** Records that a load has begun, and returns the model's record. */
  beginLoad(name: string, fingerprint: string | undefined): ModelRecord {
    const status: ModelStatus = { name, versions: [], state: 'LOADING', instances: [], diagnostics: [] };
    const record = this.#records.get(name) ?? { name, status };
    if (!record.serving) Object.assign(record, { status, reason: undefined });
    record.triedFingerprint = fingerprint ?? record.triedFingerprint;
    if (!this.#records.has(name)) this.#sorted.splice(this.#rankOf(name), 0, record);
    this.#records.set(name, record);
    return record;
  }

  /** Records a load that found the model unchanged. Any failure in between, such as a store's outage, is over. */
  keep(record: ModelRecord, fingerprint: string | undefined): ModelStatus {
    Object.assign(record, { triedFingerprint: fingerprint, ...NO_FAILURE });
    return record.status;
  }

  /** Switches a model's traffic to its staged versions, and resolves when the old versions are gone. */
  async publish(
    record: ModelRecord,
    { status, models, traits }: ModelStagingResult,
    serving: ServedModelInfo,
    shares: TrafficShares | undefined,
  ): Promise<void> {
    const { engine, settings } = this.#context;
    const retired = engine.models.publish(status.name, models, shares && Object.entries(shares));
    const old = record.serving;
    Object.assign(record, { status, serving, versions: traits.versions, reason: undefined, ...NO_FAILURE });
    this.residents.set({
      name: record.name,
      bytes: serving.bytes,
      lastUsed: serving.since,
      isPinned: isPinned(record),
    });
    this.#unblock(status.name);
    await retired;
    await removeSnapshots(old);
    if (old?.copy !== serving.copy) await old?.copy?.release();
    logDiagnostics(settings.logger, status.diagnostics);
    settings.logger.info(`successfully loaded '${status.name}'`);
    this.#emit('load', status);
  }

  /** Records and logs a failed load, and returns the error to throw. An earlier load of the model keeps serving. */
  async fail(record: ModelRecord, status: ModelStatus, fingerprint: string | undefined): Promise<LoadError> {
    const { engine, settings } = this.#context;
    const { name, versions } = status;
    const errors = status.diagnostics.filter(({ severity }) => severity === 'error');
    const kept = record.serving ? '; what was loaded before goes on serving' : '';
    const failed = `failed to load '${name}'${versions.length > 0 ? ` version ${versions.join(', ')}` : ''}`;
    // Triton's words, which its clients match on. They differ by whether the config could be read.
    const summary = versions.length > 0 ? `load failed for model '${name}': ${failed}` : failedToPoll(name);
    const error = new LoadError(summary + kept, errors, [name]);
    const isStorageError = errors.some(({ code }) => code.startsWith('storage-'));
    record.failure = nextFailure(record, { at: performance.now(), fingerprint, isStorageError });
    record.error = error;
    if (!record.serving) {
      const reason = [errors[0]?.message, errors[0]?.fix].filter(Boolean).join('; ');
      Object.assign(record, { status, reason, versions: undefined });
      if (settings.readyModels) this.#updateReadiness();
      await engine.models.withdraw(name, reason, true);
    }
    logDiagnostics(settings.logger, status.diagnostics);
    settings.logger.error(failed + kept);
    this.#emit('loadError', error);
    return error;
  }

  /** Stops serving a model, and resolves when its requests have finished and its temporary files are removed. */
  async withdraw(name: string, cause: UnloadCause): Promise<void> {
    const { engine, settings } = this.#context;
    const record = this.#records.get(name);
    if (!record) return;
    const { serving, status } = record;
    const reason = cause === 'evicted' ? 'evicted' : 'unloaded';
    const retired = engine.models.withdraw(name, reason, cause === 'evicted');
    if (cause !== 'evicted') Object.assign(record, { versions: undefined, isImplicit: undefined });
    const unloading: ModelStatus = { ...status, state: 'UNLOADING' };
    Object.assign(record, { status: unloading, serving: undefined, ...NO_FAILURE });
    this.residents.delete(name);
    this.#unblock(name);
    await retired;
    await removeSnapshots(serving);
    await serving?.copy?.release();
    const unloaded: ModelStatus = { ...status, state: 'UNAVAILABLE', instances: [] };
    // An evicted model may have been loaded again while its streams went on.
    if (record.status === unloading) Object.assign(record, { status: unloaded, reason });
    if (cause === 'removed') this.#forget(record);
    if (!serving) return;
    const why = { unloaded: '', evicted: ', to make room', removed: ', as its folder is gone' }[cause];
    for (const version of status.versions)
      settings.logger.info(`successfully unloaded '${name}' version ${version}${why}`);
    this.#emit('unload', unloaded, cause);
  }

  /** The repository index: an entry for each version of the models that are in `folders` or in use. */
  async index(folders: readonly ModelFolder[]): Promise<IndexEntry[]> {
    const names = new Set<string>();
    const duplicates = new Set<string>();
    await forEachInSlices(folders, ({ name, namesakes }) => {
      names.add(name);
      if (namesakes.length > 0) duplicates.add(name);
    });
    for (const { name, status } of this.#sorted) if (status.state !== 'UNAVAILABLE') names.add(name);
    const entries: IndexEntry[] = [];
    await forEachInSlices([...names].sort(), (name) => entries.push(...this.#entriesOf(name, duplicates.has(name))));
    return entries;
  }

  #entriesOf(name: string, isDuplicate: boolean): IndexEntry[] {
    const { status, reason } = this.#records.get(name) ?? {};
    const duplicate = isDuplicate && { reason: DUPLICATE_REASON };
    if (!status) return [{ name, ...duplicate }];
    const state = { state: status.state, ...(status.state === 'UNAVAILABLE' && { reason }), ...duplicate };
    if (status.versions.length === 0) return [{ name, ...state }];
    return status.versions.map((version) => ({ name, version, ...state }));
  }

  #forget(record: ModelRecord): void {
    this.setMembers(record, []);
    if (this.#records.delete(record.name)) this.#sorted.splice(this.#rankOf(record.name), 1);
  }

  #rankOf(name: string): number {
    return partitionPoint(this.#sorted, (record) => record.name < name);
  }

  #unblock(name: string): void {
    if (this.#blockers?.delete(name) || this.#context.settings.readyModels) this.#updateReadiness();
  }

  #updateReadiness(): void {
    const { engine, settings } = this.#context;
    const required = settings.readyModels?.map((name) => this.get(name));
    const isReady = isServerReady(required, this.#blockers);
    engine.lifecycle.setReady(isReady);
  }

  /** Emits an event in a microtask, so that a listener that throws cannot interrupt a load or unload. */
  #emit<Name extends keyof ServerEvents>(event: Name, ...values: ServerEvents[Name]): void {
    queueMicrotask(() => (this.events as EventEmitter).emit(event, ...values));
  }
}
