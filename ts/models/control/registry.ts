/** Keeps a record of every model whose load was attempted, and keeps the engine's served models in step with it. */

import { EventEmitter } from 'node:events';
import type { EnsembleMember } from '../../backends/backend.js';
import type { SharedLoadContext } from '../../backends/context.js';
import { LoadError } from '../../base/errors.js';
import { logDiagnostics } from '../../base/logger.js';
import type { ModelStatus, ServerEvents, UnloadCause } from '../../protocol/model-status.js';
import type { IndexEntry } from '../../protocol/types.js';
import type { ModelFolder } from '../../repository/folder.js';
import type { ScratchFolder } from '../../repository/scratch.js';
import type { LocalCopy } from '../../repository/storage/folder.js';
import { removeSnapshots, type StagedLoad } from '../load/load.js';
import { nextFailure } from './policy/loading.js';
import { isServerReady } from './policy/readiness.js';
import type { LoadFailure, ModelControlState } from './policy/state.js';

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
  failure?: LoadFailure;
  serving?: ServedModelInfo;
  versions?: Map<string, EnsembleMember>;
  members?: string[];
  isImplicit?: boolean;
}

/** The successful load that a model is serving from. */
export interface ServedModelInfo {
  /** The fingerprint of the model's folder. Unset if a config or files came with the load request. */
  fingerprint: string | undefined;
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
  /** The model's files, if they were downloaded or uploaded. */
  copy: LocalCopy | undefined;
  /** Loads the model again from the same folder, with whatever came with its load request. */
  reload(): Promise<unknown>;
}

export class ModelRegistry {
  readonly events = new EventEmitter<ServerEvents>();
  readonly #records = new Map<string, ModelRecord>();
  readonly #context: SharedLoadContext;
  /**
   * The models whose failure at start keeps the server unready. Unset until the start is over. Later failures never
   * block.
   */
  #blockers: Set<string> | undefined;

  constructor(context: SharedLoadContext) {
    this.#context = context;
  }

  get(name: string): ModelRecord | undefined {
    return this.#records.get(name);
  }

  /** Every record, sorted by the model's name. */
  all(): ModelRecord[] {
    return [...this.#records.keys()].sort().map((name) => this.#records.get(name) as ModelRecord);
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
    this.#records.set(name, record);
    return record;
  }

  /** Records a load that found the model unchanged. Any failure in between, such as a store's outage, is over. */
  keep(record: ModelRecord, fingerprint: string | undefined): ModelStatus {
    Object.assign(record, { triedFingerprint: fingerprint, ...NO_FAILURE });
    return record.status;
  }

  /** Switches a model's traffic to its staged versions, and resolves when the old versions are gone. */
  async publish(record: ModelRecord, { status, models, traits }: StagedLoad, serving: ServedModelInfo): Promise<void> {
    const { engine, settings } = this.#context;
    const retired = engine.models.publish(status.name, models);
    const old = record.serving;
    Object.assign(record, { status, serving, versions: traits.versions, reason: undefined, ...NO_FAILURE });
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
    const error = new LoadError(`load failed for model '${name}'${kept}`, errors, [name]);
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
    settings.logger.error(
      `failed to load '${name}'${versions.length > 0 ? ` version ${versions.join(', ')}` : ''}${kept}`,
    );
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
    this.#unblock(name);
    await retired;
    await removeSnapshots(serving);
    await serving?.copy?.release();
    const unloaded: ModelStatus = { ...status, state: 'UNAVAILABLE', instances: [] };
    // An evicted model may have been loaded again while its streams went on.
    if (record.status === unloading) Object.assign(record, { status: unloaded, reason });
    if (cause === 'removed') this.#records.delete(name);
    if (!serving) return;
    const why = { unloaded: '', evicted: ', to make room', removed: ', as its folder is gone' }[cause];
    for (const version of status.versions)
      settings.logger.info(`successfully unloaded '${name}' version ${version}${why}`);
    this.#emit('unload', unloaded, cause);
  }

  /** The repository index: an entry for each version of the models that are in `folders` or in use. */
  index(folders: readonly ModelFolder[]): IndexEntry[] {
    const inUse = this.all().filter(({ status }) => status.state !== 'UNAVAILABLE');
    const names = new Set([...folders, ...inUse.map(({ status }) => status)].map(({ name }) => name));
    const duplicates = new Set(folders.filter(({ namesakes }) => namesakes.length > 0).map(({ name }) => name));
    return [...names].sort().flatMap((name): IndexEntry[] => {
      const { status, reason } = this.#records.get(name) ?? {};
      const duplicate = duplicates.has(name) && { reason: DUPLICATE_REASON };
      if (!status) return [{ name, ...duplicate }];
      const state = { state: status.state, ...(status.state === 'UNAVAILABLE' ? { reason } : duplicate) };
      if (status.versions.length === 0) return [{ name, ...state }];
      return status.versions.map((version) => ({ name, version, ...state }));
    });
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
