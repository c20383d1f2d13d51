/** The system and CUDA shared memory regions that clients register. */

import type { EngineCallDispatcher } from './dispatcher.js';

export type SharedMemoryCalls = ReturnType<typeof sharedMemoryCalls>;

export function sharedMemoryCalls(dispatcher: EngineCallDispatcher) {
  return {
    ...dispatcher.asyncMethods('registerRegion', 'unregisterRegions'),
    ...dispatcher.syncMethods('regions'),
  };
}
