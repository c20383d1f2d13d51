/** One thread's front end to an engine: library calls, the listening ports, and graceful shutdown. */

import { setTimeout as sleep } from 'node:timers/promises';
import { HttpApi } from '../api/http/api.js';
import { answerWebRequest } from '../api/http/fetch.js';
import { WebSocketApi } from '../api/ws/api.js';
import { untilAborted, withEitherSignal } from '../base/abort.js';
import { closed } from '../base/errors.js';
import { type Logger, SILENT } from '../base/logger.js';
import { checkOptions, NUMBER } from '../base/rules.js';
import type { Engine } from '../native/engine.js';
import { InProcessInference } from '../native/local-inference.js';
import { releaseBuffer } from '../native/reply-reader.js';
import type { ListenOptions } from '../options/listen.js';
import type { ChatChunk, ChatCompletion, ChatRequest } from '../protocol/chat.js';
import { eagerStream } from '../protocol/stream.js';
import { checkChat, checkEmbed, checkRerank } from '../protocol/tasks.js';
import type {
  CallOptions,
  EmbedOptions,
  EmbedResult,
  ModelMetadata,
  PlainInput,
  RerankOptions,
  RerankResult,
  TensorMetadata,
  Version,
} from '../protocol/types.js';
import { completeChat, streamChat } from '../service/chat/chat.js';
import { AccessPolicy } from '../service/policy.js';
import { ProtocolService } from '../service/service.js';
import { embed } from '../service/tasks/embed.js';
import { rerank } from '../service/tasks/rerank.js';
import { type DrainableEndpoint, type Listening, openPorts, resolvePorts } from './listen.js';
import type { OwnerThreadServices } from './owner.js';
import type { AttachedServer, CloseOptions } from './types.js';

export const DEFAULT_CLOSE_TIMEOUT_MS = 30_000;

/** After a close has timed out, how long the resulting errors get to reach their clients. */
const FLUSH_MS = 250;

/** How long the last traces get to reach a collector. */
const TRACE_FLUSH_MS = 5000;

const LONGEST_TIMER_MS = 2 ** 31 - 1;

export class FrontEndServer extends InProcessInference implements AttachedServer {
  readonly handler: AttachedServer['handler'];
  readonly controlHandler: AttachedServer['controlHandler'];
  readonly fetch: AttachedServer['fetch'];
  readonly controlFetch: AttachedServer['controlFetch'];
  readonly upgrade: AttachedServer['upgrade'];
  readonly #engine: Engine;
  readonly #service: ProtocolService;
  readonly #owner: OwnerThreadServices | undefined;
  readonly #logger: Logger;
  readonly #sockets: WebSocketApi;
  readonly #endpoints = new Set<DrainableEndpoint>();
  /** The calls of `embed`, `rerank` and `chat` in flight. One may make several requests, so a close waits for the whole call. */
  readonly #tasks = new Set<Promise<unknown>>();
  #closed: Promise<void> | undefined;

  /** `owner` is given on the thread that created the engine, where closing this front end closes the engine. */
  constructor(engine: Engine, owner?: OwnerThreadServices, logger: Logger = SILENT) {
    super(engine);
    this.#engine = engine;
    this.#service = new ProtocolService(engine);
    this.#owner = owner;
    this.#logger = logger;
    this.#sockets = new WebSocketApi(this.#service);
    this.#endpoints.add(this.#sockets);
    const policy = new AccessPolicy(this.#service);
    const mount = (hasControl: boolean): [AttachedServer['handler'], AttachedServer['fetch']] => {
      const api = new HttpApi(this.#service, logger, { policy, hasControl, ownsSocket: false });
      const handle = api.handle.bind(api);
      return [handle, (request, options) => answerWebRequest(handle, request, options?.prefix ?? '')];
    };
    [this.handler, this.fetch] = mount(false);
    [this.controlHandler, this.controlFetch] = mount(true);
    this.upgrade = (request, socket, head, next) => this.#sockets.upgrade(policy, request, socket, head, next);
  }

  async embed(model: string, input: PlainInput, options: EmbedOptions = {}): Promise<EmbedResult> {
    const list = checkEmbed(input, options);
    return this.#runTask(options.signal, () => embed(this.#service, String(model), list, options));
  }

  async rerank(
    model: string,
    query: string,
    documents: readonly string[],
    options: RerankOptions = {},
  ): Promise<RerankResult> {
    const list = checkRerank(query, documents, options);
    return this.#runTask(options.signal, () => rerank(this.#service, String(model), query, list, options));
  }

  chat(model: string, request: ChatRequest & { stream?: false }, options?: CallOptions): Promise<ChatCompletion>;
  chat(model: string, request: ChatRequest & { stream: true }, options?: CallOptions): AsyncIterableIterator<ChatChunk>;
  chat(model: string, request: ChatRequest & { stream?: boolean }, options: CallOptions = {}) {
    return request?.stream ? this.#streamChat(model, request, options) : this.#completeChat(model, request, options);
  }

  async #completeChat(model: string, request: ChatRequest, options: CallOptions): Promise<ChatCompletion> {
    const body = checkChat(model, request, options);
    return this.#runTask(options.signal, () => completeChat(this.#service, body, options));
  }

  #streamChat(model: string, request: ChatRequest, options: CallOptions): AsyncIterableIterator<ChatChunk> {
    return eagerStream(async (emit, left) => {
      const body = checkChat(model, request, options);
      if (this.isClosed) throw closed();
      await withEitherSignal(options.signal, left, async (signal) => {
        for await (const chunk of streamChat(this.#service, body, { ...options, signal }))
          await untilAborted(signal, () => new Promise<void>((onTaken) => emit(chunk, onTaken)));
      });
    });
  }

  #runTask<T>(signal: AbortSignal | undefined, work: () => Promise<T>): Promise<T> {
    if (this.isClosed) throw closed();
    const task = untilAborted(signal, work);
    this.#tasks.add(task);
    return task.finally(() => this.#tasks.delete(task));
  }

  protected override async declaredInputs(model: string, version: string | undefined): Promise<TensorMetadata[]> {
    return (await this.#service.describe(model, version)).inputs;
  }

  metadata(model: string, version?: Version): Promise<ModelMetadata> {
    return this.#service.metadata(String(model), version?.toString());
  }

  async metrics(): Promise<string> {
    const bytes = await this.#service.metrics();
    const text = Buffer.from(bytes).toString();
    releaseBuffer(bytes);
    return text;
  }

  async listen(options: ListenOptions = {}): Promise<Listening> {
    const ports = await resolvePorts(options);
    if (this.#closed) throw closed();
    const frontend = { service: this.#service, sockets: this.#sockets, logger: this.#logger };
    return openPorts(ports, options, frontend, this.#endpoints);
  }

  async close(options: CloseOptions = {}): Promise<void> {
    checkOptions(options, { delayMs: NUMBER, timeoutMs: NUMBER }, 'the options of close');
    this.#closed ??= this.#close(options.delayMs ?? 0, options.timeoutMs ?? DEFAULT_CLOSE_TIMEOUT_MS);
    return this.#closed;
  }

  async #close(delayMs: number, timeoutMs: number): Promise<void> {
    const engine = this.#engine;
    const owner = this.#owner;
    const endpoints = [...this.#endpoints];
    if (owner) engine.lifecycle.announceClosing();
    if (delayMs > 0) {
      for (const endpoint of endpoints) endpoint.stopKeepingAlive?.();
      await sleep(Math.min(delayMs, LONGEST_TIMER_MS));
    }
    this.isClosed = true;
    owner?.interrupt();
    const disconnected = Promise.all(endpoints.map((endpoint) => endpoint.drain()));
    const drained = disconnected
      .then(() => Promise.allSettled(this.#tasks))
      .then(() => owner?.stop().then(() => engine.lifecycle.closeEngine()))
      .then(() => engine.idle());
    if (!(await settlesWithin(drained, timeoutMs))) {
      this.#logger.warn(`work in flight did not finish within ${timeoutMs} ms, and is failed`);
      if (owner) engine.lifecycle.abortEngine();
      // gRPC's errors travel on threads of their own, which detaching would not wait for.
      await settlesWithin(disconnected, FLUSH_MS);
    }
    engine.detach();
    for (const endpoint of endpoints) endpoint.abort?.();
    await settlesWithin(disconnected, FLUSH_MS);
    for (const endpoint of endpoints) endpoint.destroy();
    if (owner) await settlesWithin(owner.close(), TRACE_FLUSH_MS);
  }
}

function settlesWithin(work: Promise<unknown>, milliseconds: number): Promise<boolean> {
  return new Promise((resolve) => {
    const timer = setTimeout(resolve, Math.min(milliseconds, LONGEST_TIMER_MS), false);
    const settled = () => {
      clearTimeout(timer);
      resolve(true);
    };
    work.then(settled, settled);
  });
}
