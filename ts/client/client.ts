import { withEitherSignal } from '../base/abort.js';
import { AbortError, codeOf, invalid, NereidError } from '../base/errors.js';
import {
  BOOLEAN,
  checkOptions,
  fields,
  integer,
  isKey,
  KEY_FORM,
  PEM,
  recordOf,
  show,
  type ValidationRule,
} from '../base/rules.js';
import type { ChatChunk, ChatCompletion, ChatRequest } from '../protocol/chat.js';
import { type CallerRequest, checkLoad, checkRequest, withShapes } from '../protocol/request.js';
import { eagerStream, isEmpty } from '../protocol/stream.js';
import { checkChat, checkEmbed, checkImageInput, checkRerank, entryName } from '../protocol/tasks.js';
import { checkShares } from '../protocol/traffic.js';
import type {
  CallOptions,
  EmbedOptions,
  EmbedResult,
  IndexEntry,
  InferResponse,
  LoadOptions,
  ModelMetadata,
  PlainInput,
  RerankOptions,
  RerankResult,
  TrafficShares,
  UnloadOptions,
  Version,
} from '../protocol/types.js';
import { type CopiedInferRequest, decodeResponse, type JsonAndBinaryReply, prepare } from './codec.js';
import { toBase64 } from './elements.js';
import { EventReader } from './events.js';
import { HttpTransport, modelPath } from './http.js';
import type { PlatformNetworking } from './platform.js';
import { withRetries } from './retry.js';
import { WebSocketTransport } from './socket.js';
import { embedRemotely, type PostFn, rerankRemotely } from './tasks.js';
import type { Abortable, Client, ClientOptions, ServerMetadata } from './types.js';

const CHAT_PATH = '/v1/chat/completions';

/** Validates `apiKey`. It throws its own error, since the usual one would quote the key. */
const API_KEY: ValidationRule = [
  KEY_FORM,
  (value) => {
    if (isKey(value)) return true;
    throw invalid(`'apiKey' takes ${KEY_FORM}; one that was read from a file may end in a line break`);
  },
];

const RULES: Record<keyof ClientOptions, ValidationRule> = {
  headers: recordOf('strings by name, each on one line', /^[\w!#$%&'*+.^`|~-]+$/, [
    '',
    (value) => typeof value === 'string' && !/[\0\r\n]/.test(value),
  ]),
  apiKey: API_KEY,
  tls: fields('the TLS options', { ca: PEM, cert: PEM, key: PEM }),
  retries: integer(0),
  binary: BOOLEAN,
};

/** The `Client` that `createClient` returns, on any platform. */
export class RemoteClient implements Client {
  readonly #platform: PlatformNetworking;
  readonly #http: HttpTransport;
  readonly #socket: WebSocketTransport | undefined;
  readonly #retries: number;
  readonly #isBinary: boolean;
  /** Model metadata by URL path. It gives the data types and shapes that a request leaves out. */
  readonly #metadata = new Map<string, ModelMetadata>();
  readonly #inFlight = new Set<Promise<unknown>>();
  #closed: Promise<void> | undefined;

  constructor(
    url: string | URL,
    options: ClientOptions,
    createPlatform: (options: ClientOptions) => PlatformNetworking,
  ) {
    checkOptions(options, RULES, 'the options of createClient');
    const base = parseBase(url);
    const platform = createPlatform(options);
    const { apiKey } = options;
    const headers = { ...options.headers, ...(apiKey && { authorization: `Bearer ${apiKey}` }) };
    this.#platform = platform;
    this.#http = new HttpTransport(base.replace(/^ws/, 'http'), headers, platform);
    if (base.startsWith('ws'))
      this.#socket = new WebSocketTransport(`${base}/v2/ws`, (to) => platform.connect(to, headers));
    this.#retries = options.retries ?? 2;
    this.#isBinary = options.binary ?? true;
  }

  async infer(model: string, request: CallerRequest, options: CallOptions = {}): Promise<InferResponse> {
    const prepared = this.#prepare(model, request, options);
    let response: InferResponse | undefined;
    const onReply = (reply: JsonAndBinaryReply) => {
      if (this.#socket && !reply.json.final)
        throw new NereidError('UNSUPPORTED', 'the model is decoupled, and may answer many times; call stream()');
      response = decodeResponse(reply, prepared);
    };
    await this.#infer(prepared, onReply, options.signal);
    return response as InferResponse;
  }

  stream(model: string, request: CallerRequest, options: CallOptions = {}): AsyncIterableIterator<InferResponse> {
    return eagerStream(async (emit, stopped) => {
      const prepared = this.#prepare(model, request, options);
      const onReply = (reply: JsonAndBinaryReply) => {
        const response = decodeResponse(reply, prepared);
        if (!isEmpty(response)) emit(response);
      };
      await withEitherSignal(options.signal, stopped, (signal) => this.#infer(prepared, onReply, signal));
    });
  }

  async embed(model: string, input: PlainInput, options: EmbedOptions = {}): Promise<EmbedResult> {
    const list = checkEmbed(input, options);
    const { signal } = options;
    return this.#track(async () => {
      // Bytes travel as base64, which a model of texts would embed as it is.
      if (list.some((element) => typeof element !== 'string')) {
        const name = entryName(String(model));
        const describe = () => this.#http.call<ModelMetadata>(modelPath(name), signal);
        checkImageInput(name, (await withRetries(this.#retries, signal, describe)).inputs, list);
      }
      return embedRemotely(this.#poster(options), String(model), list, options);
    });
  }

  async rerank(
    model: string,
    query: string,
    documents: readonly string[],
    options: RerankOptions = {},
  ): Promise<RerankResult> {
    const list = checkRerank(query, documents, options);
    return this.#track(() => rerankRemotely(this.#poster(options), String(model), query, list, options));
  }

  chat(model: string, request: ChatRequest & { stream?: false }, options?: CallOptions): Promise<ChatCompletion>;
  chat(model: string, request: ChatRequest & { stream: true }, options?: CallOptions): AsyncIterableIterator<ChatChunk>;
  chat(model: string, request: ChatRequest & { stream?: boolean }, options: CallOptions = {}) {
    if (!request?.stream)
      return this.#track(async () => {
        const body = checkChat(model, request, options);
        return this.#poster(options)<ChatCompletion>(CHAT_PATH, body);
      });
    return eagerStream<ChatChunk>(async (emit, stopped) => {
      const body = checkChat(model, request, options);
      const reader = new EventReader(emit);
      await withEitherSignal(options.signal, stopped, (signal) => {
        const attempt = () => this.#http.callStreamed(CHAT_PATH, body, { ...options, signal }, reader.read);
        return this.#track(() => withRetries(this.#retries, signal, attempt));
      });
      reader.end();
    });
  }

  async metadata(model: string, version?: Version, { signal }: Abortable = {}): Promise<ModelMetadata> {
    return this.#call(modelPath(model, version), signal);
  }

  serverMetadata({ signal }: Abortable = {}): Promise<ServerMetadata> {
    return this.#call('/v2', signal);
  }

  async isReady(model?: string | Abortable, version?: Version, { signal }: Abortable = {}): Promise<boolean> {
    if (typeof model === 'object') return this.isReady(undefined, undefined, model);
    const path = `${model === undefined ? '/v2/health' : modelPath(model, version)}/ready`;
    const notReady = (error: unknown) => (error instanceof AbortError ? Promise.reject(error) : false);
    return this.#track(() => this.#http.call(path, signal).then(() => true, notReady));
  }

  async config(model: string, version?: Version, { signal }: Abortable = {}): Promise<Record<string, unknown>> {
    return this.#call(`${modelPath(model, version)}/config`, signal);
  }

  async statistics(model?: string, version?: Version, { signal }: Abortable = {}): Promise<Record<string, unknown>[]> {
    const path = `${model === undefined ? '/v2/models' : modelPath(model, version)}/stats`;
    return (await this.#call<{ model_stats: Record<string, unknown>[] }>(path, signal)).model_stats;
  }

  index({ ready = false, signal }: { ready?: boolean } & Abortable = {}): Promise<IndexEntry[]> {
    return this.#call('/v2/repository/index', signal, { ready }, true);
  }

  async load(model: string, { signal, ...options }: LoadOptions & Abortable = {}): Promise<void> {
    const { config, files = {} } = checkLoad(options);
    const encoded = Object.entries(files).map(([path, bytes]) => [`file:${path}`, toBase64(bytes)]);
    const parameters = { config, ...Object.fromEntries(encoded) };
    await this.#call(`/v2/repository/models/${encodeURIComponent(model)}/load`, signal, { parameters });
  }

  async unload(model: string, { signal, dependents }: UnloadOptions & Abortable = {}): Promise<void> {
    const body = { parameters: { unload_dependents: dependents } };
    await this.#call(`/v2/repository/models/${encodeURIComponent(model)}/unload`, signal, body);
  }

  async setTraffic(model: string, shares: TrafficShares, { signal }: Abortable = {}): Promise<void> {
    const body = { shares: checkShares(shares) };
    await this.#call(`/v2/repository/models/${encodeURIComponent(model)}/traffic`, signal, body, true);
  }

  close(): Promise<void> {
    this.#closed ??= Promise.allSettled(this.#inFlight).then(() => {
      this.#socket?.close();
      return this.#platform.close();
    });
    return this.#closed;
  }

  #poster({ signal, traceparent }: CallOptions): PostFn {
    const headers = traceparent ? { traceparent } : undefined;
    return (path, body) =>
      withRetries(this.#retries, signal, () => this.#http.call(path, signal, body, false, headers));
  }

  #prepare(model: string, request: CallerRequest, options: CallOptions): CopiedInferRequest {
    return prepare(String(model), checkRequest(request, options), this.#isBinary);
  }

  #infer(
    request: CopiedInferRequest,
    onReply: (reply: JsonAndBinaryReply) => void,
    signal: AbortSignal | undefined,
  ): Promise<void> {
    const path = modelPath(request.model, request.version);
    const send = async (typed: CopiedInferRequest) => {
      if (signal?.aborted) throw new AbortError(signal.reason);
      await (this.#socket ?? this.#http).infer(typed, onReply, signal);
    };
    const attempt = async (): Promise<void> => {
      if (request.inputs.every(({ datatype, isPlain }) => datatype && !isPlain)) return send(request);
      const known = this.#metadata.get(path);
      const metadata = known ?? (await this.#http.call<ModelMetadata>(path, signal));
      this.#metadata.set(path, metadata);
      try {
        await send(withShapes(withTypes(request, metadata), metadata.inputs));
      } catch (error) {
        if (codeOf(error) !== 'INVALID_ARG' || !known) throw error;
        // The model may have been reloaded with other types or shapes.
        this.#metadata.delete(path);
        return attempt();
      }
    };
    return this.#track(() => withRetries(this.#retries, signal, attempt));
  }

  #call<T>(path: string, signal: AbortSignal | undefined, body?: object, isIdempotent?: boolean): Promise<T> {
    return this.#track(() =>
      withRetries(this.#retries, signal, () => this.#http.call<T>(path, signal, body, isIdempotent)),
    );
  }

  async #track<T>(start: () => Promise<T>): Promise<T> {
    if (this.#closed) throw new NereidError('UNAVAILABLE', 'the client is closed');
    const call = start();
    this.#inFlight.add(call);
    return call.finally(() => this.#inFlight.delete(call));
  }
}

/** The server's base URL, with a scheme and without `/v2`. A bare `host:port`, as Triton's clients take, means HTTP. */
export function parseBase(url: string | URL): string {
  const text = String(url);
  if (/^(\w+:\/\/)?[^/]*@/.test(text))
    throw invalid('createClient takes credentials as `apiKey` or `headers`, and not in its URL');
  try {
    const { protocol, host, pathname } = new URL(text.includes('://') ? text : `http://${text}`);
    if (url && !text.startsWith('/') && /^(http|ws)s?:$/.test(protocol))
      return `${protocol}//${host}${pathname.replace(/(\/v2(\/ws)?)?\/*$/, '')}`;
  } catch {
    // Refused below.
  }
  throw invalid(`createClient takes a URL such as http://localhost:8000 or ws://localhost:8000, got ${show(url)}`);
}

/**
 * Fills in the inputs' data types from the metadata.
 * Any type will do for an unknown input, which the server rejects.
 */
function withTypes(request: CopiedInferRequest, { inputs }: ModelMetadata): CopiedInferRequest {
  const typeOf = (name: string) => inputs.find((input) => input.name === name)?.datatype ?? 'FP64';
  return {
    ...request,
    inputs: request.inputs.map((input) => ({ ...input, datatype: input.datatype ?? typeOf(input.name) })),
  };
}
