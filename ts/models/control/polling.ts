/** Runs poll mode: scans the repositories on a timer, and carries out the polling policy's decisions. */

import { LoadError, messageOf } from '../../base/errors.js';
import { forEachInSlices } from '../../base/time-slices.js';
import type { ResolvedServerOptions } from '../../options/options.js';
import { fingerprint as fingerprintOf } from '../../repository/contents.js';
import type { ModelFolder } from '../../repository/folder.js';
import type { ModelManager } from './manager.js';
import { decidePoll, modelsToPoll, pollDelayMs, REMOVED } from './policy/polling.js';

/** How many folders on the disk are read at once. Node handles all the reads that have ended in one turn of its loop. */
const LOCAL_POLLS_AT_ONCE = 8;

export class RepositoryPoller {
  readonly #manager: ModelManager;
  readonly #settings: ResolvedServerOptions;
  /** The fingerprints of the changed folders that are waiting to settle, by model. */
  #pending = new Map<string, string>();
  /** The error messages of the current poll and of the one before it. */
  #errors = { current: new Set<string>(), previous: new Set<string>() };
  #timer: NodeJS.Timeout | undefined;
  #isStopped = false;

  constructor(manager: ModelManager, settings: ResolvedServerOptions) {
    this.#manager = manager;
    this.#settings = settings;
    this.#schedule();
  }

  stop(): void {
    this.#isStopped = true;
    clearTimeout(this.#timer);
  }

  #schedule(): void {
    if (this.#isStopped) return;
    const delay = pollDelayMs(this.#settings.repositoryPollSecs * 1000, this.#pending.size > 0);
    const poll = () => this.#poll().catch((error) => this.#log(error));
    this.#timer = setTimeout(() => poll().then(() => this.#schedule()), delay).unref();
  }

  async #poll(): Promise<void> {
    const pending = this.#pending;
    this.#pending = new Map();
    this.#errors = { current: new Set(), previous: this.#errors.current };
    const folders = new Map((await this.#manager.scan()).map((folder) => [folder.name, folder]));
    const names = modelsToPoll([...folders.keys()], this.#manager.registry.all(), this.#settings.models);
    const poll = (name: string) =>
      this.#pollModel(name, folders.get(name), pending.get(name)).catch((error) => this.#log(error));
    const isRemote = (name: string) => folders.get(name)?.remote !== undefined;
    const local = names.filter((name) => !isRemote(name)).values();
    const polls = Array.from({ length: LOCAL_POLLS_AT_ONCE }, async () => {
      for (const name of local) await poll(name);
    });
    // A bucket has its own limit on listings.
    await forEachInSlices(names.filter(isRemote), (name) => polls.push(poll(name)));
    await Promise.all(polls);
  }

  async #pollModel(
    name: string,
    folder: ModelFolder | undefined,
    pendingFingerprint: string | undefined,
  ): Promise<void> {
    const manager = this.#manager;
    const fingerprint = folder ? await fingerprintOf(folder) : REMOVED;
    const seen = { fingerprint, pendingFingerprint, isBusy: manager.isBusy(name) };
    const decision = decidePoll(manager.registry.get(name), seen, performance.now());
    if (decision === 'wait') this.#pending.set(name, fingerprint);
    // Loads and unloads are not awaited, so that a slow one does not delay the next poll.
    if (decision === 'unload') manager.unload(name, 'removed').catch((error) => this.#log(error));
    if (decision === 'load' && folder)
      manager.loadFolder(folder, { polledFingerprint: fingerprint }).catch((error) => this.#log(error));
  }

  /** Logs an error once, however many polls in a row it recurs in. A failed load has already logged its own. */
  #log(error: unknown): void {
    if (error instanceof LoadError || this.#isStopped) return;
    const message = messageOf(error);
    const { current, previous } = this.#errors;
    if (!current.has(message) && !previous.has(message))
      this.#settings.logger.error(`polling failed, and the loaded models go on serving: ${message}`);
    current.add(message);
  }
}
