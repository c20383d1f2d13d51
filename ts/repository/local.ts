/** A repository on the disk. */

import { stat } from 'node:fs/promises';
import { join } from 'node:path';
import type { DiagnosticCollector } from '../base/diagnostic.js';
import { kindOf } from '../base/files.js';
import { reportThrown } from './access.js';
import type { ModelProbeResult, RepositoryScanResult, ScannableRepository } from './indexed.js';
import { NO_MODELS, scanRepository } from './scan.js';

/** Matches the names that no other name normalises to: ASCII, without the three characters that have a second form. */
const HAS_ONE_FORM = /^[^\P{ASCII}K;`]+$/u;

export class LocalRepository implements ScannableRepository {
  readonly #path: string;

  constructor(path: string) {
    this.#path = path;
  }

  async scan(report: DiagnosticCollector): Promise<RepositoryScanResult> {
    const thrown = (error: unknown) => reportThrown(error, 'unreadable', report);
    return (await scanRepository(this.#path, report).catch(thrown)) ?? NO_MODELS;
  }

  async probe(name: string): Promise<ModelProbeResult> {
    if (name !== name.normalize()) return 'absent';
    try {
      if (!HAS_ONE_FORM.test(name))
        return (await this.#hasFolder(name)) || (await this.#hasFolder(name.normalize('NFD'))) ? 'present' : 'absent';
      if (!(await this.#hasFolder(name))) return 'absent';
      // On a file system that ignores case, the folder may be spelled otherwise than the name.
      const otherCase = name === name.toUpperCase() ? name.toLowerCase() : name.toUpperCase();
      if (otherCase !== name && (await this.#hasFolder(otherCase))) return 'present';
      return { name, path: join(this.#path, name), namesakes: [] };
    } catch (error) {
      return (error as NodeJS.ErrnoException).code === 'ENAMETOOLONG' ? 'absent' : 'unknown';
    }
  }

  async stamp(): Promise<string> {
    const stats = await stat(this.#path, { bigint: true }).catch(() => undefined);
    // The link count tells apart changes that fall within one tick of the file system's clock.
    return `${[stats?.dev, stats?.ino, stats?.nlink, stats?.mtimeNs, stats?.ctimeNs]}`;
  }

  async #hasFolder(name: string): Promise<boolean> {
    return (await kindOf(join(this.#path, name))) === 'folder';
  }
}
