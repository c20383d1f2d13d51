/** The options of `listen`. */

import { integer } from '../base/rules.js';
import { count, text } from './arguments.js';
import { GRPC_OPTIONS, type GrpcOptions } from './grpc.js';
import { integerOption, type RuleAndFlagSyntax, single } from './syntax.js';
import { type DefaultedOptions, defaultsOf, nested, type OptionTable, rulesOf } from './table.js';
import { TLS_RULE, type TlsOptions } from './tls.js';

/** The ports to open. Each port that is named opens, and 0 takes any free one. With none named, HTTP opens on 8000. */
export interface ListenOptions {
  /** The port for HTTP and WebSockets. */
  httpPort?: number;
  /**
   * The address that all three ports bind to. By default `localhost`, which is 127.0.0.1 and ::1.
   * `0.0.0.0` lets other machines connect.
   */
  httpAddress?: string;
  /** Above 1, the default, that many worker threads serve HTTP and WebSockets, and this one only accepts connections. */
  httpThreadCount?: number;
  /** Serve HTTP and WebSockets over TLS. The metrics port is never encrypted. */
  httpTls?: TlsOptions;
  /** The port for gRPC. */
  grpcPort?: number;
  /** The address that the gRPC port binds to. By default `httpAddress`. */
  grpcAddress?: string;
  /** The gRPC port's TLS, limits and keepalive. */
  grpc?: GrpcOptions;
  /** The port for Prometheus metrics, which are at `/metrics`. */
  metricsPort?: number;
  /** The address that the metrics port binds to. By default `httpAddress`. */
  metricsAddress?: string;
}

/** The ports that the command opens unless its flags say otherwise. */
export const DEFAULT_PORTS = { http: 8000, grpc: 8001, metrics: 8002 };

/** The address that binds a port on every network interface. */
export const EVERY_ADDRESS = '0.0.0.0';

export const MAX_HTTP_THREADS = 64;

const PORT = integerOption('PORT', 0, 65535);

const ADDRESS: RuleAndFlagSyntax<string> = {
  rule: ['an IP address or a host name', (value) => typeof value === 'string' && value !== ''],
  syntax: single(text('ADDRESS')),
};

export const LISTEN_OPTIONS = {
  httpPort: {
    ...PORT,
    section: 'HTTP and WebSocket',
    fromTriton: true,
    help: 'The port for HTTP and WebSockets.',
    defaultHelp: `${DEFAULT_PORTS.http}`,
  },
  httpAddress: {
    ...ADDRESS,
    default: 'localhost',
    section: 'HTTP and WebSocket',
    fromTriton: true,
    variable: 'NEREID_HTTP_ADDRESS',
    help: `For all three ports; ${EVERY_ADDRESS} lets other machines connect.`,
  },
  httpThreadCount: {
    rule: integer(1, MAX_HTTP_THREADS),
    // The command lowers a count that is too high, since Triton's command lines may ask for hundreds.
    syntax: single(count('N', 1)),
    default: 1,
    section: 'HTTP and WebSocket',
    fromTriton: true,
    help: 'Threads for HTTP and WebSockets, at most one for each core.',
    defaultHelp: 'one for every 4 cores, up to 4',
  },
  // Several flags make up this option, in cli/flags/access.ts.
  httpTls: { rule: TLS_RULE },
  grpcPort: {
    ...PORT,
    section: 'gRPC',
    fromTriton: true,
    help: 'The port for gRPC.',
    defaultHelp: `${DEFAULT_PORTS.grpc}`,
  },
  grpcAddress: {
    ...ADDRESS,
    section: 'gRPC',
    fromTriton: true,
    help: 'For the gRPC port.',
    defaultHelp: 'the HTTP address',
  },
  grpc: nested('the gRPC options', GRPC_OPTIONS),
  metricsPort: {
    ...PORT,
    section: 'Metrics and traces',
    fromTriton: true,
    help: 'The port for Prometheus metrics.',
    defaultHelp: `${DEFAULT_PORTS.metrics}`,
  },
  metricsAddress: {
    ...ADDRESS,
    section: 'Metrics and traces',
    fromTriton: true,
    help: 'For the metrics port.',
    defaultHelp: 'the HTTP address',
  },
} satisfies OptionTable<ListenOptions>;

export const LISTEN_RULES = rulesOf(LISTEN_OPTIONS);

export const LISTEN_DEFAULTS = defaultsOf<DefaultedOptions<ListenOptions, typeof LISTEN_OPTIONS>>(LISTEN_OPTIONS);
