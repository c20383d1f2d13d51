/** What the models that run in processes share: Python's, and those that are isolated. */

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
