/** Finds one model of a repository by its name, without listing the others. */

import { type Diagnostic, DiagnosticCollector } from '../base/diagnostic.js';
import { shareRuns } from '../base/shared-runs.js';
import { forEachInSlices } from '../base/time-slices.js';
import type { ModelFolder } from './folder.js';
import { isClutter } from './layout.js';
import { SimilarNameIndex } from './similar-names.js';

/** A lookup starts a scan in the background if the last is older than this, since a stamp may miss a change. */
const MAX_SCAN_AGE_MS = 60_000;

/** With more probes than this under way, further lookups share one scan. In a bucket, each probe is a billed request. */
const MAX_PROBES = 16;

/** A repository on the disk or in a bucket. */
export interface ScannableRepository {
  /** Lists every model. Failures go to `report`. */
  scan(report: DiagnosticCollector): Promise<RepositoryScanResult>;
  /** Looks for the folder called `name`, which is one segment of a path. Failures go to `report`. */
  probe(name: string, report: DiagnosticCollector): Promise<ModelProbeResult>;
  /** A value that is cheap to read, and usually changes when a model is added or removed. */
  stamp(): Promise<string>;
}

export interface RepositoryScanResult {
  folders: ModelFolder[];
  /** Whether the models are the repository's own folders. They are not if it is one model's folder, or has no model. */
  hasModelFolders: boolean;
}

/**
 * The model's folder, if it is certainly the only one of its name. `present` and `absent` count only if a scan agrees,
 * and `unknown` calls for a new scan.
 */
export type ModelProbeResult = ModelFolder | 'present' | 'absent' | 'unknown';

/** The folders that a scan or a lookup found, and the problems that it met. */
export interface FoldersAndDiagnostics {
  folders: readonly ModelFolder[];
  diagnostics: readonly Diagnostic[];
}

/** What a scan learned, for the lookups after it. */
interface ScanIndex {
  byName: Map<string, ModelFolder[]>;
  stamp: string;
  /** When the next scan is due, on a monotonic clock. */
  staleAt: number;
}

/**
 * A repository with an index of its last scan. Every lookup probes the repository itself, so it sees a model that was
 * just added or removed, even on a file system that keeps no times for folders.
 */
export class IndexedRepository {
  readonly #source: ScannableRepository;
  /** Unset unless the last scan succeeded and found model folders. */
  #index: ScanIndex | undefined;
  #similar = new SimilarNameIndex([]);
  #probes = 0;

  constructor(source: ScannableRepository) {
    this.#source = source;
  }

  /** Every folder, as they are now. */
  readonly scan = shareRuns(() => this.#scan());

  /** The folders of model `name`, as they are now. There are several if their names differ only in Unicode form. */
  async find(name: string): Promise<FoldersAndDiagnostics> {
    const report = new DiagnosticCollector();
    const folders = this.#index && (await this.#findIndexed(name, this.#index, report));
    if (folders || report.failed) return { folders: folders ?? [], diagnostics: report.diagnostics };
    const scanned = await this.scan();
    return { ...scanned, folders: scanned.folders.filter((folder) => folder.name === name) };
  }

  /** The names from the last scan that are worth comparing with `word`, if that is a typo. */
  namesAround(word: string): Promise<string[]> {
    return this.#similar.around(word);
  }

  /** Returns undefined if only a new scan can tell. */
  async #findIndexed(name: string, index: ScanIndex, report: DiagnosticCollector): Promise<ModelFolder[] | undefined> {
    if (performance.now() > index.staleAt) {
      index.staleAt = Infinity;
      // A failed scan leaves no index, so the next lookup meets the failure itself.
      this.scan().catch(() => {});
    }
    const probed = canNameFolder(name) ? await this.#probe(name, report) : 'absent';
    if (typeof probed === 'object') return [probed];
    const known = index.byName.get(name);
    const agrees = probed === (known ? 'present' : 'absent');
    return agrees && (await this.#source.stamp()) === index.stamp ? (known ?? []) : undefined;
  }

  async #probe(name: string, report: DiagnosticCollector): Promise<ModelProbeResult> {
    if (this.#probes === MAX_PROBES) return 'unknown';
    this.#probes++;
    return this.#source.probe(name, report).finally(() => this.#probes--);
  }

  async #scan(): Promise<FoldersAndDiagnostics> {
    const report = new DiagnosticCollector();
    let index: ScanIndex | undefined;
    try {
      // The stamp is read first, so that a change during the scan outdates it.
      const stamp = await this.#source.stamp();
      const { folders, hasModelFolders } = await this.#source.scan(report);
      const byName = new Map<string, ModelFolder[]>();
      await forEachInSlices(folders, (folder) => byName.set(folder.name, [...(byName.get(folder.name) ?? []), folder]));
      if (hasModelFolders && !report.failed) index = { byName, stamp, staleAt: performance.now() + MAX_SCAN_AGE_MS };
      const names = [...byName.keys()];
      if (!this.#similar.covers(names)) this.#similar = new SimilarNameIndex(names);
      return { folders, diagnostics: report.diagnostics };
    } finally {
      this.#index = index;
    }
  }
}

/** Whether a scan could give this name. Any other is never joined to a path, so a name cannot leave the repository. */
function canNameFolder(name: string): boolean {
  return /^[^/\0\p{Cs}]{1,255}$/u.test(name) && !isClutter(name);
}
