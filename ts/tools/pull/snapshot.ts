/** A model's repository on the hub, at one commit, so that its files belong together. */

import { createWriteStream } from 'node:fs';
import { mkdir } from 'node:fs/promises';
import { dirname } from 'node:path';
import { text } from 'node:stream/consumers';
import { pipeline } from 'node:stream/promises';
import { invalid, messageOf } from '../../base/errors.js';
import { isRecord } from '../../base/rules.js';
import { download, type RemoteFile } from './download.js';
import type { HubClient } from './hub.js';

/** Called as a file arrives, first with no bytes and last with `isDone`. */
export type DownloadProgressCallback = (file: RemoteFile, received: number, isDone: boolean) => void;

const TRAINED_WEIGHTS = /(\.(safetensors|h5|msgpack|ckpt|pth?)|(^|\/)(pytorch|adapter)_model[^/]*\.bin)$/;

export function isModelId(id: string): boolean {
  return /^\w[\w.-]*\/\w[\w.-]*$/.test(id);
}

/** The files of a hub repository at one commit. */
export class Snapshot {
  readonly id: string;
  readonly commit: string;
  /** The hub's tag for the model's task, such as `text-classification`. */
  readonly task: string | undefined;
  readonly files = new Map<string, RemoteFile>();
  readonly #hub: HubClient;
  readonly #base: string | undefined;

  private constructor(hub: HubClient, id: string, commit: string, info: Record<string, unknown>) {
    this.#hub = hub;
    this.id = id;
    this.commit = commit;
    this.task = typeof info.pipeline_tag === 'string' ? info.pipeline_tag : undefined;
    const [base, ...more] = [isRecord(info.cardData) ? info.cardData.base_model : []].flat();
    const isTrained = [info.tags].flat().some((tag) => /^base_model:(finetune|adapter|merge):/.test(String(tag)));
    this.#base = typeof base === 'string' && isModelId(base) && more.length === 0 && !isTrained ? base : undefined;
  }

  static async open(hub: HubClient, id: string, revision = 'main'): Promise<Snapshot> {
    const request = { subject: revision === 'main' ? id : `${id} at ${revision}` };
    const { value: info } = await hub.json(`/api/models/${id}/revision/${encodeURIComponent(revision)}`, request);
    if (!isRecord(info) || typeof info.sha !== 'string' || !/^\w+$/.test(info.sha)) throw hub.notAHub(id);
    const snapshot = new Snapshot(hub, id, info.sha, info);
    for (let page: string | undefined = `/api/models/${id}/tree/${info.sha}?recursive=true`; page; ) {
      const { value: entries, next }: Awaited<ReturnType<HubClient['json']>> = await hub.json(page, request);
      if (!Array.isArray(entries)) throw hub.notAHub(id);
      for (const entry of entries.filter(isRecord)) snapshot.#list(entry);
      page = next;
    }
    return snapshot;
  }

  /**
   * The model that this is a conversion of. One that it was trained from does not count. The hub tags a fine-tune as
   * `quantized` once it has an ONNX file, so weights in a training framework's format are what tell the two apart.
   */
  get original(): string | undefined {
    return [...this.files.keys()].some((path) => TRAINED_WEIGHTS.test(path)) ? undefined : this.#base;
  }

  async readJson(file: RemoteFile): Promise<unknown> {
    const content = await text(download(this.#hub, file));
    try {
      // Python writes NaN and Infinity, which JSON does not allow.
      return JSON.parse(content.replaceAll(/(?<=[:[,]\s*)(-?Infinity|NaN)(?=\s*[,\]}])/g, 'null'));
    } catch (error) {
      throw invalid(`${file.path} of ${this.id} is not JSON: ${messageOf(error)}`);
    }
  }

  async save(file: RemoteFile, target: string, progress: DownloadProgressCallback): Promise<void> {
    await mkdir(dirname(target), { recursive: true });
    let received = 0;
    const counting = async function* (chunks: AsyncIterable<Uint8Array>) {
      for await (const chunk of chunks) {
        progress(file, received, false);
        received += chunk.length;
        yield chunk;
      }
    };
    // Flushed, so that a power cut cannot leave a published model with part of its file.
    await pipeline(counting(download(this.#hub, file)), createWriteStream(target, { flush: true }));
    progress(file, received, true);
  }

  #list({ type, path, size, oid, lfs }: Record<string, unknown>): void {
    if (type !== 'file' || typeof path !== 'string') return;
    const [kind, hex, length] = isRecord(lfs) ? (['sha256', lfs.oid, 64] as const) : (['git', oid, 40] as const);
    const hasSize = typeof size === 'number';
    const hasDigest = typeof hex === 'string' && new RegExp(`^[\\da-f]{${length}}$`).test(hex);
    this.files.set(path, {
      path,
      url: `/${this.id}/resolve/${this.commit}/${path.split('/').map(encodeURIComponent).join('/')}`,
      size: hasSize ? size : undefined,
      digest: hasDigest && hasSize ? { kind, hex } : undefined,
    });
  }
}
