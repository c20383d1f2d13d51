import type { Backend, OpenedModel } from '../../backends/backend.js';
import type { ModelParameterSettings } from '../../backends/model-settings.js';
import type { ModelConfig } from '../../config/schema.js';
import type { ConstantTensor, Signature } from '../../native/addon.js';
import type { ResolvedServerOptions } from '../../options/options.js';
import type { ChatSettings } from './chat.js';

/** Everything that a load has found out about one version of a model, from which its `ModelPlan` is made. */
export interface ModelPlanInputs {
  config: ModelConfig;
  backend: Backend;
  version: bigint;
  ensemble: OpenedModel['ensemble'];
  initialStates: ConstantTensor[];
  signature: Signature | null;
  /** Why batching could give one caller another's values. */
  mixesRows: string | null;
  /** Why a row's answer depends on the others in its batch, where the model's file shows that. */
  dependsOnBatch: string | undefined;
  /** Why a trial run could not show that a batch's rows are independent, and might never finish. */
  rowDoubt: string | null;
  settings: ModelParameterSettings;
  fixedBatch: number | undefined;
  hasGraphs: boolean;
  isIsolated: boolean;
  chat: ChatSettings | undefined;
  labels: (string[] | undefined)[];
  server: ResolvedServerOptions;
}
