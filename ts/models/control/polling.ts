/** Poll mode: follows the repositories, and acts on a change only once it has stopped changing. */

import { LoadError, messageOf } from '../../base/errors.js';
import type { Settings } from '../../options/options.js';
import { fingerprint } from '../../repository/contents.js';
import type { ModelManager } from './manager.js';

/** How long a changed folder must stay as it is, unless the polls are closer than this. */
const SETTLE_MS = 3000;

/** Stands for the fingerprint of a folder that is gone. */
const GONE = 'gone';

export class Poller {
  readonly #manager: ModelManager;
  readonly #settings: Settings;
  /** What the last scan saw of the models that had changed. */
  #unsettled = new Map<string, string>();
  /** Those of this poll and the last. */
  #problems = { now: new Set<string>(), before: new Set<string>() };
  #timer: NodeJS.Timeout | undefined;
  #isStopped = false;

  constructor(manager: ModelManager, settings: Settings) {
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
    const delay = Math.min(
      this.#settings.repositoryPollSecs * 1000,
      this.#unsettled.size > 0 ? SETTLE_MS : 2 ** 31 - 1,
    );
    const poll = () => this.#poll().catch((error) => this.#report(error));
    this.#timer = setTimeout(() => poll().then(() => this.#schedule()), delay).unref();
  }

  async #poll(): Promise<void> {
    const manager = this.#manager;
    const before = this.#unsettled;
    const { models } = this.#settings;
    this.#unsettled = new Map();
    this.#problems = { now: new Set(), before: this.#problems.now };
    const folders = new Map((await manager.scan()).map((folder) => [folder.name, folder]));
    const fromFolders = manager.registry.all().filter(({ triedFingerprint }) => triedFingerprint);
    const names = new Set([...folders.keys(), ...fromFolders.map(({ status }) => status.name)]);
    const follow = async (name: string) => {
      const folder = folders.get(name);
      const now = folder ? await fingerprint(folder) : GONE;
      const isTried = now === manager.registry.get(name)?.triedFingerprint && !manager.isDueAgain(name);
      if (manager.isBusy(name) || isTried) return;
      if (before.get(name) !== now) this.#unsettled.set(name, now);
      // Not awaited, so that one slow load holds up no other change.
      else if (folder) manager.loadFolder(folder, { settled: now }).catch((error) => this.#report(error));
      else manager.unload(name, 'removed').catch((error) => this.#report(error));
    };
    const followed = [...names].filter((name) => !models || models.includes(name));
    await Promise.all(followed.map((name) => follow(name).catch((error) => this.#report(error))));
  }

  /** Once, however long it lasts. A failed load has logged itself. */
  #report(error: unknown): void {
    if (error instanceof LoadError || this.#isStopped) return;
    const problem = messageOf(error);
    const { now, before } = this.#problems;
    if (!now.has(problem) && !before.has(problem))
      this.#settings.logger.error(`polling failed, and the loaded models go on serving: ${problem}`);
    now.add(problem);
  }
}
