/** Finds a request's route, checks that the caller may use it, and sends its answer. */

import { invalid, NereidError } from '../../base/errors.js';
import type { Logger } from '../../base/logger.js';
import { PERMISSIONS, sentKey } from '../../options/keys.js';
import type { ApiGroup } from '../../options/restrictions.js';
import { entryName } from '../../protocol/tasks.js';
import type { AccessPolicy } from '../../service/policy.js';
import type { ProtocolService } from '../../service/service.js';
import { TrtisHttpFraming } from '../trtis/framing.js';
import { LEGACY_ROOT, LEGACY_ROUTES, type LegacyRoute } from '../trtis/routes.js';
import { SOCKET_PATH } from '../ws/api.js';
import { readBytes, readObject } from './body.js';
import { RequestBodyLimiter } from './body-meter.js';
import { CallRecord } from './call-record.js';
import { isBrowserAtRoot, isConsolePath, sendConsoleFile } from './console-files.js';
import { EventStream, ServerSentEventWriter } from './events.js';
import { forbidden, RouteGuard } from './guard.js';
import { handleInfer, V2_FRAMING } from './infer.js';
import type { HttpRequest, HttpResponse } from './messages.js';
import { describeApi } from './openapi.js';
import { HttpError, sendError, sendJson } from './reply.js';
import { get, ROUTES, type Route } from './routes.js';

/** How the API is served: on one of Nereid's own ports, or mounted in a user's app. */
export interface HttpApiOptions {
  policy: AccessPolicy;
  /** Whether to serve the control routes, such as load and unload, and the console. */
  hasControl: boolean;
  /** Whether only Nereid's own code sees what is written, so that Rust's memory can be lent to the socket. */
  ownsSocket: boolean;
}

function apisOf(route: Route | LegacyRoute): readonly ApiGroup[] {
  return 'apis' in route ? route.apis : [route.api];
}

function isControl(route: Route | LegacyRoute): boolean {
  return apisOf(route).some((api) => (route.permission ?? PERMISSIONS[api]) === 'control');
}

function isForConsole(route: Route | LegacyRoute): boolean {
  return 'consoleShows' in route;
}

/** Compiles the paths of the routes that `keep` accepts, and adds the OpenAPI route that describes them. */
function matchersOf(keep: (route: Route | LegacyRoute) => boolean) {
  const routes: Route[] = [
    ...ROUTES.filter(keep),
    {
      ...get('/openapi.json', 'metadata', 'This description', 'OpenApi', () => describeApi(routes)),
      passThrough: true,
    },
  ];
  return [...routes, ...LEGACY_ROUTES.filter(keep)].map((route) => {
    const source = route.path
      .replace(/\./, '\\.')
      .replace(/\[(.*)\]/, '(?:$1)?')
      // Some of OpenAI's clients encode the slash in a model's name.
      .replace('{owner}/', '{owner}(?:/|%2[Ff])')
      .replaceAll(/\{(\w+)\}/g, (_, name) => `(?<${name}>${name === 'version' ? '\\d+' : '[^/]+'})`);
    return { route, pattern: new RegExp(`^${source}$`) };
  });
}

const MATCHERS = matchersOf(() => true);
const MATCHERS_WITHOUT_CONSOLE = matchersOf((route) => !isForConsole(route));
const MATCHERS_WITHOUT_CONTROL = matchersOf((route) => !isControl(route) && !isForConsole(route));

/** One request, with its response. */
interface HttpExchange {
  request: HttpRequest;
  response: HttpResponse;
  record: CallRecord;
}

/** The values of a path's placeholders, such as `model`. */
type PathParams = Record<string, string | undefined>;

const CORS_MAX_AGE_SECONDS = 7200;

export function isHealthCheck({ url = '' }: HttpRequest): boolean {
  const [path = ''] = url.split('?');
  const route = routeAt(path);
  return route !== undefined && apisOf(route).includes('health');
}

function routeAt(path: string): Route | LegacyRoute | undefined {
  return MATCHERS.find(({ pattern }) => pattern.test(path))?.route;
}

function listHeaders({ headers }: HttpRequest): [name: string, value: string][] {
  return Object.entries(headers).map(([name, value]) => [name, String(value)]);
}

/** The router of the HTTP API. */
export class HttpApi {
  readonly #service: ProtocolService;
  readonly #logger: Logger;
  readonly #policy: AccessPolicy;
  readonly #guard: RouteGuard;
  readonly #hasConsole: boolean;
  readonly #matchers: typeof MATCHERS;
  readonly #ownsSocket: boolean;

  constructor(service: ProtocolService, logger: Logger, { policy, hasControl, ownsSocket }: HttpApiOptions) {
    this.#service = service;
    this.#logger = logger;
    this.#policy = policy;
    this.#guard = new RouteGuard(service, policy);
    this.#hasConsole = hasControl && service.settings.allowConsole;
    this.#matchers = this.#hasConsole ? MATCHERS : hasControl ? MATCHERS_WITHOUT_CONSOLE : MATCHERS_WITHOUT_CONTROL;
    this.#ownsSocket = ownsSocket;
  }

  handle(request: HttpRequest, response: HttpResponse, next?: () => void): void {
    const url = request.url ?? '';
    const query = url.indexOf('?');
    const path = query === -1 ? url : url.slice(0, query);
    const method = request.method === 'HEAD' ? 'GET' : request.method;
    // In an app the root is the app's own, and may have no final slash for a relative redirect to build on.
    const wantsConsole = isConsolePath(path) || (this.#ownsSocket && isBrowserAtRoot(path, request));
    if (wantsConsole && method === 'GET' && this.#hasConsole) {
      void this.#serveConsole(this.#begin(request, response), path);
      return;
    }
    for (const { route, pattern } of this.#matchers) {
      const match = route.method === method && !(next && route.passThrough) ? pattern.exec(path) : null;
      if (!match) continue;
      const exchange = this.#begin(request, response);
      try {
        exchange.record.model = decodeName(match.groups?.model);
        if ('apis' in route) this.#serveLegacy(exchange, route, match.groups ?? {});
        else this.#serve(exchange, route, match.groups ?? {});
      } catch (error) {
        this.#fail(exchange, error, route);
      }
      return;
    }
    const others = this.#matchers.filter(({ route, pattern }) => !(next && route.passThrough) && pattern.test(path));
    if (others.length === 0 && next) next();
    else
      this.#serveUnmatched(this.#begin(request, response), path, [...new Set(others.map(({ route }) => route.method))]);
  }

  #begin(request: HttpRequest, response: HttpResponse): HttpExchange {
    this.#addCorsHeaders(request, response);
    return { request, response, record: new CallRecord(request, response, this.#service.engine) };
  }

  #serve(exchange: HttpExchange, route: Route, parts: PathParams): void {
    const service = this.#service;
    const guard = this.#guard;
    const { request, response, record } = exchange;
    const { headers } = request;
    guard.authorize(request, route.api, route.permission);
    if (route.consoleShows) for (const api of route.consoleShows) guard.authorize(request, api, 'read');
    const { id: callId, model, tracestate } = record;
    const version = parts.version;
    const traceparent = headers.traceparent as string | undefined;
    if ('dialect' in route) {
      const forwardable = service.settings.httpHeaderForwardPattern ? listHeaders(request) : undefined;
      const to = { model, version, dialect: route.dialect, callId, traceparent, tracestate, headers: forwardable };
      handleInfer(request, response, { service, to, record, framing: V2_FRAMING, ownsSocket: this.#ownsSocket });
      return;
    }
    const call = {
      service,
      model,
      version,
      record,
      signal: disconnectSignal(response),
      traceparent,
      apiKey: service.keys.rules.has('inference') ? sentKey(headers) : undefined,
      whyDenied: (api: ApiGroup) => guard.whyDenied(headers, api),
      isFromForeignPage: () => guard.isFromForeignPage(headers),
      whyNoRemoteControl: guard.whyNoRemoteControl,
      requireRemoteControl: guard.requireRemoteControl,
    };
    Promise.resolve(
      route.method === 'POST' ? readObject(request, RequestBodyLimiter.until(response, service), service.engine) : {},
    )
      .then((body: Record<string, unknown>) => {
        // OpenAI's and Cohere's routes name the model in the body.
        if (route.api === 'inference' && typeof body.model === 'string') record.model = entryName(body.model);
        return route.answer({ ...call, region: decodeName(parts.region), body });
      })
      .then((reply) => {
        if (reply instanceof EventStream) return this.#sendEvents(exchange, reply, route);
        record.addTimingHeader(response);
        return sendJson(response, 200, reply ?? '');
      })
      .catch((error) => this.#fail(exchange, error, route));
  }

  async #sendEvents({ response, record }: HttpExchange, { model, values }: EventStream, route: Route): Promise<void> {
    const writer = new ServerSentEventWriter(response, record, this.#service.engine, model);
    await writer.writeAll(values).catch((error) => {
      this.#logIfUnexpected(error);
      writer.fail(error, route.errorFormat?.describe);
    });
  }

  #serveLegacy(exchange: HttpExchange, route: LegacyRoute, parts: PathParams): void {
    const service = this.#service;
    const { request, response, record } = exchange;
    const { answer } = route;
    for (const api of route.apis) this.#guard.authorize(request, api, route.permission);
    const framing = new TrtisHttpFraming(request, service.settings);
    const part = (name: string) => decodeName(parts[name]);
    if (!answer) {
      const traceparent = request.headers.traceparent as string | undefined;
      const to = {
        model: record.model,
        version: parts.version,
        dialect: 'infer' as const,
        callId: record.id,
        traceparent,
      };
      handleInfer(request, response, { service, to, record, framing, ownsSocket: this.#ownsSocket });
      return;
    }
    Promise.resolve(
      route.method === 'POST'
        ? readBytes(request, RequestBodyLimiter.until(response, service), service.engine)
        : Buffer.alloc(0),
    )
      .then((body) => answer(service, part, body))
      .then((reply) => framing.send(response, route.response, reply))
      .catch((error) => this.#fail(exchange, error, route));
  }

  async #serveConsole({ request, response, record }: HttpExchange, path: string): Promise<void> {
    try {
      const problem = this.#policy.checkHost(request.headers);
      if (problem) throw forbidden(this.#service, problem);
      await sendConsoleFile(response, path);
    } catch (error) {
      this.#logIfUnexpected(error);
      record.fail(error);
      sendError(response, error);
    }
  }

  /** Answers a CORS preflight, or a request that matched no route. `methods` are those that its path does accept. */
  #serveUnmatched({ request, response, record }: HttpExchange, path: string, methods: string[]): void {
    const { headers } = request;
    const allowed = methods.flatMap((method) => (method === 'GET' ? ['GET', 'HEAD'] : method)).join(', ');
    const isPreflight = allowed && request.method === 'OPTIONS' && headers.origin !== undefined;
    if (allowed) response.setHeader('Allow', allowed);
    const problem = this.#policy.checkHost(headers) ?? (isPreflight && this.#policy.checkOrigin(headers));
    if (isPreflight && !problem) {
      response
        .writeHead(204, {
          'Access-Control-Allow-Methods': allowed,
          'Access-Control-Allow-Headers': headers['access-control-request-headers'] ?? '',
          'Access-Control-Max-Age': CORS_MAX_AGE_SECONDS,
        })
        .end();
      return;
    }
    const { allowConsole } = this.#service.settings;
    const error = problem ? forbidden(this.#service, problem) : whyUnmatched(path, methods, allowConsole);
    record.fail(error);
    if (path.startsWith(LEGACY_ROOT) && !isPreflight) this.#failLegacy(request, response, error);
    else sendError(response, error);
  }

  #addCorsHeaders({ headers: { origin } }: HttpRequest, response: HttpResponse): void {
    if (origin === undefined || !this.#policy.allowsOrigin(origin)) return;
    response.setHeader('Access-Control-Allow-Origin', origin);
    response.setHeader(
      'Access-Control-Expose-Headers',
      'Inference-Header-Content-Length, Retry-After, NV-Status, NV-InferResponse, X-Request-Id, X-Model-Version, Server-Timing',
    );
    response.setHeader('Vary', 'Origin');
  }

  #fail({ request, response, record }: HttpExchange, error: unknown, route: Route | LegacyRoute): void {
    this.#logIfUnexpected(error);
    // A caller who is denied access must not be able to push real failures out of the console's list.
    const isDenied = error instanceof HttpError && [401, 403].includes(error.status);
    if (apisOf(route).includes('inference') && !isDenied) record.failInference(error);
    else record.fail(error);
    if ('apis' in route) this.#failLegacy(request, response, error);
    else sendError(response, error, route.errorFormat?.describe);
  }

  #logIfUnexpected(error: unknown): void {
    if (!(error instanceof NereidError || error instanceof HttpError))
      this.#logger.error(String((error as Error).stack));
  }

  #failLegacy(request: HttpRequest, response: HttpResponse, error: unknown): void {
    new TrtisHttpFraming(request, this.#service.settings).fail(response, error);
  }
}

function whyUnmatched(path: string, methods: readonly string[], allowConsole: boolean): Error {
  if (methods.length > 0) return new HttpError(405, 'Method Not Allowed');
  const route = routeAt(path);
  if (!allowConsole && (isConsolePath(path) || (route && isForConsole(route))))
    return new NereidError('NOT_FOUND', 'the console is off; to turn it on, leave out --allow-console=false');
  if (route)
    return new NereidError('NOT_FOUND', '`handler` has no control routes; to serve them, mount `controlHandler`');
  if (path.startsWith(LEGACY_ROOT)) return new NereidError('NOT_FOUND', `there is no route ${path}`);
  if (path === SOCKET_PATH) return new HttpError(426, 'this route takes only WebSocket connections');
  if (/^\/v2\/repository\/[^/]+\/(index|models\/[^/]+\/(un)?load)$/.test(path))
    return new NereidError('UNSUPPORTED', 'naming a repository is not supported; leave it out of the path');
  return new HttpError(404, 'Not Found');
}

function disconnectSignal(response: HttpResponse): AbortSignal {
  const controller = new AbortController();
  response.on('close', () => response.writableEnded || controller.abort());
  return controller.signal;
}

function decodeName(name = ''): string {
  try {
    return name.includes('%') ? decodeURIComponent(name) : name;
  } catch {
    throw invalid(`a name in the path is not valid percent-encoding: ${name.slice(0, 200)}`);
  }
}
