/** Finds a request's route, checks that the caller may use it, and sends its answer. */

import { invalid, NereidError } from '../errors.js';
import { LegacyFraming } from '../legacy/framing.js';
import { LEGACY_ROOT, LEGACY_ROUTES, type LegacyRoute } from '../legacy/routes.js';
import type { Logger } from '../logger.js';
import { type ApiGroup, checkRestrictions, Origins } from '../server/access.js';
import { RIGHTS, type Right } from '../server/keys.js';
import type { Service } from '../server/service.js';
import { SOCKET_PATH } from '../ws/api.js';
import { readBytes, readObject } from './body.js';
import { BodyMeter } from './body-meter.js';
import { handleInfer, V2_FRAMING } from './infer.js';
import type { HttpRequest, HttpResponse } from './messages.js';
import { describeApi } from './openapi.js';
import { HttpError, sendError, sendJson } from './reply.js';
import { get, ROUTES, type Route } from './routes.js';

export interface Mounting {
  ownsSocket: boolean;
  next?: (() => void) | undefined;
}

export const OWN_SOCKET: Mounting = { ownsSocket: true };

const ALL_ROUTES: Route[] = [
  ...ROUTES,
  { ...get('/openapi.json', 'metadata', 'This description', 'OpenApi', () => describeApi(ALL_ROUTES)), yields: true },
];

const MATCHERS = [...ALL_ROUTES, ...LEGACY_ROUTES].map((route) => {
  const source = route.path
    .replace(/\./, '\\.')
    .replace(/\[(.*)\]/, '(?:$1)?')
    .replaceAll(/\{(\w+)\}/g, (_, name) => `(?<${name}>${name === 'version' ? '\\d+' : '[^/]+'})`);
  return { route, pattern: new RegExp(`^${source}$`) };
});

/** What a route's path names. */
type Parts = Record<string, string | undefined>;

const CORS_MAX_AGE_SECONDS = 7200;

export function isHealthCheck({ url = '' }: HttpRequest): boolean {
  const [path = ''] = url.split('?');
  const { route } = MATCHERS.find(({ pattern }) => pattern.test(path)) ?? {};
  return route !== undefined && ('apis' in route ? route.apis : [route.api]).includes('health');
}

export class HttpApi {
  readonly #service: Service;
  readonly #origins: Origins;
  readonly #logger: Logger;

  constructor(service: Service, logger: Logger) {
    this.#service = service;
    this.#origins = new Origins(service.settings.allowOrigins);
    this.#logger = logger;
  }

  handle(request: HttpRequest, response: HttpResponse, { ownsSocket, next }: Mounting): void {
    const url = request.url ?? '';
    const query = url.indexOf('?');
    const path = query === -1 ? url : url.slice(0, query);
    const method = request.method === 'HEAD' ? 'GET' : request.method;
    for (const { route, pattern } of MATCHERS) {
      const match = route.method === method && !(next && route.yields) ? pattern.exec(path) : null;
      if (!match) continue;
      try {
        this.#allowReading(request, response);
        if ('apis' in route) this.#serveLegacy(request, response, route, match.groups ?? {}, ownsSocket);
        else this.#serve(request, response, route, match.groups ?? {}, ownsSocket);
      } catch (error) {
        this.#fail(request, response, error, route);
      }
      return;
    }
    const others = MATCHERS.filter(({ route, pattern }) => !(next && route.yields) && pattern.test(path));
    if (others.length === 0 && next) next();
    else this.#serveUnmatched(request, response, path, [...new Set(others.map(({ route }) => route.method))]);
  }

  #serve(request: HttpRequest, response: HttpResponse, route: Route, parts: Parts, ownsSocket: boolean): void {
    const [service, { headers }] = [this.#service, request];
    this.#admit(request, route.api, route.right);
    const [model, version] = [decodeName(parts.model), parts.version];
    const traceparent = headers.traceparent as string | undefined;
    if ('dialect' in route) {
      const to = { model, version, dialect: route.dialect, traceparent };
      handleInfer(request, response, { service, to, framing: V2_FRAMING, ownsSocket });
      return;
    }
    const signal = whenLeft(response);
    Promise.resolve(
      route.method === 'POST' ? readObject(request, BodyMeter.until(response, service), service.engine) : {},
    )
      .then((body) =>
        route.answer({ service, model, version, region: decodeName(parts.region), body, signal, traceparent }),
      )
      .then((reply) => sendJson(response, 200, reply ?? ''))
      .catch((error) => this.#fail(request, response, error, route));
  }

  #serveLegacy(
    request: HttpRequest,
    response: HttpResponse,
    route: LegacyRoute,
    parts: Parts,
    ownsSocket: boolean,
  ): void {
    const [service, { answer }] = [this.#service, route];
    for (const api of route.apis) this.#admit(request, api, route.right);
    const [framing, part] = [new LegacyFraming(request, service.settings), (name: string) => decodeName(parts[name])];
    if (!answer) {
      const traceparent = request.headers.traceparent as string | undefined;
      const to = { model: part('model'), version: parts.version, dialect: 'infer' as const, traceparent };
      handleInfer(request, response, { service, to, framing, ownsSocket });
      return;
    }
    Promise.resolve(
      route.method === 'POST'
        ? readBytes(request, BodyMeter.until(response, service), service.engine)
        : Buffer.alloc(0),
    )
      .then((body) => answer(service, part, body))
      .then((reply) => framing.send(response, route.gives, reply))
      .catch((error) => this.#fail(request, response, error, route));
  }

  #admit(request: HttpRequest, api: ApiGroup, right: Right | undefined = RIGHTS[api]): void {
    const [{ engine, settings, keys }, { headers, method }] = [this.#service, request];
    // Any page can send a POST without asking. It cannot read the reply, but loading a model needs none.
    const changesState = method === 'POST' && right === 'control';
    const problem =
      checkRestrictions(settings.httpRestrictedApi, api, headers) ??
      (changesState && this.#origins.checkControl(headers));
    const refusal = problem ? { status: 403, problem } : keys.check(right, headers);
    if (refusal) {
      engine.port.countRefusal('forbidden');
      throw new HttpError(refusal.status, refusal.problem);
    }
    if (method === 'POST' && request.readableDidRead) {
      const problem = "the request's body has already been read; mount Nereid's handler before any body parser";
      throw new NereidError('INTERNAL', problem);
    }
  }

  /** `methods` are those that the path does take. */
  #serveUnmatched(request: HttpRequest, response: HttpResponse, path: string, methods: string[]): void {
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
    else if (path.startsWith(LEGACY_ROOT))
      this.#failLegacy(
        request,
        response,
        allowed ? new HttpError(405, 'Method Not Allowed') : new NereidError('NOT_FOUND', `there is no route ${path}`),
      );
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

  #allowReading({ headers: { origin } }: HttpRequest, response: HttpResponse): void {
    if (origin === undefined || !this.#origins.allows(origin)) return;
    response.setHeader('Access-Control-Allow-Origin', origin);
    response.setHeader(
      'Access-Control-Expose-Headers',
      'Inference-Header-Content-Length, Retry-After, NV-Status, NV-InferResponse',
    );
    response.setHeader('Vary', 'Origin');
  }

  #fail(request: HttpRequest, response: HttpResponse, error: unknown, route: Route | LegacyRoute): void {
    if (!(error instanceof NereidError || error instanceof HttpError))
      this.#logger.error(String((error as Error).stack));
    if ('apis' in route) this.#failLegacy(request, response, error);
    else sendError(response, error, route.fails?.describe);
  }

  #failLegacy(request: HttpRequest, response: HttpResponse, error: unknown): void {
    new LegacyFraming(request, this.#service.settings).fail(response, error);
  }
}

function whenLeft(response: HttpResponse): AbortSignal {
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
