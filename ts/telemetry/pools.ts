import type { ServerContext } from '../backends/context.js';
import type { ModelManager } from '../models/control/manager.js';
import type { PoolStatus } from '../protocol/status.js';

/** Every bounded pool of memory that the server has, with its use now. */
export function listPools({ engine, settings }: ServerContext, { budget, registry }: ModelManager): PoolStatus[] {
  const { monitoring } = engine;
  const pool = (name: PoolStatus['name'], capacity: number, used: number) => ({
    name,
    capacity_bytes: capacity,
    used_bytes: used,
  });
  const cacheBytes = settings.responseCacheByteSize;
  return [
    ...monitoring.pools().map(({ gpu, capacity, used, misses }) => ({
      ...pool(gpu === undefined ? 'pinned' : 'cuda', capacity, used),
      gpu,
      misses,
    })),
    ...(cacheBytes > 0 ? [pool('response_cache', cacheBytes, monitoring.cachedBytes())] : []),
    pool('queues', settings.maxTotalQueueByteSize, monitoring.heldBytes()),
    pool('responses', settings.maxTotalResponseByteSize, monitoring.unreadBytes()),
    ...(budget === undefined ? [] : [pool('models', budget, registry.residents.bytes)]),
  ];
}
