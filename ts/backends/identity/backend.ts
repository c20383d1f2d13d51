import { setTimeout } from 'node:timers/promises';
import type { Backend } from '../backend.js';

export const identity: Backend = {
  declaresTensors: false,
  keepsRowsApart: true,
  runsOnAnyThread: true,

  configure({ engine, parameters }) {
    const delayMilliseconds = parameters.integer('execute_delay_ms', 2 ** 32 - 1) ?? 0;
    const creationSeconds = parameters.integer('creation_delay_sec', 86_400);
    return async ({ source }) => {
      if (creationSeconds) await setTimeout(creationSeconds * 1000);
      return { model: await engine.runtimes.open('identity', source, { delayMilliseconds }) };
    };
  },
};
