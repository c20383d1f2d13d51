/** Starts opened models, routes traffic to them, and asks about those that are served. */

import type { EngineCallDispatcher } from './dispatcher.js';

export type ModelCalls = ReturnType<typeof modelCalls>;

export function modelCalls(dispatcher: EngineCallDispatcher) {
  return {
    ...dispatcher.asyncMethods('start', 'discard', 'publish', 'withdraw', 'whyWorkersNotReady'),
    ...dispatcher.syncMethods('describe', 'endSequences', 'hasWorkers', 'whyInstancesNotReady'),
    ...dispatcher.syncMethods('isServing', 'trafficShares', 'setTrafficShares', 'chooseVersion'),
  };
}
