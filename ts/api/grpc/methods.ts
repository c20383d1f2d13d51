/** The gRPC methods other than inference. Messages come and go as protobuf's JSON. */

import { NereidError } from '../../base/errors.js';
import { PERMISSIONS, type Permission } from '../../options/keys.js';
import { API_GROUPS, type ApiGroup } from '../../options/restrictions.js';
import type { RemoteControlApiName } from '../../service/policy.js';
import type { ProtocolService } from '../../service/service.js';
import type { RegionKind } from '../../service/shared-memory.js';
import { type AnyLegacyGrpcRequest, LEGACY_METHODS } from '../trtis/methods.js';

/** The fields of every method's request, merged. A request has only its own, with defaults for those not sent. */
interface AnyGrpcRequest extends AnyLegacyGrpcRequest {
  name: string;
  version: string;
  repository_name: string;
  ready: boolean;
  parameters: Record<string, ProtobufOneof>;
  settings: Record<string, ProtobufOneof>;
  raw_handle: string;
  /** The parameters of a load that are bytes, such as uploaded files. */
  attachments?: [string, ArrayBuffer][];
}

/** A protobuf `oneof` as JSON: an object with a single member. */
type ProtobufOneof = Record<string, unknown>;

/** Answers one method. A string result is taken to be JSON already. */
type GrpcMethodHandler = (service: ProtocolService, request: AnyGrpcRequest) => unknown;

const LOG_VALUES: Record<string, string> = { boolean: 'bool_param', number: 'uint32_param', string: 'string_param' };

const health: GrpcMethodHandler = (service) => ({ status: service.health().ready ? 'SERVING' : 'NOT_SERVING' });

function sharedMemory(prefix: string, kind: RegionKind): Record<string, GrpcMethodHandler> {
  return {
    [`${prefix}SharedMemoryStatus`]: (service, { name }) => ({
      regions: Object.fromEntries(service.sharedMemory.status(kind, name).map((region) => [region.name, region])),
    }),
    [`${prefix}SharedMemoryRegister`]: (service, { name, raw_handle: b64, ...rest }) =>
      service.sharedMemory.register(kind, name, kind === 'cuda' ? { ...rest, raw_handle: { b64 } } : rest),
    [`${prefix}SharedMemoryUnregister`]: (service, { name }) => service.sharedMemory.unregister(kind, name),
  };
}

const GROUPS: Record<Exclude<ApiGroup, 'inference'>, Record<string, GrpcMethodHandler>> = {
  health: {
    ServerLive: (service) => ({ live: service.health().live }),
    ServerReady: (service) => ({ ready: service.health().ready }),
    // Never an error, on which code that polls for readiness would give up.
    ModelReady: async (service, { name, version }) => ({
      ready: !(await service.whyNotReady(name, version || undefined)),
    }),
    Check: health,
    Watch: health,
  },
  metadata: {
    ServerMetadata: (service) => service.serverMetadata(),
    ModelMetadata: (service, { name, version }) => service.metadata(name, version || undefined),
  },
  'model-config': {
    ModelConfig: async (service, { name, version }) => `{"config":${await service.config(name, version || undefined)}}`,
  },
  statistics: {
    ModelStatistics: (service, { name, version }) => service.statistics(name || undefined, version || undefined),
  },
  'model-repository': {
    RepositoryIndex: async (service, { ready }) => ({ models: await service.askOwner('index', ready) }),
    RepositoryModelLoad: (service, { model_name, parameters, attachments = [] }) =>
      service.askOwner('load', model_name, { ...unwrap(parameters), ...Object.fromEntries(attachments) }),
    RepositoryModelUnload: (service, request) =>
      service.askOwner('unload', request.model_name, unwrap(request.parameters)),
  },
  'shared-memory': { ...sharedMemory('System', 'system'), ...sharedMemory('Cuda', 'cuda') },
  trace: {
    TraceSetting: async (service, request) => {
      const settings = await service.askOwner('traceSettings', request.model_name, unwrap(request.settings));
      return { settings: mapValues(settings, (value) => ({ value: [value].flat() })) };
    },
  },
  logging: {
    LogSettings: async (service, request) => {
      const settings = await service.askOwner('logSettings', unwrap(request.settings));
      return { settings: mapValues(settings, (value) => ({ [LOG_VALUES[typeof value] ?? '']: value })) };
    },
  },
};

const HANDLERS = new Map<string, GrpcMethodHandler>([
  ...Object.values(GROUPS).flatMap((group) => Object.entries(group)),
  ...Object.entries(LEGACY_METHODS).map(([name, { answer }]) => [name, answer] as const),
]);

export function methodsOf(api: ApiGroup): string[] {
  if (api === 'inference') return ['ModelInfer', 'ModelStreamInfer', 'Infer', 'StreamInfer'];
  const legacy = Object.keys(LEGACY_METHODS).filter((name) => LEGACY_METHODS[name]?.apis.includes(api));
  return [...Object.keys(GROUPS[api]), ...legacy];
}

/** The methods in the `model-repository` group that only list models, and so need only `read` permission. */
const LISTINGS = ['RepositoryIndex', 'Repository'];

export function methodsNeeding(permission: Permission): string[] {
  return API_GROUPS.flatMap((api) =>
    methodsOf(api).filter((method) => (LISTINGS.includes(method) ? 'read' : PERMISSIONS[api]) === permission),
  );
}

/** The request fields that make a call count as remote control when they are set. */
export const REMOTE_CONTROL_FIELDS: { api: RemoteControlApiName; method: string; field: keyof AnyGrpcRequest }[] = [
  { api: 'model-repository', method: 'RepositoryModelLoad', field: 'parameters' },
  { api: 'trace', method: 'TraceSetting', field: 'settings' },
  { api: 'logging', method: 'LogSettings', field: 'settings' },
];

export async function answerGrpc(service: ProtocolService, method: string, request: AnyGrpcRequest): Promise<string> {
  const handler = HANDLERS.get(method);
  if (!handler) throw new Error(`the gRPC method ${method} has no handler`);
  if (request.repository_name)
    throw new NereidError('UNSUPPORTED', "'repository_name' is not supported; leave it empty");
  const reply = await handler(service, request);
  return typeof reply === 'string' ? reply : JSON.stringify(reply ?? {});
}

function unwrap(choices: Record<string, ProtobufOneof>): Record<string, unknown> {
  return mapValues(choices, (choice) => Object.values(choice)[0]);
}

function mapValues<T, U>(record: Record<string, T>, convert: (value: T) => U): Record<string, U> {
  return Object.fromEntries(Object.entries(record).map(([key, value]) => [key, convert(value)]));
}
