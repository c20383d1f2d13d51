/** Finds the models of a repository in a bucket, from the top level of its keys. */

import { basename, dirname } from 'node:path';
import type { DiagnosticCollector } from '../../base/diagnostic.js';
import { DEFAULT_FILES } from '../../config/platforms.js';
import type { StoreListing } from '../../native/addon.js';
import type { ResolvedServerOptions } from '../../options/options.js';
import type { ModelFolder } from '../folder.js';
import type { ModelProbeResult, RepositoryScanResult, ScannableRepository } from '../indexed.js';
import { isClutter } from '../layout.js';
import { NO_MODELS, nameInConfig } from '../scan.js';
import { isVersion } from '../versions.js';
import { BucketClient } from './bucket.js';
import { digest, RepositoryCache } from './cache.js';
import { reportTo, StorageError } from './error.js';
import { type LocalModelCopy, RemoteModelFolder, type RemoteRepositoryContext } from './folder.js';
import type { StorageUrl } from './url.js';

export class RemoteRepository implements ScannableRepository {
  readonly #url: StorageUrl;
  readonly #source: RemoteRepositoryContext;
  readonly #inUse: () => string[];
  /** Whether an empty repository is an error. It is only in control mode `none`, where no model can be added later. */
  readonly #mustHaveModels: boolean;
  /** The models that the last scan found, with a digest of the listing that they came from. */
  #last: { listing: string; folders: ModelFolder[] } | undefined;

  /** `inUse` gives the URLs of all this server's repositories, whose cached files are kept. */
  constructor(
    url: StorageUrl,
    { logger, modelControlMode }: ResolvedServerOptions,
    signal: AbortSignal,
    copies: Set<LocalModelCopy>,
    inUse: () => string[],
  ) {
    this.#inUse = inUse;
    this.#url = url;
    this.#source = {
      root: url.root,
      bucket: new BucketClient(url, logger, signal),
      cache: new RepositoryCache(url),
      logger,
      signal,
      copies,
    };
    this.#mustHaveModels = modelControlMode === 'none';
  }

  async scan(report: DiagnosticCollector): Promise<RepositoryScanResult> {
    return (await this.#list(report).catch(reportTo(report))) ?? NO_MODELS;
  }

  async probe(name: string, report: DiagnosticCollector): Promise<ModelProbeResult> {
    // The store's client can read no key that has a control character.
    if (/\p{Cc}/u.test(name)) return 'absent';
    const prefix = `${this.#url.prefix}${name}/`;
    try {
      const { folders, objects } = await this.#source.bucket.list(prefix, 'shallow');
      return folders.length + objects.length > 0 ? await this.#describe(prefix, false) : 'absent';
    } catch (error) {
      if (!(error instanceof StorageError)) throw error;
      // A scan would wait as long again for a store that is down. Any other error may concern only this name.
      if (error.diagnosticCode === 'storage-unavailable') error.addTo(report);
      return 'unknown';
    }
  }

  /** A bucket has nothing that changes with its keys. */
  async stamp(): Promise<string> {
    return '';
  }

  async #list(report: DiagnosticCollector): Promise<RepositoryScanResult> {
    const { prefix, text } = this.#url;
    const { bucket, cache } = this.#source;
    const top = await bucket.list(prefix, 'shallow');
    if (this.#mustHaveModels && prefix && top.folders.length + top.objects.length === 0) {
      const fix = 'check the path: it must name the folder that holds MODEL/1/model.onnx';
      throw new StorageError('storage-missing', `the bucket has nothing under ${text}/`, fix);
    }
    const { folders, files } = namesIn(top, prefix);
    const isModel = await this.#isModelFolder(folders, files);
    if (isModel) {
      const fix = prefix && `to serve the models beside it too, pass --model-repository=${dirname(text)}`;
      const problem = "this URL is a model's folder, not a repository, so only that model is served";
      report.warning('model-as-repository', { file: text }, problem, fix || undefined);
    }
    for (const file of isModel ? [] : files.filter((name) => /\.(onnx|pt|plan)$/.test(name))) {
      const fix = `move it to ${text}/${file.replace(/\.(?=\w+$)/, '/1/model.')}`;
      report.warning('misplaced-file', { file: `${text}/${file}` }, 'this model file is not served', fix);
    }

    const listing = digest([top, isModel]);
    if (this.#last?.listing !== listing) {
      const prefixes = isModel ? [prefix] : folders.map((name) => `${prefix}${name}/`);
      await cache.sweep(prefixes, this.#inUse());
      this.#last = { listing, folders: await Promise.all(prefixes.map((each) => this.#describe(each, isModel))) };
    }
    return { folders: this.#last.folders, hasModelFolders: !isModel && folders.length > 0 };
  }

  async #isModelFolder(folders: string[], files: string[]): Promise<boolean> {
    const version = folders.findLast(isVersion);
    if (version === undefined) return false;
    if (files.includes('config.pbtxt')) return true;
    const prefix = `${this.#url.prefix}${version}/`;
    const inner = namesIn(await this.#source.bucket.list(prefix, 'shallow'), prefix);
    return [...inner.files, ...inner.folders].some((name) => DEFAULT_FILES.includes(name));
  }

  async #describe(prefix: string, isRepository: boolean): Promise<ModelFolder> {
    const remote = new RemoteModelFolder(prefix, this.#source);
    const name = (isRepository && (await remote.withConfigs(nameInConfig))) || basename(remote.url);
    return { name, path: remote.url, namesakes: [], remote };
  }
}

function namesIn({ folders, objects }: StoreListing, prefix: string): { folders: string[]; files: string[] } {
  const names = (keys: string[]) =>
    keys
      .filter((key) => key.startsWith(prefix))
      .map((key) => key.slice(prefix.length))
      .filter((name) => name && !isClutter(name))
      .sort();
  return { folders: names([...new Set(folders)]), files: names(objects.map(({ key }) => key)) };
}
