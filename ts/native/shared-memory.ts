/** The system and CUDA shared memory regions that clients register. */

import type { Dispatcher } from './dispatcher.js';

export type SharedMemoryCalls = ReturnType<typeof sharedMemoryCalls>;

export function sharedMemoryCalls(dispatcher: Dispatcher) {
  return {
    ...dispatcher.asyncMethods('registerRegion', 'unregisterRegions'),
    ...dispatcher.syncMethods('regions'),
  };
}
