/** A client for Hugging Face's hub or a mirror of it, which explains its HTTP errors. */

import type { Dispatcher, fetch, Response } from 'undici';
import { type ErrorCode, invalid, messageOf, NereidError } from '../../base/errors.js';
import { MANIFEST } from '../../base/package.js';

export interface HubOptions {
  endpoint: string;
  token: string | undefined;
  signal: AbortSignal;
}

export interface HubRequestOptions {
  /** What is being fetched, as an error message should name it. */
  subject: string;
  headers?: Record<string, string>;
}

/** An HTTP client for Hugging Face's hub. */
export class HubClient {
  readonly signal: AbortSignal;
  readonly #endpoint: string;
  readonly #token: string | undefined;
  readonly #fetch: typeof fetch;
  readonly #dispatcher: Dispatcher;

  private constructor(options: HubOptions, send: typeof fetch, dispatcher: Dispatcher) {
    this.signal = options.signal;
    this.#endpoint = options.endpoint.replace(/\/+$/, '');
    this.#token = options.token;
    this.#fetch = send;
    this.#dispatcher = dispatcher;
  }

  static async connect(options: HubOptions): Promise<HubClient> {
    if (/^[^/]*\/\/[^/]*@/.test(options.endpoint))
      throw invalid('HF_ENDPOINT cannot hold a user or a password; set HF_TOKEN');
    if (!/^https?:\/\//.test(options.endpoint) || !URL.canParse(options.endpoint))
      throw invalid(`HF_ENDPOINT must be a URL such as https://huggingface.co, got '${options.endpoint}'`);
    if (options.token !== undefined && !/^[\x21-\x7e]+$/.test(options.token))
      throw invalid('HF_TOKEN has a space or a character that no token has; copy it again');
    // Imported late, since undici would add to the start of every command. Node's own fetch ignores HTTPS_PROXY.
    const { EnvHttpProxyAgent, fetch } = await import('undici');
    return new HubClient(options, fetch, new EnvHttpProxyAgent());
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
        ...(sendsToken && { Authorization: `Bearer ${this.#token}` }),
      },
      signal: this.signal,
      dispatcher: this.#dispatcher,
    }).catch((error) => {
      throw this.interrupted(error, `cannot reach ${url.origin}`);
    });
    if (response.ok) return response;
    await response.body?.cancel();
    throw this.#refusal(response, subject);
  }

  async json(where: string, request: HubRequestOptions): Promise<{ value: unknown; next: string | undefined }> {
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

  close(): Promise<void> {
    return this.#dispatcher.destroy();
  }

  #refusal({ status, headers }: Response, subject: string): NereidError {
    const access = this.#token ? 'check that HF_TOKEN is valid and may read it' : 'set HF_TOKEN';
    const refuse = (code: ErrorCode, advice: string) =>
      new NereidError(code, `the hub answered ${status} for ${subject}; ${advice}`);
    const reason = headers.get('x-error-code');
    if (reason === 'GatedRepo') return refuse('NOT_FOUND', `accept the model's terms on its page, and ${access}`);
    if (reason === 'RevisionNotFound') return refuse('NOT_FOUND', 'it has no such branch, tag or commit');
    // The hub does not tell strangers whether a model is private or absent.
    if ([401, 403, 404].includes(status))
      return refuse('NOT_FOUND', `check the name, and if the model is private or gated, ${access}`);
    if (status === 429) return refuse('UNAVAILABLE', `wait and pull again${this.#token ? '' : ', or set HF_TOKEN'}`);
    return status >= 500 ? refuse('UNAVAILABLE', 'pull again later') : refuse('INTERNAL', 'check HF_ENDPOINT');
  }
}
