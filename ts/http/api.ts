/** Finds a request's route, checks that the caller may use it, and sends its answer. */

import type { IncomingMessage, ServerResponse } from 'node:http';
import { invalid, NereidError } from '../errors.js';
import type { Logger } from '../logger.js';
import { checkRestrictions, Origins } from '../server/access.js';
import type { Service } from '../server/service.js';
import { SOCKET_PATH } from '../ws/api.js';
import { readObject } from './body.js';
import { handleInfer } from './infer.js';
import { describeApi } from './openapi.js';
import { HttpError, sendError, sendJson } from './reply.js';
import { get, ROUTES, type Route } from './routes.js';

export interface Mounting {
  ownsSocket: boolean;
  next?: (() => void) | undefined;
}

const ALL_ROUTES: Route[] = [
  ...ROUTES,
  { ...get('/openapi.json', 'metadata', 'This description', 'OpenApi', () => describeApi(ALL_ROUTES)), yields: true },
];

const MATCHERS = ALL_ROUTES.map((route) => {
  const source = route.path
    .replace(/\./, '\\.')
    .replace(/\[(.*)\]/, '(?:$1)?')
    .replaceAll(/\{(\w+)\}/g, (_, name) => `(?<${name}>${name === 'version' ? '\\d+' : '[^/]+'})`);
  return { route, pattern: new RegExp(`^${source}$`) };
});

const CORS_MAX_AGE_SECONDS = 7200;

export class HttpApi {
  readonly #service: Service;
  readonly #origins: Origins;
  readonly #logger: Logger;

  constructor(service: Service, logger: Logger) {
    this.#service = service;
    this.#origins = new Origins(service.settings.allowOrigins);
    this.#logger = logger;
  }

  handle(request: IncomingMessage, response: ServerResponse, { ownsSocket, next }: Mounting): void {
    const url = request.url ?? '';
    const query = url.indexOf('?');
    const path = query === -1 ? url : url.slice(0, query);
    const method = request.method === 'HEAD' ? 'GET' : request.method;
    for (const { route, pattern } of MATCHERS) {
      const match = route.method === method && !(next && route.yields) ? pattern.exec(path) : null;
      if (!match) continue;
      try {
        this.#serve(request, response, route, match.groups ?? {}, ownsSocket);
      } catch (error) {
        this.#fail(response, error, route);
      }
      return;
    }
    const others = MATCHERS.filter(({ route, pattern }) => !(next && route.yields) && pattern.test(path));
    if (others.length === 0 && next) next();
    else this.#serveUnmatched(request, response, path, [...new Set(others.map(({ route }) => route.method))]);
  }

  #serve(
    request: IncomingMessage,
    response: ServerResponse,
    route: Route,
    parts: Record<string, string | undefined>,
    ownsSocket: boolean,
  ): void {
    const [service, { headers }] = [this.#service, request];
    const { engine, settings } = service;
    this.#allowReading(request, response);
    // Any page can send a POST without asking. It cannot read the reply, but loading a model needs none.
    const changesState = route.method === 'POST' && route.api !== 'inference';
    const refusal =
      checkRestrictions(settings.httpRestrictedApi, route.api, headers) ??
      (changesState && this.#origins.check(headers));
    if (refusal) {
      engine.port.countRefusal('forbidden');
      throw new HttpError(403, refusal);
    }
    if (route.method === 'POST' && request.readableDidRead) {
      const problem = "the request's body has already been read; mount Nereid's handler before any body parser";
      throw new NereidError('INTERNAL', problem);
    }
    const [model, version, maxBodySize] = [decodeName(parts.model), parts.version, settings.httpMaxInputSize];
    const traceparent = headers.traceparent as string | undefined;
    if ('dialect' in route) {
      const to = { model, version, dialect: route.dialect, traceparent };
      handleInfer(request, response, { engine, to, maxBodySize, ownsSocket });
      return;
    }
    const signal = whenLeft(response);
    Promise.resolve(route.method === 'POST' ? readObject(request, maxBodySize) : {})
      .then((body) =>
        route.answer({ service, model, version, region: decodeName(parts.region), body, signal, traceparent }),
      )
      .then((reply) => sendJson(response, 200, reply ?? ''))
      .catch((error) => this.#fail(response, error, route));
  }

  /** `methods` are those that the path does take. */
  #serveUnmatched(request: IncomingMessage, response: ServerResponse, path: string, methods: string[]): void {
    const { headers } = request;
    const allowed = methods.flatMap((method) => (method === 'GET' ? ['GET', 'HEAD'] : method)).join(', ');
    const isPreflight = allowed && request.method === 'OPTIONS' && headers.origin !== undefined;
    this.#allowReading(request, response);
    if (allowed) response.setHeader('Allow', allowed);
    const refusal = isPreflight && this.#origins.check(headers);
    if (refusal) sendError(response, new HttpError(403, refusal));
    else if (isPreflight)
      response
        .writeHead(204, {
          'Access-Control-Allow-Methods': allowed,
          'Access-Control-Allow-Headers': headers['access-control-request-headers'] ?? '',
          'Access-Control-Max-Age': CORS_MAX_AGE_SECONDS,
        })
        .end();
    else if (allowed) sendError(response, new HttpError(405, 'Method Not Allowed'));
    else if (path === SOCKET_PATH)
      sendError(response, new HttpError(426, 'this route takes only WebSocket connections'));
    else if (/^\/v2\/repository\/[^/]+\/(index|models\/[^/]+\/(un)?load)$/.test(path))
      sendError(
        response,
        new NereidError('UNSUPPORTED', 'naming a repository is not supported; leave it out of the path'),
      );
    else sendError(response, new HttpError(404, 'Not Found'));
  }

  #allowReading({ headers: { origin } }: IncomingMessage, response: ServerResponse): void {
    if (origin === undefined || !this.#origins.allows(origin)) return;
    response.setHeader('Access-Control-Allow-Origin', origin);
    response.setHeader('Access-Control-Expose-Headers', 'Inference-Header-Content-Length, Retry-After');
    response.setHeader('Vary', 'Origin');
  }

  #fail(response: ServerResponse, error: unknown, route: Route): void {
    if (!(error instanceof NereidError || error instanceof HttpError))
      this.#logger.error(String((error as Error).stack));
    sendError(response, error, route.fails?.describe);
  }
}

function whenLeft(response: ServerResponse): AbortSignal {
  const left = new AbortController();
  response.on('close', () => response.writableEnded || left.abort());
  return left.signal;
}

function decodeName(name = ''): string {
  try {
    return name.includes('%') ? decodeURIComponent(name) : name;
  } catch {
    throw invalid(`a name in the path is not valid percent-encoding: ${name.slice(0, 200)}`);
  }
}
