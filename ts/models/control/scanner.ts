import { DiagnosticCollector } from '../../base/diagnostic.js';
import { NereidError } from '../../base/errors.js';
import type { ModelFolder } from '../../repository/folder.js';
import type { RepositorySet } from '../../repository/storage/repositories.js';

/** Finds the model folders of a running server's repositories. Each call throws if a repository cannot be read. */
export class RepositoryScanner {
  readonly #repositories: RepositorySet;

  constructor(repositories: RepositorySet) {
    this.#repositories = repositories;
  }

  /** Every folder, as they are now. */
  scan(): Promise<ModelFolder[]> {
    return throwIfFailed((report) => this.#repositories.scan(report));
  }

  /** The folder of model `name`, if there is one. */
  lookUp(name: string): Promise<ModelFolder | undefined> {
    return throwIfFailed((report) => this.#repositories.find(name, report));
  }

  /** The folder of model `name`. It throws `NOT_FOUND`, with the nearest name, if there is none. */
  async find(name: string, opening = 'Request for unknown model'): Promise<ModelFolder> {
    const folder = await this.lookUp(name);
    if (folder) return folder;
    const shown = name.slice(0, 200);
    const meant = await this.#repositories.nearestName(shown);
    const problem = `'${shown}' is not found in the repository${meant ? `; did you mean '${meant}'?` : ''}`;
    throw new NereidError('NOT_FOUND', `${opening}: ${problem}`);
  }
}

async function throwIfFailed<T>(read: (report: DiagnosticCollector) => Promise<T>): Promise<T> {
  const report = new DiagnosticCollector();
  const result = await read(report);
  if (!report.failed) return result;
  throw new NereidError('UNAVAILABLE', report.errors.map(({ message }) => message).join('; '));
}
