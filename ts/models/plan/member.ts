import type { MemberModelInfo } from '../../backends/backend.js';
import type { ModelPlan } from '../../native/addon.js';
import type { ModelPlanInputs } from './source.js';
import { findTokenTensors } from './tokens.js';

/** What the ensembles that call a model need to know of it. */
export function describeMember(source: ModelPlanInputs, plan: ModelPlan): MemberModelInfo {
  const { config, labels, backend, ensemble, dependsOnBatch } = source;
  const isBuiltInStep = Boolean(backend.isBuiltInStep);
  // A model that may batch different callers' rows is already trusted to keep them apart.
  const sharesBatches = plan.scheduling.merge && !dependsOnBatch && !ensemble;
  return {
    config,
    labels,
    isStateful: plan.isStateful,
    splits: plan.splits,
    tokens: findTokenTensors(source),
    paddingInput: backend.paddingInput,
    hasBuiltInStep: ensemble?.hasBuiltInStep ?? isBuiltInStep,
    treatsRowsApart:
      isBuiltInStep ||
      sharesBatches ||
      plan.splits ||
      config.max_batch_size === 1 ||
      Boolean(ensemble?.treatsRowsApart),
  };
}
