/** Finds a model's config files: beside its ONNX file, elsewhere in its source, or in the model it was converted from. */

import { posix } from 'node:path';
import { codeOf, invalid, messageOf } from '../../base/errors.js';
import { isRecord } from '../../base/rules.js';
import type { ModelSource, SourceFile } from './source.js';

/** A file, and the source that has it. */
export interface FileInSnapshot {
  source: ModelSource;
  file: SourceFile;
}

/** Opens the model on the hub that another was converted from. Gives undefined if it is not to be had. */
export type OriginalOpener = (id: string) => Promise<ModelSource | undefined>;

interface FinderOptions {
  openOriginal: OriginalOpener;
  warn(message: string): void;
}

/** Finds and reads the config files of one model. */
export class ConfigFinder {
  /** Each hub repository that a file was taken from, with its commit. */
  readonly commits = new Map<string, string>();
  /** The files that the original lists but does not hand out, as a gated model does, with the hub's answers. */
  readonly withheld = new Map<string, string>();
  readonly #options: FinderOptions;
  /** The model's own source, after its export if it has one. */
  readonly #sources: ModelSource[];
  readonly #source: ModelSource;
  readonly #onnxFolders: string[];
  /** The folders to search in any source, in order, after the ONNX file's own. */
  readonly #folders = ['.'];
  #original: Promise<ModelSource | undefined> | undefined;

  constructor(source: ModelSource, onnxFolder: string | undefined, options: FinderOptions) {
    this.#options = options;
    this.#source = source;
    this.#sources = [source];
    this.#onnxFolders = onnxFolder ? [onnxFolder] : [];
    this.#record(source);
  }

  /** Makes later searches begin with the files that an export wrote. */
  addExport(exported: ModelSource): void {
    this.#sources.unshift(exported);
  }

  /** Makes later searches look in `folder` before the top of a repository. */
  prefer(folder: string): void {
    this.#folders.unshift(folder);
  }

  /** The first of `names` that the model's own repository has, or else that its original has. */
  async find(...names: string[]): Promise<FileInSnapshot | undefined> {
    const search = (source: ModelSource, folders: string[]) =>
      folders
        .flatMap((folder) => names.flatMap((name) => source.files.get(posix.join(folder, name)) ?? []))
        .map((file) => ({ source, file }));
    const [own] = this.#sources.flatMap((source) => search(source, [...this.#onnxFolders, ...this.#folders]));
    if (own) return own;
    const original = await this.original();
    return original && search(original, this.#folders)[0];
  }

  async readJson(...names: string[]): Promise<unknown> {
    const found = await this.find(...names);
    if (!found) return undefined;
    const { source, file } = found;
    try {
      const value = await source.readJson(file);
      this.#record(source);
      return value;
    } catch (error) {
      if (this.#sources.includes(source) || codeOf(error) !== 'NOT_FOUND') throw error;
      if (!this.withheld.has(file.path))
        this.#options.warn(`going on without ${file.path} of the original, ${source.id}: ${messageOf(error)}`);
      this.withheld.set(file.path, messageOf(error));
      return undefined;
    }
  }

  async save({ source, file }: FileInSnapshot, target: string): Promise<void> {
    await source.save(file, target);
    this.#record(source);
  }

  /** Reads the first of `names` as a JSON object, which is empty if there is no such file. */
  async readObject(...names: string[]): Promise<Record<string, unknown>> {
    const value = (await this.readJson(...names)) ?? {};
    if (isRecord(value)) return value;
    throw invalid(`${names[0]} of ${this.#source.id} is not a JSON object`);
  }

  /** The model that this one is a conversion of, if there is one. */
  async original(): Promise<ModelSource | undefined> {
    const id = this.#source.original;
    if (id) this.#original ??= this.#options.openOriginal(id);
    return this.#original;
  }

  #record({ id, commit }: ModelSource): void {
    if (commit) this.commits.set(id, commit);
  }
}
