/** A client for Hugging Face's hub or a mirror of it, which explains its HTTP errors. */

import { setTimeout } from 'node:timers/promises';
import type { fetch, Response } from 'undici';
import { codeOf, type ErrorCode, invalid, messageOf, NereidError } from '../../base/errors.js';
import { MANIFEST } from '../../base/package.js';
import { createProxyRouter, type ProxyRouter } from '../../base/proxy.js';
import { readRetryAfter } from '../../base/retry-after.js';
import { type HubSettings, type HubToken, readHubSettings } from './hub-settings.js';

/** How many attempts in a row may bring nothing before a request fails. */
const MAX_ATTEMPTS = 5;
const FIRST_RETRY_MS = 250;
/** The longest `Retry-After` that is waited for. The hub counts requests over five minutes. */
const MAX_RETRY_MS = 5 * 60 * 1000;

export interface HubOptions {
  signal: AbortSignal;
  inform(message: string): void;
}

/** An answer that is worth retrying, once the time that it names has passed. */
class BusyError extends NereidError {
  readonly retryMs: number;

  constructor(problem: string, help: string, retryMs: number) {
    super('UNAVAILABLE', problem, { help });
    this.retryMs = retryMs;
  }
}

export interface HubRequestOptions {
  /** What is being fetched, as an error message should name it. */
  subject: string;
  headers?: Record<string, string>;
}

/** An HTTP client for Hugging Face's hub. */
export class HubClient {
  readonly #options: HubOptions;
  readonly #endpoint: string;
  readonly #token: HubToken | undefined;
  readonly #fetch: typeof fetch;
  readonly #router: ProxyRouter;

  private constructor(options: HubOptions, settings: HubSettings, undici: typeof import('undici')) {
    this.#options = options;
    this.#endpoint = settings.endpoint;
    this.#token = settings.token;
    this.#fetch = undici.fetch;
    this.#router = createProxyRouter(undici);
  }

  static async connect(options: HubOptions): Promise<HubClient> {
    // Imported late, since undici would add to the start of every command. Node's own fetch ignores HTTPS_PROXY.
    return new HubClient(options, await readHubSettings(), await import('undici'));
  }

  /** Fetches a path, or a URL that the hub gave. An `UNAVAILABLE` error is worth retrying. */
  async get(where: string, { subject, headers }: HubRequestOptions): Promise<Response> {
    const url = new URL(where.startsWith('/') ? this.#endpoint + where : where);
    // The token is for the hub alone. On a redirect to another origin, fetch drops it too.
    const sendsToken = this.#token && url.origin === new URL(this.#endpoint).origin;
    const response = await this.#fetch(url, {
      headers: {
        ...headers,
        'User-Agent': `nereid/${MANIFEST.version}`,
        ...(sendsToken && { Authorization: `Bearer ${this.#token?.secret}` }),
      },
      signal: this.#options.signal,
      dispatcher: this.#router.dispatcher,
    }).catch((error) => {
      throw this.interrupted(error, `cannot reach ${url.origin}`);
    });
    if (response.ok) return response;
    await response.body?.cancel();
    throw this.#refusal(response, subject);
  }

  /** Waits before the next attempt, or throws `error` if it is final. `attempt` counts the failures in a row. */
  async waitToRetry(error: unknown, attempt: number): Promise<void> {
    const { signal, inform } = this.#options;
    const asked = error instanceof BusyError ? error.retryMs : 0;
    if (attempt >= MAX_ATTEMPTS || asked > MAX_RETRY_MS || codeOf(error) !== 'UNAVAILABLE') throw error;
    if (asked > 0) inform(`the hub is busy; trying again in ${Math.ceil(asked / 1000)} s, as it asks`);
    await setTimeout(Math.max(asked, FIRST_RETRY_MS * 2 ** (attempt - 1)), undefined, { signal });
  }

  /** Fetches a JSON document, with retries. `next` is the URL of a listing's next page. */
  async json(where: string, request: HubRequestOptions): Promise<{ value: unknown; next: string | undefined }> {
    for (let attempt = 1; ; attempt++) {
      try {
        return await this.#readJson(where, request);
      } catch (error) {
        await this.waitToRetry(error, attempt);
      }
    }
  }

  async #readJson(where: string, request: HubRequestOptions): ReturnType<HubClient['json']> {
    const response = await this.get(where, request);
    const text = await response.text().catch((error) => {
      throw this.interrupted(error, `the hub's answer about ${request.subject} broke off`);
    });
    const next = /<([^>]+)>\s*;\s*rel="?next"?/.exec(response.headers.get('link') ?? '')?.[1];
    try {
      return { value: JSON.parse(text), next: next && new URL(next, response.url).href };
    } catch {
      throw this.notAHub(request.subject);
    }
  }

  /** Makes the error for a connection that failed. */
  interrupted(error: unknown, what: string): NereidError {
    const cause = messageOf((error as Error).cause ?? error) || messageOf(error);
    const fix = 'check the network, HTTPS_PROXY and HF_ENDPOINT, and pull again';
    return new NereidError('UNAVAILABLE', `${what}: ${cause}; ${fix}`, { cause: error });
  }

  notAHub(subject: string): NereidError {
    return invalid(`${this.#endpoint} did not describe ${subject} as a hub does; check HF_ENDPOINT`);
  }

  close(): Promise<unknown> {
    return this.#router.close();
  }

  #refusal({ status, headers }: Response, subject: string): NereidError {
    const access = this.#token
      ? `check that ${this.#token.origin} is valid and may read it`
      : 'set HF_TOKEN or run `hf auth login`';
    const refuse = (code: ErrorCode, advice: string) =>
      new NereidError(code, `the hub answered ${status} for ${subject}; ${advice}`);
    const reason = headers.get('x-error-code');
    if (reason === 'GatedRepo') return refuse('NOT_FOUND', `accept the model's terms on its page, and ${access}`);
    if (reason === 'RevisionNotFound') return refuse('NOT_FOUND', 'it has no such branch, tag or commit');
    // The hub does not tell strangers whether a model is private or absent.
    if ([401, 403, 404].includes(status))
      return refuse('NOT_FOUND', `check the name, and if the model is private or gated, ${access}`);
    if (status < 500 && status !== 429 && status !== 408) return refuse('INTERNAL', 'check HF_ENDPOINT');
    const retryMs = readRetryAfter(headers.get('retry-after') ?? '');
    const when = retryMs > 0 ? `in ${Math.ceil(retryMs / 1000)} s` : 'later';
    const advice = `pull again ${when}${status === 429 && !this.#token ? ', or set HF_TOKEN' : ''}`;
    return new BusyError(`the hub answered ${status} for ${subject}`, advice, retryMs);
  }
}
