/** Opens the ports that `listen` asks for: all of them, or none. */

import { GRPC_RULE, GrpcListener, type GrpcOptions } from '../grpc/listener.js';
import { isHealthCheck } from '../http/api.js';
import type { Handler } from '../http/messages.js';
import type { Handlers as HttpHandlers } from '../http/port/connection.js';
import { Connections } from '../http/port/connections.js';
import { Listener } from '../http/port/listener.js';
import { Threads } from '../http/port/threads.js';
import { checkTls } from '../http/port/tls.js';
import { HttpError, sendError } from '../http/reply.js';
import type { Logger } from '../logger.js';
import { checkOptions, integer, type Rule, STRING } from '../rules.js';
import type { Service } from './service.js';
import { TLS_RULE, type TlsOptions } from './tls.js';

/** Each port that is named opens, and 0 takes any free one. With none named, HTTP opens on 8000. */
export interface ListenOptions {
  httpPort?: number;
  /** `0.0.0.0` by default. */
  httpAddress?: string;
  /** Above 1, the default, that many worker threads serve HTTP and WebSockets, and this one only accepts. */
  httpThreadCount?: number;
  /** For HTTP and WebSockets. The metrics port has none. */
  httpTls?: TlsOptions;
  grpcPort?: number;
  /** The HTTP address by default, as is `metricsAddress`. */
  grpcAddress?: string;
  grpc?: GrpcOptions;
  metricsPort?: number;
  metricsAddress?: string;
}

/** The ports that were opened. */
export type Listening = Omit<ListenOptions, 'grpc' | 'httpThreadCount' | 'httpTls'>;

export const DEFAULT_ADDRESS = '0.0.0.0';
export const DEFAULT_PORTS = { http: 8000, grpc: 8001, metrics: 8002 };

export const MAX_HTTP_THREADS = 64;

export interface Endpoint {
  /** Ends each connection with its next answer, so that its caller comes back through the load balancer. */
  stopKeepingAlive?(): void;
  /** Stops accepting, and resolves when every connection has had its answers and closed. */
  drain(): Promise<void>;
  /** Fails the requests that it awaits on other threads. */
  abort?(): void;
  destroy(): void;
}

interface Handlers extends HttpHandlers {
  service: Service;
  logger: Logger;
}

const PORT = integer(0, 65535);

const RULES: Record<keyof ListenOptions, Rule> = {
  httpPort: PORT,
  httpAddress: STRING,
  httpThreadCount: integer(1, MAX_HTTP_THREADS),
  httpTls: TLS_RULE,
  grpcPort: PORT,
  grpcAddress: STRING,
  grpc: GRPC_RULE,
  metricsPort: PORT,
  metricsAddress: STRING,
};

/** Each port joins `endpoints` before it opens, so that a `close` meanwhile finds it. */
export async function openPorts(
  options: ListenOptions,
  handlers: Handlers,
  endpoints: Set<Endpoint>,
): Promise<Listening> {
  checkOptions(options, RULES, 'the options of listen');
  if (options.httpTls) checkTls(options.httpTls);
  const { service, logger } = handlers;
  const { grpcPort, metricsPort, httpAddress = DEFAULT_ADDRESS } = options;
  const { httpPort = (grpcPort ?? metricsPort) === undefined ? DEFAULT_PORTS.http : undefined } = options;
  const kinds = [
    ['http', httpPort, () => httpListener(handlers, options)],
    ['grpc', grpcPort, () => new GrpcListener(service, options.grpc)],
    ['metrics', metricsPort, () => httpListener({ service, logger, http: metricsHandler(service) })],
  ] as const;
  const opened: Endpoint[] = [];
  const opening = kinds.map(async ([kind, port, create]) => {
    if (port === undefined) return {};
    const listener = create();
    opened.push(listener);
    endpoints.add(listener);
    const bound = await listener.listen(port, options[`${kind}Address`] ?? httpAddress);
    // The first reading starts the clocks that later ones are measured from.
    if (kind === 'metrics') await service.askOwner('metrics');
    return { [`${kind}Address`]: bound.address, [`${kind}Port`]: bound.port };
  });
  const failure = (await Promise.allSettled(opening)).find((result) => result.status === 'rejected');
  if (!failure) return Object.assign({}, ...(await Promise.all(opening)));
  await Promise.all(opened.map((listener) => listener.drain().then(() => endpoints.delete(listener))));
  throw failure.reason;
}

function httpListener(handlers: Handlers, { httpThreadCount = 1, httpTls: tls }: ListenOptions = {}): Listener {
  const { service, logger } = handlers;
  const settings = { ...service.settings, tls };
  const host =
    httpThreadCount === 1
      ? new Connections(handlers, settings)
      : new Threads(service.engine.read((port) => port.engineInfo()).id, settings, httpThreadCount, logger);
  const hasty = { ...settings, headerTimeoutSecs: 1, bodyTimeoutSecs: 1 };
  return new Listener(host, new Connections({ http: surplusHandler(handlers) }, hasty), settings.maxConnections);
}

/** A full port must not look dead to its probes. */
function surplusHandler({ service: { engine, settings }, http }: Handlers): Handler {
  return (request, response) => {
    if (isHealthCheck(request)) return http(request, response);
    const problem = `this port has its limit of ${settings.maxConnections} connections`;
    engine.port.countRefusal('queue_full');
    sendError(response, new HttpError(503, `${problem}; retry later, or raise --max-connections`));
  };
}

function metricsHandler(service: Service): Handler {
  return async ({ url = '', method }, response) => {
    try {
      if (!/^\/metrics\/?(\?|$)/.test(url)) throw new HttpError(404, 'Not Found; the metrics are at /metrics');
      if (method !== 'GET' && method !== 'HEAD') throw new HttpError(405, 'Method Not Allowed');
      const text = await service.askOwner('metrics');
      const type = 'text/plain; version=0.0.4; charset=utf-8';
      response.writeHead(200, { 'Content-Type': type, 'Content-Length': Buffer.byteLength(text) }).end(text);
    } catch (error) {
      sendError(response, error);
    }
  };
}
