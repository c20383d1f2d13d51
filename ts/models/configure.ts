import { isAbsolute, join } from 'node:path';
import { Parameters } from '../config/parameters.js';
import type { ModelConfig } from '../config/schema.js';
import type { Report } from '../diagnostic.js';
import type { BackendContext } from './backends/backend.js';
import type { LoadContext } from './context.js';
import { readSettings } from './settings.js';

/** `folder` is the model's. */
export function backendContext(
  context: LoadContext,
  config: ModelConfig,
  folder: string,
  report: Report,
): BackendContext {
  const { backendConfig, autoCompleteConfig } = context.settings;
  const parameters = new Parameters(config, { ...backendConfig['*'], ...backendConfig[config.backend] }, report);
  const opLibraries = (config.model_operations?.op_library_filename ?? []).map((file) =>
    isAbsolute(file) ? file : join(folder, file),
  );
  const modelSettings = readSettings(config, parameters, autoCompleteConfig);
  return { ...context, config, parameters, modelSettings, opLibraries, report };
}
