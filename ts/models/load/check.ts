/** Validates a config and configures its backend, as far as that is possible without the model's file. */

import type { Backend, ModelOpener } from '../../backends/backend.js';
import { validateComplete } from '../../backends/complete-config.js';
import { backendContext } from '../../backends/configure.js';
import type { ServerContext } from '../../backends/context.js';
import { decideIsolation } from '../../backends/isolation/decide.js';
import { isolate } from '../../backends/isolation/open.js';
import type { ModelParameterSettings } from '../../backends/model-settings.js';
import type { DiagnosticCollector } from '../../base/diagnostic.js';
import { validateInstanceGroups } from '../../config/instances.js';
import type { ModelConfig } from '../../config/schema.js';
import { checkSupport } from '../../config/support.js';
import { validateConfig } from '../../config/validate.js';
import { adviseOnThreads } from './advice.js';

/** A config that has been validated, with the backend that serves it and the way to open the model. */
export interface ValidatedModelSetup {
  config: ModelConfig;
  backend: Backend;
  open: ModelOpener;
  modelSettings: ModelParameterSettings;
  isIsolated: boolean;
  /** Whether the number of instances is left to the server, and more of them would cost no memory. */
  mayAddInstances: boolean;
  /** Opens the model in worker processes, for a load that finds out later that it must be isolated. */
  openIsolated: ModelOpener;
}

export interface ConfigCheckInput {
  config: ModelConfig;
  backend: Backend | undefined;
  /** The path of the model's folder. */
  folder: string;
  /** The ordinals of the GPUs that the model's instances may use. */
  gpus: readonly number[];
}

export function checkConfig(
  { config, backend, folder, gpus }: ConfigCheckInput,
  load: ServerContext,
  report: DiagnosticCollector,
): ValidatedModelSetup | undefined {
  backend?.adaptConfig?.(config, report);
  validateConfig(config, report);
  validateInstanceGroups(config, gpus, report);
  checkSupport(config, report);
  if (backend?.declaresTensors === false || !load.settings.autoCompleteConfig) validateComplete(config, report);
  if (!backend) return undefined;
  const context = backendContext(load, config, folder, report);
  const openInProcess = backend.configure(context);
  const isIsolated = decideIsolation(context, backend);
  const openIsolated = isolate(context, backend, openInProcess);
  const open = isIsolated ? openIsolated : openInProcess;
  const leavesCountOpen = config.instance_group.length <= 1 && !config.instance_group[0]?.count;
  const mayAddInstances = leavesCountOpen && Boolean(backend.sharesWeights?.(context));
  context.parameters.reportUnread();
  adviseOnThreads(context, backend);
  return { config, backend, open, openIsolated, modelSettings: context.modelSettings, isIsolated, mayAddInstances };
}
