/** The HTTP routes of the old TensorRT Inference Server API. */

import { NereidError } from '../../base/errors.js';
import type { Permission } from '../../options/keys.js';
import type { ApiGroup } from '../../options/restrictions.js';
import type { ProtocolService } from '../../service/service.js';
import { regionStatus, repositoryIndex, unregister } from './control.js';
import type { ProtobufReplyEncoder } from './framing.js';
import { STATUS_APIS, serverStatus } from './status.js';

export const LEGACY_ROOT = '/api/';

/** Answers a route. `parts` gives the value of a placeholder in the path, which is empty if it was left out. */
type RouteHandler = (service: ProtocolService, parts: (name: string) => string, body: Buffer) => unknown;

export interface LegacyRoute {
  method: 'GET' | 'POST';
  /** The path, with placeholders in `{ }` and an optional part in `[ ]`. */
  path: string;
  apis: readonly ApiGroup[];
  /** The permission that the caller's API key needs, if it is not the one that `apis` imply. */
  permission?: Permission;
  /** A mounted handler passes these paths on to the app, which is likely to have its own `/api/`. */
  passThrough: true;
  /** The route's handler. Inference has none, since the engine answers it. */
  answer?: RouteHandler | undefined;
  /** The name of the response's protobuf message. Without one, the body is empty. */
  response?: string | undefined;
}

const status: RouteHandler = (service, part) =>
  serverStatus(service, part('model'), service.settings.httpRestrictedApi);

export const LEGACY_ROUTES: LegacyRoute[] = [
  post('infer/{model}[/{version}]', 'inference'),
  get('health/live', ['health'], (service) => checkHealth(service, 'live')),
  get('health/ready', ['health'], (service) => checkHealth(service, 'ready')),
  get('status[/]', STATUS_APIS, status, 'ServerStatus'),
  get('status/{model}', STATUS_APIS, status, 'ServerStatus'),

  { ...get('repository/index', ['model-repository'], repositoryIndex, 'ModelRepositoryIndex'), permission: 'read' },
  ...(['load', 'unload'] as const).map((change) =>
    post(`modelcontrol/${change}/{model}`, 'model-repository', (service, part) =>
      service.askOwner(change, part('model'), {}),
    ),
  ),

  get('sharedmemorycontrol/status', ['shared-memory'], regionStatus, 'SharedMemoryStatus'),
  // The key keeps its own leading slash, unless a proxy has merged the two.
  post('sharedmemorycontrol/register/{region}/[/]{key}/{offset}/{size}', 'shared-memory', (service, part) =>
    service.sharedMemory.register('system', part('region'), {
      key: `/${part('key')}`,
      offset: Number(part('offset')),
      byte_size: Number(part('size')),
    }),
  ),
  post('sharedmemorycontrol/cudaregister/{region}/{size}/{gpu}', 'shared-memory', (service, part, handle) =>
    service.sharedMemory.register('cuda', part('region'), {
      raw_handle: { b64: handle.toString('base64') },
      device_id: Number(part('gpu')),
      byte_size: Number(part('size')),
    }),
  ),
  post('sharedmemorycontrol/unregister/{region}', 'shared-memory', (service, part) =>
    unregister(service, part('region')),
  ),
  post('sharedmemorycontrol/unregisterall', 'shared-memory', (service) => unregister(service)),
];

function get(path: string, apis: readonly ApiGroup[], answer: RouteHandler, response?: string): LegacyRoute {
  const route = { method: 'GET', path: LEGACY_ROOT + path, apis, passThrough: true, response } as const;
  return { ...route, answer: response ? asMessage(answer) : answer };
}

/** Turns a handler's reply, a value or its JSON, into a message. A large one is converted off the event loop. */
function asMessage(answer: RouteHandler): RouteHandler {
  return async (service, parts, body): Promise<ProtobufReplyEncoder> => {
    const reply = await answer(service, parts, body);
    const json = typeof reply === 'string' ? reply : JSON.stringify(reply);
    return (message, format) => service.engine.transport.encodeLegacy(message, json, format);
  };
}

function post(path: string, api: ApiGroup, answer?: RouteHandler): LegacyRoute {
  return { method: 'POST', path: LEGACY_ROOT + path, apis: [api], passThrough: true, answer };
}

function checkHealth(service: ProtocolService, question: 'live' | 'ready'): void {
  const { problem = '', [question]: isHealthy } = service.health();
  if (!isHealthy) throw new NereidError('UNAVAILABLE', problem);
}
