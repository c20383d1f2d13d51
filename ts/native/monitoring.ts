/** Statistics, metrics, tracing and the state of the GPUs. */

import type { Dispatcher } from './dispatcher.js';

export type MonitoringCalls = ReturnType<typeof monitoringCalls>;

export function monitoringCalls(dispatcher: Dispatcher) {
  return {
    ...dispatcher.asyncMethods('listGpus', 'readGpu'),
    ...dispatcher.syncMethods(
      'statistics',
      'pools',
      'refusals',
      'heldBytes',
      'cachedBytes',
      'unreadBytes',
      'customMetrics',
      'countRefusal',
      'setTraceSampling',
    ),
  };
}
