/** Statistics, metrics, tracing and the state of the GPUs. */

import type { Activity, ActivityHistory, StepTimes } from '../protocol/status.js';
import type { ModelStats } from './addon.js';
import type { EngineCallDispatcher } from './dispatcher.js';

export type MonitoringCalls = ReturnType<typeof monitoringCalls>;

export function monitoringCalls(dispatcher: EngineCallDispatcher) {
  const json = dispatcher.syncMethods('statistics', 'nextStatistics', 'activity', 'activityHistory', 'stepTimes');
  const requestLogFlag = dispatcher.handle.requestLogFlag();
  return {
    ...dispatcher.asyncMethods('listGpus', 'readGpu'),
    ...dispatcher.syncMethods(
      'lastUse',
      'pools',
      'refusals',
      'heldBytes',
      'cachedBytes',
      'unreadBytes',
      'customMetrics',
      'countRefusal',
      'setTraceSampling',
      'recentRequests',
      'reportRefusal',
      'switchRequestLog',
      'logHttpCall',
    ),

    logsRequests: (): boolean => requestLogFlag[0] === 1,

    /** The recent traffic of one version of a model, or of all together. */
    activity: (name: string, version?: string): Activity => JSON.parse(json.activity(name, version)),

    activityHistory: (name: string): ActivityHistory => JSON.parse(json.activityHistory(name)),

    /** The times of an ensemble's steps, in the order of `sortSteps`. */
    stepTimes: (name: string, version: string): StepTimes[] => JSON.parse(json.stepTimes(name, version)),

    /** The statistics of one version of a model, or of each version from the lowest to the highest. */
    statistics(name: string, version?: string): ModelStats[] {
      return JSON.parse(json.statistics(name, version));
    },

    /**
     * The statistics of every served version, by name and then by version. Each is read at one moment, when the
     * iteration reaches it. With `quantiles`, they include the durations of recent requests.
     */
    *allStatistics(quantiles?: readonly number[]): Generator<ModelStats, undefined> {
      let last = { name: '', version: '' };
      for (;;) {
        const next = json.nextStatistics(last.name, last.version, quantiles && [...quantiles]);
        if (!next) return;
        const stats: ModelStats = JSON.parse(next);
        last = stats;
        yield stats;
      }
    },
  };
}
