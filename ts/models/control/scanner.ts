import { DiagnosticCollector } from '../../base/diagnostic.js';
import { NereidError } from '../../base/errors.js';
import { nearest } from '../../base/suggest.js';
import type { ModelFolder } from '../../repository/folder.js';
import type { Repositories } from '../../repository/storage/repositories.js';

/** Lists the model folders of a running server's repositories, one scan at a time. */
export class RepositoryScanner {
  readonly #repositories: Repositories;
  /** The scan that has been asked for and has not started yet. */
  #nextScan: Promise<ModelFolder[]> | undefined;
  #runningScan: Promise<unknown> = Promise.resolve();

  constructor(repositories: Repositories) {
    this.#repositories = repositories;
  }

  /** The folders as they are now. Callers who arrive during a scan share the next one, since this one may be stale. */
  scan(): Promise<ModelFolder[]> {
    this.#nextScan ??= this.#scanNext();
    return this.#nextScan;
  }

  /** The folder of model `name`. It throws `NOT_FOUND`, with the nearest name, if there is none. */
  async find(name: string): Promise<ModelFolder> {
    const folders = await this.scan();
    const folder = folders.find((found) => found.name === name);
    if (folder) return folder;
    const shown = name.slice(0, 200);
    const names = folders.map((found) => found.name);
    const meant = nearest(shown, names);
    const problem = `'${shown}' is not found in the repository${meant ? `; did you mean '${meant}'?` : ''}`;
    throw new NereidError('NOT_FOUND', `Request for unknown model: ${problem}`);
  }

  async #scanNext(): Promise<ModelFolder[]> {
    await this.#runningScan;
    this.#nextScan = undefined;
    const report = new DiagnosticCollector();
    const scanning = this.#repositories.scan(report);
    this.#runningScan = scanning.catch(() => {});
    const folders = await scanning;
    if (!report.failed) return folders;
    throw new NereidError('UNAVAILABLE', report.errors.map(({ message }) => message).join('; '));
  }
}
