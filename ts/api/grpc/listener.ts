/** Opens and closes the gRPC port. Rust owns its sockets and threads. */

import { given } from '../../base/rules.js';
import type { GrpcServer } from '../../native/addon.js';
import { GRPC_DEFAULTS, type GrpcOptions } from '../../options/grpc.js';
import { asText } from '../../options/tls.js';
import type { BindAddress } from '../../service/address.js';
import { AccessPolicy } from '../../service/policy.js';
import type { ProtocolService } from '../../service/service.js';
import { methodsNeeding, methodsOf, REMOTE_CONTROL_FIELDS } from './methods.js';

export class GrpcListener {
  readonly #service: ProtocolService;
  readonly #options: GrpcOptions;
  #server: GrpcServer | undefined;
  #ended: Promise<unknown> = Promise.resolve();

  constructor(service: ProtocolService, options: GrpcOptions = {}) {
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

  /** Opens the port, and resolves with its number. */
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
      keyRules: [...keys.rules].map(([permission, rule]) => ({
        ...rule,
        methods: methodsNeeding(permission),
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
