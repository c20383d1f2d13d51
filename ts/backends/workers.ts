/** The options shared by the models that run in worker processes: Python models and isolated ones. */

import { listInstances } from '../config/instances.js';
import type { ModelConfig } from '../config/schema.js';

export function describeWorkers(config: ModelConfig, version: string) {
  return {
    name: config.name,
    version,
    instances: listInstances(config.instance_group).length,
    hasSequences: Boolean(config.sequence_batching),
    isDecoupled: config.model_transaction_policy?.decoupled ?? false,
  };
}
