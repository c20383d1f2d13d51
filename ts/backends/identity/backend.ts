import type { Backend } from '../backend.js';

export const identity: Backend = {
  declaresTensors: false,
  keepsRowsApart: true,
  runsOnAnyThread: true,

  configure({ engine, parameters }) {
    const delayMilliseconds = parameters.integer('execute_delay_ms', 2 ** 32 - 1) ?? 0;
    return async ({ source }) => ({ model: await engine.runtimes.open('identity', source, { delayMilliseconds }) });
  },
};
