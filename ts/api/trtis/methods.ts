/** The old `GRPCService`, apart from inference. Rust adds each reply's `request_status`. */

import { invalid } from '../../base/errors.js';
import { show } from '../../base/rules.js';
import type { ApiGroup } from '../../options/restrictions.js';
import type { ProtocolService } from '../../service/service.js';
import { regionStatus, repositoryIndex, unregister } from './control.js';
import { STATUS_APIS, serverStatus } from './status.js';

/** The fields of every old method's request, merged. A request has only its own. */
export interface AnyLegacyGrpcRequest {
  mode: string;
  model_name: string;
  type: 'LOAD' | 'UNLOAD' | number;
  register?: RegisterRegionRequest;
  unregister?: { name: string };
  unregister_all?: object;
  status?: object;
}

interface RegisterRegionRequest {
  name: string;
  byte_size: number;
  system_shared_memory?: { shared_memory_key: string; offset: number };
  cuda_shared_memory?: { raw_handle: string; device_id: number };
}

interface LegacyGrpcMethod {
  apis: readonly ApiGroup[];
  answer(service: ProtocolService, request: AnyLegacyGrpcRequest): unknown;
}

export const LEGACY_METHODS: Record<string, LegacyGrpcMethod> = {
  Health: {
    apis: ['health'],
    answer(service, { mode }) {
      if (mode !== 'live' && mode !== 'ready') throw invalid(`'mode' takes live or ready, got ${show(mode)}`);
      return { health: service.health()[mode] };
    },
  },
  Status: {
    apis: STATUS_APIS,
    answer: async (service, { model_name }) =>
      `{"server_status":${await serverStatus(service, model_name, service.settings.grpcRestrictedProtocol)}}`,
  },
  Repository: {
    apis: ['model-repository'],
    answer: async (service) => ({ index: await repositoryIndex(service) }),
  },
  ModelControl: {
    apis: ['model-repository'],
    answer(service, { model_name, type }) {
      if (typeof type === 'number') throw invalid(`'type' takes LOAD or UNLOAD, got ${type}`);
      return service.askOwner(type === 'LOAD' ? 'load' : 'unload', model_name, {});
    },
  },
  SharedMemoryControl: {
    apis: ['shared-memory'],
    answer(service, request) {
      if (request.status) return { shared_memory_status: regionStatus(service) };
      if (request.register) return register(service, request.register);
      if (request.unregister_all || request.unregister?.name) return unregister(service, request.unregister?.name);
      throw invalid("set one of 'register', 'unregister' with a name, 'unregister_all' and 'status'");
    },
  },
};

function register({ sharedMemory }: ProtocolService, registration: RegisterRegionRequest): Promise<void> {
  const { name, byte_size, system_shared_memory: system, cuda_shared_memory: cuda } = registration;
  if (system)
    return sharedMemory.register('system', name, { key: system.shared_memory_key, offset: system.offset, byte_size });
  if (cuda) return sharedMemory.register('cuda', name, { ...cuda, raw_handle: { b64: cuda.raw_handle }, byte_size });
  throw invalid("'register' needs 'system_shared_memory' or 'cuda_shared_memory'");
}
