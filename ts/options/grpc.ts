import { BOOLEAN } from '../base/rules.js';
import { choice, convert } from './arguments.js';
import { BOOLEAN_OPTION, integerOption, single } from './syntax.js';
import { type DefaultedOptions, defaultsOf, type OptionTable } from './table.js';
import { TLS_RULE, type TlsOptions } from './tls.js';

/** The settings of the gRPC port. */
export interface GrpcOptions {
  /** Serve gRPC over TLS. By default it is not encrypted. */
  tls?: TlsOptions;
  /** Compress responses for callers who accept that. False by default. Compressed requests always work. */
  compression?: boolean;
  /** The largest request message, in bytes. 2 GiB − 1 by default. */
  maxInputSize?: number;
  /** How many threads serve gRPC. 2 by default. */
  threadCount?: number;
  /** Lets several servers listen on the same port, with `SO_REUSEPORT`. False by default. */
  reusePort?: boolean;
  /** How long a connection may be silent before it is pinged. 2 hours by default. */
  keepaliveTimeMs?: number;
  /** How long the answer to a ping may take before the connection is closed. 20 s by default. */
  keepaliveTimeoutMs?: number;
  /** Asks callers to reconnect after this long, so that a load balancer can spread them. */
  maxConnectionAgeMs?: number;
  /** How long calls in flight may go on once their connection has reached `maxConnectionAgeMs`. */
  maxConnectionAgeGraceMs?: number;
}

const MILLISECONDS = integerOption('MS', 1, 2 ** 31 - 1);

export const GRPC_OPTIONS = {
  // Several flags make up this option, in cli/flags/access.ts.
  tls: { rule: TLS_RULE },
  reusePort: {
    ...BOOLEAN_OPTION,
    default: false,
    section: 'gRPC',
    flag: 'reuse-grpc-port',
    fromTriton: true,
    help: 'Let several servers share the port.',
  },
  maxInputSize: {
    ...integerOption('BYTES', 1, 2 ** 31 - 1),
    default: 2 ** 31 - 1,
    section: 'gRPC',
    flag: 'grpc-max-input-size',
    help: 'The largest message.',
  },
  threadCount: {
    ...integerOption('N', 1, 1024),
    default: 2,
    section: 'gRPC',
    flag: 'grpc-infer-thread-count',
    fromTriton: true,
    help: 'Threads for gRPC.',
  },
  compression: {
    rule: BOOLEAN,
    syntax: single(convert(choice('none', 'low', 'medium', 'high'), (level) => level !== 'none')),
    default: false,
    section: 'gRPC',
    flag: 'grpc-infer-response-compression-level',
    fromTriton: true,
    help: 'Any but none compresses replies.',
    defaultHelp: 'none',
  },
  keepaliveTimeMs: {
    ...MILLISECONDS,
    default: 7_200_000,
    section: 'gRPC',
    flag: 'grpc-keepalive-time',
    fromTriton: true,
    help: 'Ping a silent connection after this.',
  },
  keepaliveTimeoutMs: {
    ...MILLISECONDS,
    default: 20_000,
    section: 'gRPC',
    flag: 'grpc-keepalive-timeout',
    fromTriton: true,
    help: 'Close it if the answer takes this long.',
  },
  maxConnectionAgeMs: {
    ...MILLISECONDS,
    section: 'gRPC',
    flag: 'grpc-max-connection-age',
    fromTriton: true,
    help: 'Ask clients to reconnect after this.',
  },
  maxConnectionAgeGraceMs: {
    ...MILLISECONDS,
    section: 'gRPC',
    flag: 'grpc-max-connection-age-grace',
    fromTriton: true,
    help: 'Then give their calls this long.',
  },
} satisfies OptionTable<GrpcOptions>;

export const GRPC_DEFAULTS = defaultsOf<DefaultedOptions<GrpcOptions, typeof GRPC_OPTIONS>>(GRPC_OPTIONS);
