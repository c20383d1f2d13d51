/** A connection to a repository's bucket. Credentials are chosen anew for each call, so that they can be replaced. */

import { onAbort, untilAborted } from '../../base/abort.js';
import { closed, messageOf } from '../../base/errors.js';
import type { Logger } from '../../base/logger.js';
import type {
  BucketHandle,
  ObjectToDownload,
  StoreCallHandle,
  StoreFailure,
  StoreListing,
} from '../../native/addon.js';
import { createStoreCall } from '../../native/storage.js';
import {
  ANONYMOUS,
  type Credentials,
  type CredentialsAndEndpoint,
  credentialsError,
  type IssuedKeys,
  type KeyRequestOptions,
  readNamedFile,
  trimValues,
} from './credentials/access.js';
import { findAccess } from './credentials/index.js';
import { explain } from './explain.js';
import type { StorageUrl } from './url.js';

/**
 * The timeout for getting credentials from a metadata service: short at first, and long once anonymous access is
 * denied.
 */
const METADATA_TIMEOUT_MS = { first: 1000, later: 10_000 };

interface BucketConnection {
  bucket: BucketHandle;
  access: CredentialsAndEndpoint;
  /** Whether the connection is anonymous only because no metadata service answered. */
  isFallback: boolean;
  /** When its temporary keys are halfway through their life. The other half is left for the calls in flight. */
  renewAt: number;
}

export class BucketClient {
  readonly #url: StorageUrl;
  readonly #logger: Logger;
  readonly #signal: AbortSignal;
  #current: { choice: string; connection: Promise<BucketConnection>; renewAt: number } | undefined;
  #loggedSource: string | undefined;
  /** The bucket's real region, as S3 reported it after a request to the wrong one. */
  #region: string | undefined;
  #metadataTimeoutMs = METADATA_TIMEOUT_MS.first;

  constructor(url: StorageUrl, logger: Logger, signal: AbortSignal) {
    this.#url = url;
    this.#logger = logger;
    this.#signal = signal;
  }

  list(prefix: string, depth: 'shallow' | 'deep'): Promise<StoreListing> {
    return this.#request(prefix, (call, bucket) => call.list(bucket, prefix, depth === 'deep'));
  }

  /** Downloads objects to their files. `watch` receives a function that returns the number of bytes received so far. */
  download(prefix: string, wanted: ObjectToDownload[], watch: (received: () => number) => void): Promise<undefined> {
    // The variable turns checksums off, for a store whose ETags look like MD5 sums but are not.
    const checks =
      this.#url.scheme !== 's3' || !/^when_required$/i.test(process.env.AWS_RESPONSE_CHECKSUM_VALIDATION ?? '');
    return this.#request(prefix, (call, bucket) => {
      watch(() => call.received());
      return call.download(bucket, wanted, checks);
    });
  }

  async #request<T>(
    prefix: string,
    ask: (call: StoreCallHandle, bucket: BucketHandle) => Promise<T | StoreFailure>,
  ): Promise<T> {
    for (let mayRetry = true; ; mayRetry = false) {
      const connecting = await this.#connect();
      const { bucket, access, isFallback, renewAt } = await connecting.connection;
      const result = await this.#call((call) => ask(call, bucket));
      if (!isFailure(result)) return result;
      const isWrongRegion = result.region !== undefined && result.region !== (access.settings.region ?? 'us-east-1');
      const needsIdentity = isFallback && result.cause === 'Denied';
      const mayHaveExpired = result.cause === 'Denied' && Date.now() > renewAt;
      if (!mayRetry || !(isWrongRegion || needsIdentity || mayHaveExpired))
        throw explain(result, this.#url, prefix, access);
      if (isWrongRegion) this.#region = result.region;
      else if (needsIdentity) this.#metadataTimeoutMs = METADATA_TIMEOUT_MS.later;
      if (this.#current === connecting) this.#current = undefined;
    }
  }

  async #connect(): Promise<{ connection: Promise<BucketConnection> }> {
    const access = await findAccess(this.#url, process.env, this.#region);
    const choice = JSON.stringify(access);
    if (this.#current?.choice !== choice || Date.now() > this.#current.renewAt) {
      const current = { choice, connection: this.#open(access), renewAt: Number.POSITIVE_INFINITY };
      this.#current = current;
      current.connection.then(
        ({ renewAt }) => Object.assign(current, { renewAt }),
        () => {
          if (this.#current === current) this.#current = undefined;
        },
      );
    }
    return this.#current;
  }

  async #open(chosen: CredentialsAndEndpoint, isFallback = false): Promise<BucketConnection> {
    const { scheme, bucket: name, text } = this.#url;
    const roots = await readRoots(scheme);
    const metadataTimeoutMs = chosen.usesMetadataService ? this.#metadataTimeoutMs : undefined;
    const keys = await this.#fetchKeys(chosen, { roots, metadataTimeoutMs, signal: this.#signal });
    if (!keys) return this.#openAnonymously(chosen);
    const access = { ...chosen, settings: { ...chosen.settings, ...keys.settings } };
    const place = scheme === 'as' ? { container_name: name } : { bucket: name };
    const allow_http = String(access.endpoint?.startsWith('http:') ?? false);
    const settings = trimValues({ ...access.settings, ...place, allow_http }) as Record<string, string>;
    const bucket = await this.#call((call) => call.open({ scheme, settings, roots, patienceMs: metadataTimeoutMs }));
    if (isFailure(bucket)) {
      if (bucket.cause === 'Denied') return this.#openAnonymously(chosen);
      throw explain(bucket, this.#url, this.#url.prefix, access);
    }
    if (access.source !== this.#loggedSource) this.#logger.info(`reading ${text} with ${access.source}`);
    this.#loggedSource = access.source;
    return { bucket, access, isFallback, renewAt: (Date.now() + (keys.expiresAt ?? Number.POSITIVE_INFINITY)) / 2 };
  }

  /** Gives undefined if the keys were to come from a metadata service, and none gave any. */
  async #fetchKeys({ issuer, source }: Credentials, options: KeyRequestOptions): Promise<IssuedKeys | undefined> {
    if (!issuer) return { settings: {}, expiresAt: undefined };
    try {
      return await untilAborted(this.#signal, () => issuer.fetch(options));
    } catch (error) {
      if (this.#signal.aborted) throw closed();
      if (options.metadataTimeoutMs) return undefined;
      const cause = messageOf(error).trim().replaceAll(/\s+/g, ' ');
      throw credentialsError(`cannot get credentials for ${this.#url.text} from ${source}: ${cause}`, issuer.fix);
    }
  }

  #openAnonymously({ settings, endpoint, fix }: CredentialsAndEndpoint): Promise<BucketConnection> {
    const source = `${ANONYMOUS.source}, as no metadata service gave any`;
    return this.#open({ settings: { ...settings, ...ANONYMOUS.settings }, source, endpoint, fix }, true);
  }

  async #call<T>(start: (call: StoreCallHandle) => Promise<T>): Promise<T> {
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

/** The CA certificates to trust, in PEM. Node's built-in ones are included, since a slim container image has none. */
async function readRoots(scheme: StorageUrl['scheme']): Promise<string> {
  const { NODE_EXTRA_CA_CERTS: forNode, AWS_CA_BUNDLE: forAws } = process.env;
  // An unreadable NODE_EXTRA_CA_CERTS is ignored, since Node has already warned of it.
  const node = forNode ? await readNamedFile(forNode, '').catch(() => '') : '';
  const aws = forAws && scheme === 's3' ? await readNamedFile(forAws, 'AWS_CA_BUNDLE') : '';
  // `node:tls` is imported on demand, since it would take a megabyte of memory in servers that use no bucket.
  const { rootCertificates } = await import('node:tls');
  return [...rootCertificates, node, aws].join('\n');
}
