/** The old API's repository and shared memory, for HTTP and gRPC alike. Results are protobuf's JSON. */

import type { ProtocolService } from '../../service/service.js';

export async function repositoryIndex(service: ProtocolService): Promise<object> {
  const names = new Set((await service.askOwner('index', false)).map(({ name }) => name));
  return { models: [...names].map((name) => ({ name })) };
}

export function regionStatus({ engine }: ProtocolService): object {
  const regions = engine.sharedMemory.regions();
  return {
    shared_memory_region: regions.map(({ name, key, offset, gpu, byteSize }) => ({
      name,
      byte_size: byteSize,
      ...(gpu === undefined
        ? { system_shared_memory: { shared_memory_key: key, offset } }
        : { cuda_shared_memory: { device_id: gpu } }),
    })),
  };
}

/** Unregisters the system or CUDA region with this name, or with no name, every region. */
export async function unregister({ sharedMemory }: ProtocolService, name?: string): Promise<void> {
  await sharedMemory.unregister('system', name);
  await sharedMemory.unregister('cuda', name);
}
