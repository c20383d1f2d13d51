/** Opens the ports that `listen` asks for: all of them, or none. */

import { GrpcListener } from '../api/grpc/listener.js';
import { isHealthCheck } from '../api/http/api.js';
import { CallRecord } from '../api/http/call-record.js';
import { forbidden } from '../api/http/guard.js';
import type { RequestHandler } from '../api/http/messages.js';
import { HttpError, sendError } from '../api/http/reply.js';
import { ThreadConnectionPool } from '../api/http/transport/connections.js';
import { type ApiHandlerDependencies, apiHandlers } from '../api/http/transport/handlers.js';
import { Listener } from '../api/http/transport/listener.js';
import { MultiThreadConnectionPool } from '../api/http/transport/threads.js';
import { checkTls } from '../api/http/transport/tls.js';
import { checkOptions } from '../base/rules.js';
import { releaseBuffer } from '../native/reply-reader.js';
import { DEFAULT_PORTS, LISTEN_DEFAULTS, LISTEN_RULES, type ListenOptions } from '../options/listen.js';
import type { TlsOptions } from '../options/tls.js';
import { type BindAddress, resolveAddress } from '../service/address.js';
import { AccessPolicy } from '../service/policy.js';
import type { ProtocolService } from '../service/service.js';
import { MetricsScrapeResponder } from './metrics-sender.js';

/** The ports that were opened. */
export type Listening = Omit<ListenOptions, 'grpc' | 'httpThreadCount' | 'httpTls'>;

/** Something that holds client connections, which the server shuts down in stages when it closes. */
export interface DrainableEndpoint {
  /** Ends each connection with its next answer, so that its caller comes back through the load balancer. */
  stopKeepingAlive?(): void;
  /** Stops accepting, and resolves when every connection has had its answers and closed. */
  drain(): Promise<void>;
  /** Fails the requests that are in flight on its worker threads. */
  abort?(): void;
  destroy(): void;
}

/** A port to open. */
interface PortToOpen {
  kind: keyof typeof DEFAULT_PORTS;
  port: number;
  address: BindAddress;
}

/** Checks the options, and returns the ports that they ask for. */
export async function resolvePorts(options: ListenOptions): Promise<PortToOpen[]> {
  checkOptions(options, LISTEN_RULES, 'the options of listen');
  if (options.httpTls) checkTls(options.httpTls);
  const { grpcPort, metricsPort, httpAddress = LISTEN_DEFAULTS.httpAddress } = options;
  const { httpPort = (grpcPort ?? metricsPort) === undefined ? DEFAULT_PORTS.http : undefined } = options;
  const numbers = { http: httpPort, grpc: grpcPort, metrics: metricsPort };
  const ports: PortToOpen[] = [];
  for (const kind of ['http', 'grpc', 'metrics'] as const) {
    const port = numbers[kind];
    if (port === undefined) continue;
    ports.push({ kind, port, address: await resolveAddress(options[`${kind}Address`] ?? httpAddress) });
  }
  return ports;
}

/** Opens the ports. Each joins `endpoints` before it opens, so that a `close` meanwhile finds it. */
export async function openPorts(
  ports: readonly PortToOpen[],
  options: ListenOptions,
  context: ApiHandlerDependencies,
  endpoints: Set<DrainableEndpoint>,
): Promise<Listening> {
  const { service } = context;
  const create = {
    http: (address: BindAddress) => apiListener(context, address, options),
    grpc: () => new GrpcListener(service, options.grpc),
    metrics: (address: BindAddress) => metricsListener(service, address),
  };
  const opened: DrainableEndpoint[] = [];
  const opening = ports.map(async ({ kind, port, address }) => {
    const listener = create[kind](address);
    opened.push(listener);
    endpoints.add(listener);
    const bound = await listener.listen(port, address);
    // The first reading starts the clocks that later ones are measured from.
    if (kind === 'metrics') releaseBuffer(await service.metrics());
    return { [`${kind}Address`]: address.ip, [`${kind}Port`]: bound };
  });
  const failure = (await Promise.allSettled(opening)).find((result) => result.status === 'rejected');
  if (!failure) return Object.assign({}, ...(await Promise.all(opening)));
  await Promise.all(opened.map((listener) => listener.drain().then(() => endpoints.delete(listener))));
  throw failure.reason;
}

function apiListener(context: ApiHandlerDependencies, address: BindAddress, options: ListenOptions): Listener {
  const { service, logger } = context;
  const { httpThreadCount = LISTEN_DEFAULTS.httpThreadCount, httpTls: tls } = options;
  const settings = { ...service.settings, tls };
  const handlers = apiHandlers(context, address);
  const engineId = service.engine.lifecycle.engineInfo().id;
  const pool =
    httpThreadCount === 1
      ? new ThreadConnectionPool(handlers, settings)
      : new MultiThreadConnectionPool({ engineId, address, settings }, httpThreadCount, logger);
  return new Listener(pool, overflowConnections(service, handlers.http, tls), settings.maxConnections);
}

function metricsListener(service: ProtocolService, address: BindAddress): Listener {
  const { settings } = service;
  const http = metricsHandler(service, new AccessPolicy(service, address));
  return new Listener(
    new ThreadConnectionPool({ http }, settings),
    overflowConnections(service, http),
    settings.maxConnections,
  );
}

function overflowConnections(service: ProtocolService, http: RequestHandler, tls?: TlsOptions): ThreadConnectionPool {
  const shortTimeouts = { ...service.settings, tls, headerTimeoutSecs: 1, bodyTimeoutSecs: 1 };
  return new ThreadConnectionPool({ http: overflowHandler(service, http) }, shortTimeouts);
}

/** Answers 503 on a connection past the limit, but serves health checks, so that a busy server does not look dead. */
function overflowHandler({ engine, settings }: ProtocolService, http: RequestHandler): RequestHandler {
  return (request, response) => {
    if (isHealthCheck(request)) return http(request, response);
    const problem = `this port has its limit of ${settings.maxConnections} connections`;
    engine.monitoring.countRefusal('queue_full');
    const error = new HttpError(503, `${problem}; retry later, or raise --max-connections`);
    new CallRecord(request, response, engine).fail(error);
    sendError(response, error);
  };
}

function metricsHandler(service: ProtocolService, policy: AccessPolicy): RequestHandler {
  const sender = new MetricsScrapeResponder({ read: () => service.metrics(), release: releaseBuffer });
  return async (request, response) => {
    const { url = '', method, headers } = request;
    const record = new CallRecord(request, response, service.engine);
    try {
      const foreign = policy.checkHost(headers);
      if (foreign) throw forbidden(service, foreign);
      if (!/^\/metrics\/?(\?|$)/.test(url)) throw new HttpError(404, 'Not Found; the metrics are at /metrics');
      if (method !== 'GET' && method !== 'HEAD') throw new HttpError(405, 'Method Not Allowed');
      await sender.send(response);
    } catch (error) {
      record.fail(error);
      sendError(response, error);
    }
  };
}
