/** One thread's face of an engine: library calls, the HTTP API, and their orderly end. */

import { setMaxListeners } from 'node:events';
import { AbortError, NereidError } from '../errors.js';
import { HttpApi } from '../http/api.js';
import { Listener } from '../http/listener.js';
import { type Logger, SILENT } from '../logger.js';
import { modelMetadata } from '../models/description.js';
import type { TensorResponse } from '../native/addon.js';
import type { Engine } from '../native/engine.js';
import { checkOptions, integer, NUMBER, type Rule, STRING } from '../rules.js';
import type {
  AttachedServer,
  CallOptions,
  CloseOptions,
  InferRequest,
  InferResponse,
  Listening,
  ListenOptions,
  ModelMetadata,
} from '../types.js';
import { fromNativeResponse, toNativeRequest } from './tensors.js';

export const DEFAULT_HTTP = { httpPort: 8000, httpAddress: '0.0.0.0' };
export const DEFAULT_CLOSE_TIMEOUT_MS = 30_000;

/** After the timeout, how long the errors get to reach their callers. */
const FLUSH_MS = 250;

const CALL_RULES: Record<keyof CallOptions, Rule> = {
  signal: ['an AbortSignal', (value) => value instanceof AbortSignal],
};

export class Frontend implements AttachedServer {
  readonly handler: AttachedServer['handler'];
  readonly #engine: Engine;
  readonly #ownsEngine: boolean;
  readonly #logger: Logger;
  readonly #api: HttpApi;
  readonly #listeners = new Set<Listener>();
  #closed: Promise<void> | undefined;

  constructor(engine: Engine, { ownsEngine, logger = SILENT }: { ownsEngine: boolean; logger?: Logger }) {
    this.#engine = engine;
    this.#ownsEngine = ownsEngine;
    this.#logger = logger;
    this.#api = new HttpApi(engine, JSON.parse(engine.read((port) => port.engineInfo()).description), logger);
    this.handler = (request, response, next) => this.#api.handle(request, response, { ownsSocket: false, next });
  }

  infer(model: string, request: InferRequest, options: CallOptions = {}): Promise<InferResponse> {
    return this.#call(model, request, options);
  }

  /** `left` ends it too, for a caller that has stopped iterating. */
  #call(model: string, request: InferRequest, options: CallOptions, left?: AbortSignal): Promise<InferResponse> {
    return new Promise((resolve, reject) => {
      this.#checkOpen();
      checkOptions(options, CALL_RULES, 'the options of a call');
      const { signal } = options;
      if (signal?.aborted) throw new AbortError(signal.reason);
      const [native, { id }] = [toNativeRequest(request), request];
      const ticket = this.#engine.read((port) =>
        port.submitTensors(String(model), request.version?.toString(), native),
      );
      const abort = () => {
        signal?.removeEventListener('abort', abort);
        this.#engine.cancel(ticket);
        reject(new AbortError(signal?.reason));
      };
      // One signal may well end a thousand calls, which Node would take for a leak.
      if (signal) setMaxListeners(0, signal);
      signal?.addEventListener('abort', abort);
      left?.addEventListener('abort', abort);
      this.#engine.expect<TensorResponse>(ticket, (error, response) => {
        signal?.removeEventListener('abort', abort);
        if (error) reject(error);
        else resolve(fromNativeResponse(response, model, id));
      });
    });
  }

  stream(model: string, request: InferRequest, options: CallOptions = {}): AsyncIterableIterator<InferResponse> {
    // Submitted now, like `infer`, so that the caller may reuse its arrays. A failure surfaces on iteration.
    const left = new AbortController();
    let response: Promise<InferResponse> | undefined = this.#call(model, request, options, left.signal);
    response.catch(() => {});
    const iterator: AsyncIterableIterator<InferResponse> = {
      [Symbol.asyncIterator]: () => iterator,
      async next() {
        const pending = response;
        response = undefined;
        return pending ? { done: false, value: await pending } : { done: true, value: undefined };
      },
      async return() {
        response = undefined;
        left.abort();
        return { done: true, value: undefined };
      },
    };
    return iterator;
  }

  async metadata(model: string, version?: string | number | bigint): Promise<ModelMetadata> {
    return modelMetadata(this.#engine, String(model), version?.toString());
  }

  async listen(options: ListenOptions = {}): Promise<Listening> {
    this.#checkOpen();
    checkOptions(options, { httpPort: integer(0, 65535), httpAddress: STRING }, 'the options of listen');
    const listener = new Listener((request, response) => this.#api.handle(request, response, OWN_SOCKET));
    this.#listeners.add(listener);
    return listener.listen(options.httpPort ?? DEFAULT_HTTP.httpPort, options.httpAddress ?? DEFAULT_HTTP.httpAddress);
  }

  async close(options: CloseOptions = {}): Promise<void> {
    checkOptions(options, { timeoutMs: NUMBER }, 'the options of close');
    this.#closed ??= this.#close(options.timeoutMs ?? DEFAULT_CLOSE_TIMEOUT_MS);
    return this.#closed;
  }

  async #close(timeoutMs: number): Promise<void> {
    const engine = this.#engine;
    if (this.#ownsEngine) engine.port.announceClosing();
    const listeners = [...this.#listeners];
    const disconnected = Promise.all(listeners.map((listener) => listener.drain()));
    const drained = disconnected
      .then(() => (this.#ownsEngine ? engine.result(engine.port.closeEngine()) : undefined))
      .then(() => engine.idle());
    if (!(await settlesWithin(drained, timeoutMs))) {
      this.#logger.warn(`work in flight did not finish within ${timeoutMs} ms, and is failed`);
      if (this.#ownsEngine) engine.port.abortEngine();
    }
    engine.detach();
    await settlesWithin(disconnected, FLUSH_MS);
    for (const listener of listeners) listener.destroy();
  }

  #checkOpen(): void {
    if (this.#closed) throw new NereidError('UNAVAILABLE', 'the server is closed');
  }
}

const OWN_SOCKET = { ownsSocket: true };

function settlesWithin(work: Promise<unknown>, milliseconds: number): Promise<boolean> {
  return new Promise((resolve) => {
    const timer = setTimeout(resolve, Math.min(milliseconds, 2 ** 31 - 1), false);
    const settled = () => {
      clearTimeout(timer);
      resolve(true);
    };
    work.then(settled, settled);
  });
}
