import type { Logger } from '../../logger.js';
import type { BindAddress } from '../../server/address.js';
import { AccessPolicy } from '../../server/policy.js';
import type { Service } from '../../server/service.js';
import type { SocketApi } from '../../ws/api.js';
import { HttpApi } from '../api.js';
import type { Handlers } from './connection.js';

/** What one thread answers its ports with. */
export interface PortContext {
  service: Service;
  sockets: SocketApi;
  logger: Logger;
}

/** The HTTP and WebSocket APIs, for a port at `address`. */
export function apiHandlers({ service, sockets, logger }: PortContext, address: BindAddress): Handlers {
  const policy = new AccessPolicy(service, address);
  const api = new HttpApi(service, logger, { policy, hasControl: true, ownsSocket: true });
  return {
    http: (request, response) => api.handle(request, response),
    upgrade: (request, socket, head) => sockets.upgrade(policy, request, socket, head),
  };
}
