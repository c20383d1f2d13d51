/** The network work that Rust does: the gRPC server, and compression and conversion of HTTP bodies. */

import type { GrpcOptions, GrpcServer } from './addon.js';
import type { EngineCallDispatcher } from './dispatcher.js';
import { callNative } from './errors.js';

export type TransportCalls = ReturnType<typeof transportCalls>;

export function transportCalls(dispatcher: EngineCallDispatcher) {
  return {
    ...dispatcher.asyncMethods('decompress', 'compress', 'encodeLegacy'),

    /** Starts a gRPC server. `closed` resolves once it has stopped, and keeps the process alive until then. */
    listenGrpc(options: GrpcOptions): { server: GrpcServer; closed: Promise<void> } {
      const server = callNative(() => dispatcher.handle.listenGrpc(options));
      return { server, closed: dispatcher.result(server.closed()).catch(() => {}) };
    },
  };
}
