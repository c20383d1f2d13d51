/** The record of each model that has been tried, and the steps that change what the engine serves. */

import { EventEmitter } from 'node:events';
import type { Member } from '../../backends/backend.js';
import type { LoadContext } from '../../backends/context.js';
import { LoadError } from '../../base/errors.js';
import { logDiagnostics } from '../../base/logger.js';
import type { ModelStatus, ServerEvents, UnloadCause } from '../../protocol/model-status.js';
import type { IndexEntry } from '../../protocol/types.js';
import type { ModelFolder } from '../../repository/folder.js';
import type { Scratch } from '../../repository/scratch.js';
import type { LocalCopy } from '../../repository/storage/folder.js';
import { removeSnapshots, type StagedLoad } from '../load/load.js';

/** Triton's words. */
const DUPLICATE_REASON = 'model appears in two or more repositories';

/**
 * A status goes from `LOADING` to `READY` or `UNAVAILABLE`, and from `READY` through `UNLOADING` to `UNAVAILABLE`.
 * A model that is reloaded stays `READY` throughout, whether that works or not.
 */
export interface ModelRecord {
  status: ModelStatus;
  /** Why it is unavailable. */
  reason?: string;
  /** Of its folder, when a load from it was last tried. */
  triedFingerprint?: string | undefined;
  failure?: Failure;
  serving?: Serving;
  /** What it serves, or did until it was evicted. */
  versions?: Map<string, Member>;
  /** The models of its steps, when a load was last tried. */
  members?: string[];
  /** Whether it is loaded only because an ensemble needs it. */
  isImplicit?: boolean;
}

export interface Failure {
  error: LoadError;
  at: number;
  /** Of the folder. Absent if a config or files came with the load request. */
  fingerprint: string | undefined;
  /** How often in a row that folder has failed. */
  count: number;
}

export interface Serving {
  /** Absent if a config or files came with the load request. */
  fingerprint: string | undefined;
  bytes: number;
  since: number;
  loadSeconds: number;
  /** For its metrics. */
  labels: Record<string, string>;
  caches: boolean;
  /** The copies from which its workers start. */
  snapshots: Scratch[];
  /** Its files, if it came from a bucket. */
  copy: LocalCopy | undefined;
  /** Loads it again from the same folder, with whatever came with its load request. */
  reload(): Promise<unknown>;
}

export class Registry {
  readonly events = new EventEmitter<ServerEvents>();
  readonly #records = new Map<string, ModelRecord>();
  readonly #context: LoadContext;
  /** Failures at start that keep the server unready, once it is over. No later one does, since other models serve. */
  #blockers: Set<string> | undefined;

  constructor(context: LoadContext) {
    this.#context = context;
  }

  get(name: string): ModelRecord | undefined {
    return this.#records.get(name);
  }

  /** By name. */
  all(): ModelRecord[] {
    return [...this.#records.keys()].sort().map((name) => this.#records.get(name) as ModelRecord);
  }

  blockReadiness(names: Iterable<string>): void {
    this.#blockers = new Set(names);
    this.#updateReadiness();
  }

  /** The ensembles that have a model as a step. */
  users(name: string): ModelRecord[] {
    return this.all().filter(({ members }) => members?.includes(name));
  }

  beginLoad(name: string, fingerprint: string | undefined): ModelRecord {
    const status: ModelStatus = { name, versions: [], state: 'LOADING', instances: [], diagnostics: [] };
    const record = this.#records.get(name) ?? { status };
    if (!record.serving) Object.assign(record, { status, reason: undefined });
    record.triedFingerprint = fingerprint ?? record.triedFingerprint;
    this.#records.set(name, record);
    return record;
  }

  /** Switches the traffic, and resolves when the versions that had it are gone. */
  async publish(record: ModelRecord, { status, models, traits }: StagedLoad, serving: Serving): Promise<void> {
    const { engine, settings } = this.#context;
    const retired = engine.models.publish(status.name, models);
    const old = record.serving;
    Object.assign(record, { status, serving, versions: traits.versions, failure: undefined, reason: undefined });
    this.#unblock(status.name);
    await retired;
    await removeSnapshots(old);
    if (old?.copy !== serving.copy) await old?.copy?.release();
    logDiagnostics(settings.logger, status.diagnostics);
    settings.logger.info(`successfully loaded '${status.name}'`);
    this.#emit('load', status);
  }

  /** Gives the error to throw. */
  async fail(record: ModelRecord, status: ModelStatus, fingerprint: string | undefined): Promise<LoadError> {
    const { engine, settings } = this.#context;
    const { name, versions } = status;
    const errors = status.diagnostics.filter(({ severity }) => severity === 'error');
    const kept = record.serving ? '; what was loaded before goes on serving' : '';
    const error = new LoadError(`load failed for model '${name}'${kept}`, errors, [name]);
    const count = record.failure && record.failure.fingerprint === fingerprint ? record.failure.count + 1 : 1;
    record.failure = { error, at: performance.now(), fingerprint, count };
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

  async withdraw(name: string, cause: UnloadCause): Promise<void> {
    const { engine, settings } = this.#context;
    const record = this.#records.get(name);
    if (!record) return;
    const { serving, status } = record;
    const reason = cause === 'evicted' ? 'evicted' : 'unloaded';
    const retired = engine.models.withdraw(name, reason, cause === 'evicted');
    if (cause !== 'evicted') Object.assign(record, { versions: undefined, isImplicit: undefined });
    const unloading: ModelStatus = { ...status, state: 'UNLOADING' };
    Object.assign(record, { status: unloading, serving: undefined, failure: undefined });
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

  /** The models that are in `folders` or in use. */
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
    // One that was evicted still has its versions, and loads again when it is called.
    const isReady = settings.readyModels?.every((name) => this.get(name)?.versions) ?? this.#blockers?.size === 0;
    engine.lifecycle.setReady(isReady);
  }

  /** Apart from the change itself, which a listener that throws must not cut short. */
  #emit<Name extends keyof ServerEvents>(event: Name, ...values: ServerEvents[Name]): void {
    queueMicrotask(() => (this.events as EventEmitter).emit(event, ...values));
  }
}
