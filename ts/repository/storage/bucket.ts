/** A connection to a repository's bucket. Credentials are chosen anew for each call, so that they can be replaced. */

import { onAbort } from '../../base/abort.js';
import { closed } from '../../base/errors.js';
import type { Logger } from '../../base/logger.js';
import type { OpenBucket, StoreCall, StoreFailure, StoreListing, WantedObject } from '../../native/addon.js';
import { createStoreCall } from '../../native/storage.js';
import { type Access, ANONYMOUS, readNamedFile, tidy } from './credentials/access.js';
import { findAccess } from './credentials/index.js';
import { explain } from './explain.js';
import type { StorageUrl } from './url.js';

/** How long a metadata service may take: at first, and once a bucket has turned out not to be public. */
const PATIENCE_MS = { first: 1000, later: 10_000 };

interface Connection {
  bucket: OpenBucket;
  access: Access;
  /** Whether it is anonymous only because no metadata service answered. */
  isFallback: boolean;
}

export class Bucket {
  readonly #url: StorageUrl;
  readonly #logger: Logger;
  readonly #signal: AbortSignal;
  #current: { choice: string; connection: Promise<Connection> } | undefined;
  /** What S3 said, when it was asked in another region. */
  #region: string | undefined;
  #patienceMs = PATIENCE_MS.first;

  constructor(url: StorageUrl, logger: Logger, signal: AbortSignal) {
    this.#url = url;
    this.#logger = logger;
    this.#signal = signal;
  }

  list(prefix: string, depth: 'shallow' | 'deep'): Promise<StoreListing> {
    return this.#ask(prefix, (call, bucket) => call.list(bucket, prefix, depth === 'deep'));
  }

  /** `watch` is given a way to read how many bytes have come. */
  download(prefix: string, wanted: WantedObject[], watch: (received: () => number) => void): Promise<undefined> {
    // The way out for a store whose tags look like MD5s and are not.
    const checks =
      this.#url.scheme !== 's3' || !/^when_required$/i.test(process.env.AWS_RESPONSE_CHECKSUM_VALIDATION ?? '');
    return this.#ask(prefix, (call, bucket) => {
      watch(() => call.received());
      return call.download(bucket, wanted, checks);
    });
  }

  async #ask<T>(prefix: string, ask: (call: StoreCall, bucket: OpenBucket) => Promise<T | StoreFailure>): Promise<T> {
    for (let mayRetry = true; ; mayRetry = false) {
      const connecting = await this.#connect();
      const { bucket, access, isFallback } = await connecting.connection;
      const result = await this.#call((call) => ask(call, bucket));
      if (!isFailure(result)) return result;
      const isElsewhere = result.region !== undefined && result.region !== (access.settings.region ?? 'us-east-1');
      const needsIdentity = isFallback && result.cause === 'Denied';
      if (!mayRetry || !(isElsewhere || needsIdentity)) throw explain(result, this.#url, prefix, access);
      if (isElsewhere) this.#region = result.region;
      else this.#patienceMs = PATIENCE_MS.later;
      if (this.#current === connecting) this.#current = undefined;
    }
  }

  async #connect(): Promise<{ connection: Promise<Connection> }> {
    const found = await findAccess(this.#url, process.env);
    const access = { ...found, settings: { ...found.settings, region: this.#region ?? found.settings.region } };
    const choice = JSON.stringify(access);
    if (this.#current?.choice !== choice) {
      const current = { choice, connection: this.#open(access) };
      this.#current = current;
      current.connection.catch(() => {
        if (this.#current === current) this.#current = undefined;
      });
    }
    return this.#current;
  }

  async #open(access: Access, isFallback = false): Promise<Connection> {
    const { scheme, bucket: name, text } = this.#url;
    const place = scheme === 'as' ? { container_name: name } : { bucket: name };
    const allow_http = String(access.endpoint?.startsWith('http:') ?? false);
    const settings = tidy({ ...access.settings, ...place, allow_http }) as Record<string, string>;
    const [roots, patienceMs] = [await readRoots(scheme), access.isMachine ? this.#patienceMs : undefined];
    const bucket = await this.#call((call) => call.open({ scheme, settings, roots, patienceMs }));
    if (!isFailure(bucket)) {
      this.#logger.info(`reading ${text} with ${access.source}`);
      return { bucket, access, isFallback };
    }
    if (bucket.cause !== 'Denied') throw explain(bucket, this.#url, this.#url.prefix, access);
    const source = `${ANONYMOUS.source}, as no metadata service gave any`;
    return this.#open({ ...access, settings: { ...settings, ...ANONYMOUS.settings }, source, isMachine: false }, true);
  }

  async #call<T>(start: (call: StoreCall) => Promise<T>): Promise<T> {
    if (this.#signal.aborted) throw closed();
    const call = createStoreCall();
    const result = await start(call).finally(onAbort(this.#signal, () => call.cancel()));
    if (this.#signal.aborted) throw closed();
    return result;
  }
}

function isFailure(result: unknown): result is StoreFailure {
  return typeof result === 'object' && result !== null && 'cause' in result;
}

/** Node's own come too, since a slim image has none. */
async function readRoots(scheme: StorageUrl['scheme']): Promise<string> {
  const { NODE_EXTRA_CA_CERTS: forNode, AWS_CA_BUNDLE: forAws } = process.env;
  // Node has warned of its own file, if that cannot be read.
  const node = forNode ? await readNamedFile(forNode, '').catch(() => '') : '';
  const aws = forAws && scheme === 's3' ? await readNamedFile(forAws, 'AWS_CA_BUNDLE') : '';
  // Loaded late, since it takes a megabyte of every server's memory.
  const { rootCertificates } = await import('node:tls');
  return [...rootCertificates, node, aws].join('\n');
}
