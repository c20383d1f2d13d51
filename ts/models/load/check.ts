/** All that can be told of a config without its model's file. */

import type { Backend, Open } from '../../backends/backend.js';
import { validateComplete } from '../../backends/complete-config.js';
import { backendContext } from '../../backends/configure.js';
import type { LoadContext } from '../../backends/context.js';
import { decideIsolation } from '../../backends/isolation/decide.js';
import { isolate } from '../../backends/isolation/open.js';
import type { ModelSettings } from '../../backends/model-settings.js';
import type { Report } from '../../base/diagnostic.js';
import { validateInstanceGroups } from '../../config/instances.js';
import type { ModelConfig } from '../../config/schema.js';
import { checkSupport } from '../../config/support.js';
import { validateConfig } from '../../config/validate.js';
import { adviseOnThreads } from './advice.js';

export interface Checked {
  config: ModelConfig;
  backend: Backend;
  open: Open;
  modelSettings: ModelSettings;
  isIsolated: boolean;
  /** `open`, in worker processes. */
  openIsolated: Open;
}

export interface Subject {
  config: ModelConfig;
  backend: Backend | undefined;
  /** The model's. */
  folder: string;
  /** The ordinals that its instances may name. */
  gpus: readonly number[];
}

export function checkConfig(
  { config, backend, folder, gpus }: Subject,
  load: LoadContext,
  report: Report,
): Checked | undefined {
  validateConfig(config, report);
  validateInstanceGroups(config, gpus, report);
  checkSupport(config, report);
  if (backend?.declaresTensors === false || !load.settings.autoCompleteConfig) validateComplete(config, report);
  if (!backend) return undefined;
  const context = backendContext(load, config, folder, report);
  const [openHere, isIsolated] = [backend.configure(context), decideIsolation(context, backend)];
  const openIsolated = isolate(context, backend, openHere);
  const open = isIsolated ? openIsolated : openHere;
  context.parameters.reportUnread();
  adviseOnThreads(context, backend);
  return { config, backend, open, openIsolated, modelSettings: context.modelSettings, isIsolated };
}
