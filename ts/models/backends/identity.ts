import type { Backend } from './backend.js';

export const identity: Backend = {
  declaresTensors: false,

  configure({ parameters }) {
    const delay = parameters.integer('execute_delay_ms', 2 ** 32 - 1) ?? 0;
    return (port, source) => port.openIdentity(source, delay);
  },
};
