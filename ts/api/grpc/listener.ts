/** The gRPC port. Rust owns its sockets and threads. */

import { BOOLEAN, fields, given, integer, type Rule } from '../../base/rules.js';
import type { GrpcServer } from '../../native/addon.js';
import { asText, TLS_RULE, type TlsOptions } from '../../options/tls.js';
import type { BindAddress } from '../../service/address.js';
import { AccessPolicy } from '../../service/policy.js';
import type { Service } from '../../service/service.js';
import { methodsNeeding, methodsOf, REMOTE_CONTROL_FIELDS } from './methods.js';

export interface GrpcOptions {
  tls?: TlsOptions;
  /** Compress replies for callers who accept that. Compressed requests always work. */
  compression?: boolean;
  /** 2 GiB − 1 by default. */
  maxInputSize?: number;
  /** 2 by default. */
  threadCount?: number;
  reusePort?: boolean;
  /** How long a connection may be silent before it is pinged; 2 hours by default. */
  keepaliveTimeMs?: number;
  /** How long the answer may take; 20 s by default. */
  keepaliveTimeoutMs?: number;
  /** Asks callers to reconnect after this long, so that a load balancer can spread them. */
  maxConnectionAgeMs?: number;
  maxConnectionAgeGraceMs?: number;
}

export const GRPC_DEFAULTS = {
  compression: false,
  maxInputSize: 2 ** 31 - 1,
  threadCount: 2,
  reusePort: false,
  keepaliveTimeMs: 7_200_000,
  keepaliveTimeoutMs: 20_000,
};

const MILLISECONDS = integer(1, 2 ** 31 - 1);

export const GRPC_RULE = fields('the gRPC options', {
  tls: TLS_RULE,
  compression: BOOLEAN,
  maxInputSize: integer(1, 2 ** 31 - 1),
  threadCount: integer(1, 1024),
  reusePort: BOOLEAN,
  keepaliveTimeMs: MILLISECONDS,
  keepaliveTimeoutMs: MILLISECONDS,
  maxConnectionAgeMs: MILLISECONDS,
  maxConnectionAgeGraceMs: MILLISECONDS,
} satisfies Record<keyof GrpcOptions, Rule>);

export class GrpcListener {
  readonly #service: Service;
  readonly #options: GrpcOptions;
  #server: GrpcServer | undefined;
  #ended: Promise<unknown> = Promise.resolve();

  constructor(service: Service, options: GrpcOptions = {}) {
    this.#service = service;
    this.#options = options;
  }

  async drain(): Promise<void> {
    this.#server?.drain();
    await this.#ended;
  }

  destroy(): void {
    this.#server?.destroy();
  }

  /** Gives the port's number. */
  async listen(port: number, address: BindAddress): Promise<number> {
    const policy = new AccessPolicy(this.#service, address);
    const { engine, settings, keys } = this.#service;
    const { tls, compression, maxInputSize, threadCount, ...rest } = { ...GRPC_DEFAULTS, ...given(this.#options) };
    const options = {
      ...rest,
      serverId: settings.id,
      host: address.ip,
      optionalHost: address.optionalIp,
      port,
      threads: threadCount,
      maxMessageBytes: maxInputSize,
      compresses: compression,
      tls: tls && asText(tls),
      allowedHosts: policy.allowedHosts,
      restrictions: settings.grpcRestrictedProtocol.map(({ apis, header, value }) => ({
        methods: apis.flatMap(methodsOf),
        key: `triton-grpc-protocol-${header.toLowerCase()}`,
        value,
      })),
      keyRules: [...keys.rules].map(([right, rule]) => ({
        ...rule,
        methods: methodsNeeding(right),
      })),
      forbiddenFields: REMOTE_CONTROL_FIELDS.flatMap(({ api, method, field }) => {
        const refusal = policy.checkRemoteControl(api, settings.grpcRestrictedProtocol);
        return refusal ? { method, field, refusal } : [];
      }),
      maxConnections: settings.maxConnections,
      maxCallsPerConnection: settings.maxRequestsPerSocket,
      headerTimeoutMs: settings.headerTimeoutSecs * 1000,
      bodyTimeoutMs: settings.bodyTimeoutSecs * 1000,
    };
    const { server, closed } = engine.transport.listenGrpc(options);
    this.#server = server;
    this.#ended = closed;
    return server.port;
  }
}
