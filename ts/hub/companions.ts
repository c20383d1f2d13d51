/** The files that describe an ONNX model: beside it, at the top of its repository, or in the original's. */

import { posix } from 'node:path';
import { codeOf, invalid } from '../errors.js';
import { isRecord } from '../rules.js';
import type { RemoteFile } from './download.js';
import type { Hub } from './hub.js';
import { Snapshot } from './snapshot.js';

export interface Found {
  snapshot: Snapshot;
  file: RemoteFile;
}

export class Companions {
  /** Each repository that a file was taken from, with its commit. */
  readonly sources = new Map<string, string>();
  readonly #hub: Hub;
  readonly #snapshot: Snapshot;
  readonly #folder: string;
  #original: Promise<Snapshot | undefined> | undefined;

  constructor(hub: Hub, snapshot: Snapshot, onnx: RemoteFile) {
    this.#hub = hub;
    this.#snapshot = snapshot;
    this.#folder = posix.dirname(onnx.path);
    this.sources.set(snapshot.id, snapshot.commit);
  }

  async find(name: string): Promise<Found | undefined> {
    const { files } = this.#snapshot;
    const own = files.get(posix.join(this.#folder, name)) ?? files.get(name);
    if (own) return { snapshot: this.#snapshot, file: own };
    this.#original ??= this.#openOriginal();
    const snapshot = await this.#original;
    const file = snapshot?.files.get(name);
    if (!snapshot || !file) return undefined;
    this.sources.set(snapshot.id, snapshot.commit);
    return { snapshot, file };
  }

  async readJson(name: string): Promise<unknown> {
    const found = await this.find(name);
    return found?.snapshot.readJson(found.file);
  }

  /** Empty if there is no such file. */
  async readObject(name: string): Promise<Record<string, unknown>> {
    const value = (await this.readJson(name)) ?? {};
    if (isRecord(value)) return value;
    throw invalid(`${name} of ${this.#snapshot.id} is not a JSON object`);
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
