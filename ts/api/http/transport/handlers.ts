import type { Logger } from '../../../base/logger.js';
import type { BindAddress } from '../../../service/address.js';
import { AccessPolicy } from '../../../service/policy.js';
import type { ProtocolService } from '../../../service/service.js';
import type { WebSocketApi } from '../../ws/api.js';
import { HttpApi } from '../api.js';
import type { RequestHandlers } from './connection.js';

/** What one thread needs to serve the HTTP and WebSocket APIs. */
export interface ApiHandlerDependencies {
  service: ProtocolService;
  sockets: WebSocketApi;
  logger: Logger;
}

/** Makes the handlers of the HTTP and WebSocket APIs, for a port at `address`. */
export function apiHandlers(
  { service, sockets, logger }: ApiHandlerDependencies,
  address: BindAddress,
): RequestHandlers {
  const policy = new AccessPolicy(service, address);
  const api = new HttpApi(service, logger, { policy, hasControl: true, ownsSocket: true });
  return {
    http: (request, response) => api.handle(request, response),
    upgrade: (request, socket, head) => sockets.upgrade(policy, request, socket, head),
  };
}
