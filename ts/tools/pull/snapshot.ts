/** A model's repository on the hub, at one commit, so that its files belong together. */

import { text } from 'node:stream/consumers';
import { staysWithin } from '../../base/files.js';
import { isRecord } from '../../base/rules.js';
import { download, type HubFileInfo } from './download.js';
import type { DownloadCache } from './download-cache.js';
import type { HubClient } from './hub.js';
import { ModelSource } from './source.js';

/** The files of a hub repository at one commit. */
export class HubRepositorySnapshot extends ModelSource {
  readonly files = new Map<string, HubFileInfo>();
  readonly #hub: HubClient;
  readonly #downloads: DownloadCache;

  private constructor(hub: HubClient, downloads: DownloadCache, id: string, info: Record<string, unknown>) {
    super(id, String(info.sha), {
      task: info.pipeline_tag,
      baseModel: isRecord(info.cardData) ? info.cardData.base_model : undefined,
      isTrained: [info.tags].flat().some((tag) => /^base_model:(finetune|adapter|merge):/.test(String(tag))),
    });
    this.#hub = hub;
    this.#downloads = downloads;
  }

  static async open(
    hub: HubClient,
    downloads: DownloadCache,
    id: string,
    revision = 'main',
  ): Promise<HubRepositorySnapshot> {
    const request = { subject: revision === 'main' ? id : `${id} at ${revision}` };
    const { value: info } = await hub.json(`/api/models/${id}/revision/${encodeURIComponent(revision)}`, request);
    if (!isRecord(info) || typeof info.sha !== 'string' || !/^\w+$/.test(info.sha)) throw hub.notAHub(id);
    const snapshot = new HubRepositorySnapshot(hub, downloads, id, info);
    for (let page: string | undefined = `/api/models/${id}/tree/${info.sha}?recursive=true`; page; ) {
      const { value: entries, next }: Awaited<ReturnType<HubClient['json']>> = await hub.json(page, request);
      if (!Array.isArray(entries)) throw hub.notAHub(id);
      for (const entry of entries.filter(isRecord)) snapshot.#list(entry);
      page = next;
    }
    return snapshot;
  }

  save(file: HubFileInfo, target: string): Promise<void> {
    return this.#downloads.save(this.#hub, file, target);
  }

  protected readText(file: HubFileInfo): Promise<string> {
    return text(download(this.#hub, file));
  }

  #list({ type, path, size, oid, lfs }: Record<string, unknown>): void {
    if (type !== 'file' || typeof path !== 'string' || !staysWithin(path)) return;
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
