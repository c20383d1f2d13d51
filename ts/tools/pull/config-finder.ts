/**
 * Finds an ONNX model's config files: beside it, elsewhere in its hub repository, or in that of the model it was
 * converted from.
 */

import { posix } from 'node:path';
import { codeOf, invalid } from '../../base/errors.js';
import { isRecord } from '../../base/rules.js';
import type { RemoteFile } from './download.js';
import type { HubClient } from './hub.js';
import { Snapshot } from './snapshot.js';

/** A file, and the hub repository that has it. */
export interface FoundFile {
  snapshot: Snapshot;
  file: RemoteFile;
}

/** Finds and reads the config files of one ONNX model on the hub. */
export class ConfigFinder {
  /** Each repository that a file was taken from, with its commit. */
  readonly sources = new Map<string, string>();
  readonly #hub: HubClient;
  readonly #snapshot: Snapshot;
  readonly #folder: string;
  /** The folders to search in either repository, in order, after the ONNX file's own. */
  readonly #folders = ['.'];
  #original: Promise<Snapshot | undefined> | undefined;

  constructor(hub: HubClient, snapshot: Snapshot, onnx: RemoteFile) {
    this.#hub = hub;
    this.#snapshot = snapshot;
    this.#folder = posix.dirname(onnx.path);
    this.sources.set(snapshot.id, snapshot.commit);
  }

  /** Makes later searches look in `folder` before the top of a repository. */
  prefer(folder: string): void {
    this.#folders.unshift(folder);
  }

  /** The first of `names` that the model's own repository has, or else that its original has. */
  async find(...names: string[]): Promise<FoundFile | undefined> {
    const search = (snapshot: Snapshot, folders: string[]) => {
      const paths = folders.flatMap((folder) => names.map((name) => posix.join(folder, name)));
      const [file] = paths.flatMap((path) => snapshot.files.get(path) ?? []);
      if (file) this.sources.set(snapshot.id, snapshot.commit);
      return file && { snapshot, file };
    };
    const own = search(this.#snapshot, [this.#folder, ...this.#folders]);
    if (own) return own;
    this.#original ??= this.#openOriginal();
    const original = await this.#original;
    return original && search(original, this.#folders);
  }

  async readJson(...names: string[]): Promise<unknown> {
    const found = await this.find(...names);
    return found?.snapshot.readJson(found.file);
  }

  /** Reads the first of `names` as a JSON object, which is empty if there is no such file. */
  async readObject(...names: string[]): Promise<Record<string, unknown>> {
    const value = (await this.readJson(...names)) ?? {};
    if (isRecord(value)) return value;
    throw invalid(`${names[0]} of ${this.#snapshot.id} is not a JSON object`);
  }

  async #openOriginal(): Promise<Snapshot | undefined> {
    const { original } = this.#snapshot;
    if (!original) return undefined;
    return Snapshot.open(this.#hub, original).catch((error) => {
      if (codeOf(error) !== 'NOT_FOUND') throw error;
      return undefined;
    });
  }
}
