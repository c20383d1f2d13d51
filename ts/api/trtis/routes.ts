/** The HTTP routes of the old TensorRT Inference Server API. */

import { NereidError } from '../../base/errors.js';
import type { Right } from '../../options/keys.js';
import type { ApiGroup } from '../../options/restrictions.js';
import type { Service } from '../../service/service.js';
import { regionStatus, repositoryIndex, unregister } from './control.js';
import { STATUS_APIS, serverStatus } from './status.js';

export const LEGACY_ROOT = '/api/';

/** `parts` are the path's, and each is empty if it was left out. */
type Answer = (service: Service, parts: (name: string) => string, body: Buffer) => unknown;

export interface LegacyRoute {
  method: 'GET' | 'POST';
  /** As a `Route`'s. */
  path: string;
  apis: readonly ApiGroup[];
  /** As a `Route`'s. */
  right?: Right;
  /** An app that mounts the API is likely to have its own `/api/`. */
  yields: true;
  /** Absent for inference. */
  answer?: Answer | undefined;
  /** The message that the answer is. Without one, the body is empty. */
  gives?: string | undefined;
}

const status: Answer = (service, part) => serverStatus(service, part('model'), service.settings.httpRestrictedApi);

export const LEGACY_ROUTES: LegacyRoute[] = [
  post('infer/{model}[/{version}]', 'inference'),
  get('health/live', ['health'], (service) => checkHealth(service, 'live')),
  get('health/ready', ['health'], (service) => checkHealth(service, 'ready')),
  get('status[/]', STATUS_APIS, status, 'ServerStatus'),
  get('status/{model}', STATUS_APIS, status, 'ServerStatus'),

  { ...get('repository/index', ['model-repository'], repositoryIndex, 'ModelRepositoryIndex'), right: 'read' },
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

function get(path: string, apis: readonly ApiGroup[], answer: Answer, gives?: string): LegacyRoute {
  return { method: 'GET', path: LEGACY_ROOT + path, apis, yields: true, answer, gives };
}

function post(path: string, api: ApiGroup, answer?: Answer): LegacyRoute {
  return { method: 'POST', path: LEGACY_ROOT + path, apis: [api], yields: true, answer };
}

function checkHealth(service: Service, question: 'live' | 'ready'): void {
  const { problem = '', [question]: isSo } = service.health();
  if (!isSo) throw new NereidError('UNAVAILABLE', problem);
}
