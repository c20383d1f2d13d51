import { at } from '../../config/schema.js';
import type { Backend } from '../backend.js';

const TENSORS = 'IN: TYPE_INT32, DELAY: TYPE_UINT32, WAIT: TYPE_UINT32, OUT: TYPE_INT32, IDX: TYPE_UINT32';

export const repeat: Backend = {
  declaresTensors: false,

  configure({ engine, config, report }) {
    const listed = [...config.input, ...config.output].map(({ name, data_type }) => `${name}: ${data_type}`);
    const isRight = listed.sort().join() === TENSORS.split(', ').sort().join();
    if (!isRight || config.max_batch_size > 0 || !config.model_transaction_policy?.decoupled) {
      const fix = `it is decoupled, has max_batch_size 0, and has the tensors ${TENSORS}`;
      report.error(
        'invalid-config',
        at(config, 'backend'),
        `model '${config.name}' does not suit the repeat backend`,
        fix,
      );
    }
    return async ({ source }) => ({ model: await engine.runtimes.open('repeat', source, null) });
  },
};
