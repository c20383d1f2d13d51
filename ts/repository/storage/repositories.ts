/** All of a server's repositories, on the disk or in buckets. */

import type { DiagnosticCollector } from '../../base/diagnostic.js';
import type { Settings } from '../../options/options.js';
import type { ModelFolder } from '../folder.js';
import { scanRepositories } from '../scan.js';
import { reportTo } from './error.js';
import { type LocalCopy, type TemporaryFolder, trackCopy } from './folder.js';
import { RemoteRepository } from './repository.js';
import { isUrl, parseUrl } from './url.js';

const BY_SETTINGS = new WeakMap<Settings, Repositories>();

export class Repositories {
  readonly #settings: Settings;
  readonly #remotes = new Map<string, RemoteRepository>();
  readonly #copies = new Set<LocalCopy>();
  readonly #stop = new AbortController();

  private constructor(settings: Settings) {
    this.#settings = settings;
  }

  /**
   * The one instance for a server's settings, so that its first scan and its model manager share connections and
   * copies.
   */
  static of(settings: Settings): Repositories {
    const repositories = BY_SETTINGS.get(settings) ?? new Repositories(settings);
    BY_SETTINGS.set(settings, repositories);
    return repositories;
  }

  /** Lists the models of all repositories, without downloading any. */
  async scan(report: DiagnosticCollector): Promise<ModelFolder[]> {
    const named = this.#settings.modelRepository;
    const urls = named.filter(isUrl);
    const paths = named.filter((path) => !isUrl(path));
    const local = urls.length === 0 || paths.length > 0 ? await scanRepositories(paths, report) : [];
    await Promise.all(urls.map((url) => this.#add(url).catch(reportTo(report))));
    const inUse = [...this.#remotes.keys()];
    const scans = [...this.#remotes.values()].map((remote) => remote.scan(inUse, report).catch(reportTo(report)));

    const found = new Map(local.map((folder) => [folder.name, folder]));
    for (const folder of (await Promise.all(scans)).flatMap((folders) => folders ?? [])) {
      const first = found.get(folder.name);
      found.set(folder.name, first ? { ...first, namesakes: [...first.namesakes, folder.path] } : folder);
    }
    return [...found.values()];
  }

  /**
   * Takes ownership of the files that were uploaded for model `name`, so that they are removed at shutdown at the
   * latest.
   */
  adopt(files: TemporaryFolder, name: string): LocalCopy {
    return trackCopy(files, name, this.#copies);
  }

  /** Fails every listing and download, now and later. */
  interrupt(): void {
    this.#stop.abort();
  }

  /** Removes all local copies. Call it only once no model is loaded. */
  async removeCopies(): Promise<void> {
    await Promise.all([...this.#copies].map((copy) => copy.release()));
  }

  async #add(given: string): Promise<void> {
    const url = parseUrl(given);
    if (!this.#remotes.has(url.text))
      this.#remotes.set(url.text, new RemoteRepository(url, this.#settings, this.#stop.signal, this.#copies));
  }
}
