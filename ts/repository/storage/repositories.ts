/** All of a server's repositories, on the disk or in buckets. */

import { DiagnosticCollector } from '../../base/diagnostic.js';
import { nearest } from '../../base/suggest.js';
import { forEachInSlices } from '../../base/time-slices.js';
import type { ResolvedServerOptions } from '../../options/options.js';
import type { ModelFolder } from '../folder.js';
import { type FoldersAndDiagnostics, IndexedRepository } from '../indexed.js';
import { LocalRepository } from '../local.js';
import { repositoryPaths } from '../scan.js';
import { reportTo } from './error.js';
import { type LocalModelCopy, type TemporaryFolder, trackCopy } from './folder.js';
import { RemoteRepository } from './repository.js';
import { isUrl, parseUrl } from './url.js';

const BY_SETTINGS = new WeakMap<ResolvedServerOptions, RepositorySet>();

/** All of a server's repositories, local and remote. */
export class RepositorySet {
  readonly #settings: ResolvedServerOptions;
  readonly #locals = new Map<string, IndexedRepository>();
  readonly #remotes = new Map<string, IndexedRepository>();
  readonly #copies = new Set<LocalModelCopy>();
  readonly #stop = new AbortController();

  private constructor(settings: ResolvedServerOptions) {
    this.#settings = settings;
  }

  /**
   * The one instance for a server's settings, so that its first scan and its model manager share connections and
   * copies.
   */
  static of(settings: ResolvedServerOptions): RepositorySet {
    const repositories = BY_SETTINGS.get(settings) ?? new RepositorySet(settings);
    BY_SETTINGS.set(settings, repositories);
    return repositories;
  }

  /** Lists the models of all repositories, without downloading any. */
  scan(report: DiagnosticCollector): Promise<ModelFolder[]> {
    return this.#gather((repository) => repository.scan(), report);
  }

  /** The folder that a scan would give for model `name`. Its cost does not depend on the number of models. */
  async find(name: string, report: DiagnosticCollector): Promise<ModelFolder | undefined> {
    const [folder] = await this.#gather((repository) => repository.find(name), report);
    return folder;
  }

  /** The model that `word` is most likely a typo of, among those that the last scans found. */
  async nearestName(word: string): Promise<string | undefined> {
    const repositories = await this.#open(new DiagnosticCollector());
    return nearest(word, (await Promise.all(repositories.map((repository) => repository.namesAround(word)))).flat());
  }

  /**
   * Takes ownership of the files that were uploaded for model `name`, so that they are removed at shutdown at the
   * latest.
   */
  adopt(files: TemporaryFolder, name: string): LocalModelCopy {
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

  /** Reads every repository, and makes one folder with namesakes of those that share a name. */
  async #gather(
    read: (repository: IndexedRepository) => Promise<FoldersAndDiagnostics>,
    report: DiagnosticCollector,
  ): Promise<ModelFolder[]> {
    const found = new Map<string, ModelFolder>();
    for (const { folders, diagnostics } of await Promise.all((await this.#open(report)).map(read))) {
      report.adopt(diagnostics);
      await forEachInSlices(folders, (folder) => {
        const first = found.get(folder.name);
        found.set(folder.name, first ? { ...first, namesakes: [...first.namesakes, folder.path] } : folder);
      });
    }
    return [...found.values()];
  }

  /** The repositories, with those on the disk first. */
  async #open(report: DiagnosticCollector): Promise<IndexedRepository[]> {
    const named = this.#settings.modelRepository;
    const urls = named.filter(isUrl);
    const paths = named.filter((path) => !isUrl(path));
    const local = urls.length === 0 || paths.length > 0 ? await repositoryPaths(paths, report) : [];
    await Promise.all(urls.map((url) => this.#addRemote(url).catch(reportTo(report))));
    return [...local.map((path) => this.#local(path)), ...this.#remotes.values()];
  }

  #local(path: string): IndexedRepository {
    const repository = this.#locals.get(path) ?? new IndexedRepository(new LocalRepository(path));
    this.#locals.set(path, repository);
    return repository;
  }

  async #addRemote(given: string): Promise<void> {
    const url = parseUrl(given);
    if (this.#remotes.has(url.text)) return;
    const inUse = () => [...this.#remotes.keys()];
    const remote = new RemoteRepository(url, this.#settings, this.#stop.signal, this.#copies, inUse);
    this.#remotes.set(url.text, new IndexedRepository(remote));
  }
}
