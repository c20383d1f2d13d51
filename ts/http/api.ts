/** The routes of the v2 protocol. */

import type { IncomingMessage, ServerResponse } from 'node:http';
import { invalid, NereidError } from '../errors.js';
import type { Logger } from '../logger.js';
import { describeModel, modelMetadata } from '../models/description.js';
import type { Engine } from '../native/engine.js';
import { MANIFEST } from '../package.js';
import { handleInfer } from './infer.js';
import { HttpError, sendError, sendJson } from './reply.js';
import { statisticsReply } from './statistics.js';

export interface ApiSettings {
  name: string;
  maxBodySize: number;
}

export interface Mounting {
  ownsSocket: boolean;
  next?: (() => void) | undefined;
}

const EXTENSIONS = [
  'classification',
  'schedule_policy',
  'model_configuration',
  'binary_tensor_data',
  'parameters',
  'statistics',
];

const MODEL_ROUTE = /^\/v2\/models\/([^/]+)(?:\/versions\/(\d+))?(?:\/(infer|ready|config|stats))?$/;
const UNSUPPORTED_ROUTE =
  /^\/v2\/(?:models\/.+\/)?(repository|systemsharedmemory|cudasharedmemory|trace|logging|generate(?:_stream)?)(?:\/|$)/;

type Reply = [status: number, body: object | string];

export class HttpApi {
  readonly #engine: Engine;
  readonly #settings: ApiSettings;
  readonly #logger: Logger;

  constructor(engine: Engine, settings: ApiSettings, logger: Logger) {
    this.#engine = engine;
    this.#settings = settings;
    this.#logger = logger;
  }

  handle(request: IncomingMessage, response: ServerResponse, { ownsSocket, next }: Mounting): void {
    const url = request.url ?? '';
    const query = url.indexOf('?');
    const path = query === -1 ? url : url.slice(0, query);
    const [, name, version, action] = MODEL_ROUTE.exec(path) ?? [];
    const get = action === 'infer' ? undefined : this.#findGetRoute(path, name, version, action);
    if (!name && !get && next) {
      next();
      return;
    }
    try {
      if (name && action === 'infer') {
        allow(request, response, 'POST');
        const { maxBodySize } = this.#settings;
        handleInfer(request, response, {
          engine: this.#engine,
          model: decodeName(name),
          version,
          maxBodySize,
          ownsSocket,
        });
      } else if (get) {
        allow(request, response, 'GET', 'HEAD');
        sendJson(response, ...get());
      } else {
        const [, extension] = UNSUPPORTED_ROUTE.exec(path) ?? [];
        throw extension
          ? new NereidError('UNSUPPORTED', `this release does not have the ${extension} routes`)
          : new HttpError(404, 'Not Found');
      }
    } catch (error) {
      if (!(error instanceof NereidError || error instanceof HttpError))
        this.#logger.error(String((error as Error).stack));
      sendError(response, error);
    }
  }

  #findGetRoute(path: string, encoded?: string, version?: string, action?: string): (() => Reply) | undefined {
    const engine = this.#engine;
    if (path === '/v2')
      return () => [200, { name: this.#settings.name, version: MANIFEST.version, extensions: EXTENSIONS }];
    if (path === '/v2/health/live') return () => this.#health('live');
    if (path === '/v2/health/ready') return () => this.#health('ready');
    if (path === '/v2/models/stats') return () => this.#statistics();
    if (encoded === undefined) return undefined;
    return () => {
      const name = decodeName(encoded);
      if (action === 'config') return [200, describeModel(engine, name, version).config];
      if (action === undefined) return [200, modelMetadata(engine, name, version)];
      try {
        if (action === 'stats') return this.#statistics(name, version);
        describeModel(engine, name, version);
        return [200, { name, ready: true }];
      } catch (error) {
        // On these two routes Triton answers 400 for a model that it does not have.
        const problem = action === 'stats' ? `requested model '${name}' is not available` : 'Model version not ready';
        throw error instanceof NereidError ? invalid(`${problem}: ${error.message}`) : error;
      }
    };
  }

  #health(question: 'live' | 'ready'): Reply {
    const health = this.#engine.port.health();
    if (health === 'closing') return [503, { [question]: false, error: 'the server is shutting down' }];
    const fatal = this.#engine.port.fatalError();
    if (fatal) return [503, { [question]: false, error: `a GPU is unusable until the server restarts: ${fatal}` }];
    if (question === 'live' || health === 'ready') return [200, { [question]: true }];
    return [400, { ready: false, error: 'a model failed to load; the log has the cause' }];
  }

  #statistics(name?: string, version?: string): Reply {
    return [200, this.#engine.read((port) => statisticsReply(port.statistics(name, version), port.pools()))];
  }
}

function allow(request: IncomingMessage, response: ServerResponse, ...methods: string[]): void {
  if (methods.includes(request.method ?? '')) return;
  response.setHeader('Allow', methods.join(', '));
  throw new HttpError(405, 'Method Not Allowed');
}

function decodeName(name: string): string {
  try {
    return name.includes('%') ? decodeURIComponent(name) : name;
  } catch {
    throw invalid(`the model's name in the path is not valid percent-encoding: ${name.slice(0, 200)}`);
  }
}
