import { AbortError, type ErrorCode, invalid, messageOf, NereidError, QUEUE_FULL } from '../base/errors.js';
import { parseLossless } from '../base/json.js';
import { show } from '../base/rules.js';
import type { CallOptions } from '../protocol/types.js';
import { type CopiedInferRequest, decodeOrThrow, encodeRequest, type JsonAndBinaryReply, parseReply } from './codec.js';
import { concat, encoder } from './elements.js';
import type { Bytes, HttpRequest, HttpResponse, PlatformNetworking } from './platform.js';
import { markRetryable } from './retry.js';

const JSON_LENGTH = 'inference-header-content-length';

const CODES: Record<number, ErrorCode> = {
  404: 'NOT_FOUND',
  429: 'UNAVAILABLE',
  501: 'UNSUPPORTED',
  502: 'UNAVAILABLE',
  503: 'UNAVAILABLE',
  504: 'UNAVAILABLE',
};

export function modelPath(model: string, version?: unknown): string {
  if (typeof version === 'object')
    throw invalid(`a version must be a number, got ${show(version)}; options come after it`);
  return `/v2/models/${encodeURIComponent(model)}${version === undefined ? '' : `/versions/${encodeURIComponent(String(version))}`}`;
}

export function encodeInfer(request: CopiedInferRequest): {
  path: string;
  headers: Record<string, string>;
  body: Bytes;
} {
  const { json, tensors } = encodeRequest(request, { id: request.id });
  const head = encoder.encode(json);
  const headers = {
    'content-type': tensors.length > 0 ? 'application/octet-stream' : 'application/json',
    ...(tensors.length > 0 && { [JSON_LENGTH]: String(head.length) }),
    ...(request.traceparent && { traceparent: request.traceparent }),
  };
  return { path: `${modelPath(request.model, request.version)}/infer`, headers, body: concat([head, ...tensors]) };
}

export class HttpTransport {
  readonly #base: string;
  readonly #headers: Record<string, string>;
  readonly #platform: PlatformNetworking;

  constructor(base: string, headers: Record<string, string>, platform: PlatformNetworking) {
    this.#base = base;
    this.#headers = headers;
    this.#platform = platform;
  }

  async infer(
    request: CopiedInferRequest,
    emit: (reply: JsonAndBinaryReply) => void,
    signal: AbortSignal | undefined,
  ): Promise<void> {
    const { path, ...encoded } = encodeInfer(request);
    const { body, header } = await this.#send(path, { method: 'POST', ...encoded, signal });
    const length = Number(header(JSON_LENGTH) ?? body.length);
    emit(parseReply(body.subarray(0, length), body.subarray(length)));
  }

  /**
   * Calls a JSON endpoint, with POST if there is a `body`.
   * `isIdempotent` says that running it twice would do no harm.
   */
  async call<T>(
    path: string,
    signal: AbortSignal | undefined,
    body?: object,
    isIdempotent = !body,
    headers?: Record<string, string>,
  ): Promise<T> {
    const request: HttpRequest = body ? postJson(body, signal, headers) : { method: 'GET', headers: {}, signal };
    const text = new TextDecoder().decode((await this.#send(path, request, isIdempotent)).body);
    return decodeOrThrow(() => parseLossless(text || '{}') as T);
  }

  /** Posts JSON, and passes the reply's bytes to `onData` as they arrive. */
  async callStreamed(
    path: string,
    body: object,
    { signal, traceparent }: CallOptions,
    onData: HttpRequest['onData'],
  ): Promise<void> {
    await this.#send(path, { ...postJson(body, signal, traceparent ? { traceparent } : {}), onData });
  }

  async #send(path: string, request: HttpRequest, isIdempotent = false): Promise<HttpResponse> {
    const options = { ...request, headers: { ...this.#headers, ...request.headers } };
    const response = await this.#platform.request(this.#base + path, options).catch((cause) => {
      if (request.signal?.aborted) throw new AbortError(request.signal.reason);
      if (cause instanceof NereidError) throw cause;
      const problem = messageOf(cause) || (cause as { code?: string }).code;
      const error = new NereidError('UNAVAILABLE', `no answer from ${this.#base}: ${problem}`, { cause });
      throw isIdempotent || this.#platform.wasNotSent(cause) ? markRetryable(error) : error;
    });
    if (response.status === 200) return response;
    const error = toError(response);
    // Any other 503 may be a proxy's, or a timeout's, and the request may have run.
    throw error.code === 'UNAVAILABLE' && (isIdempotent || error.message.startsWith(QUEUE_FULL))
      ? markRetryable(error)
      : error;
  }
}

function postJson(
  body: object,
  signal: AbortSignal | undefined,
  headers: Record<string, string> | undefined,
): HttpRequest {
  const json = encoder.encode(JSON.stringify(body));
  return { method: 'POST', headers: { 'content-type': 'application/json', ...headers }, body: json, signal };
}

export function toError({ status, body }: Omit<HttpResponse, 'header'>): NereidError {
  const text = new TextDecoder().decode(body);
  const code = CODES[status] ?? (status >= 400 && status < 500 ? 'INVALID_ARG' : 'INTERNAL');
  try {
    // The three forms are OpenAI's, the v2 protocol's and Cohere's.
    const json = JSON.parse(text);
    const message = json.error?.message ?? json.error ?? json.message;
    if (typeof message === 'string') return new NereidError(code, message, { status });
  } catch {
    // A proxy's page, most likely.
  }
  return new NereidError(code, `the server answered ${status}${text && `: ${text.slice(0, 200)}`}`, { status });
}
