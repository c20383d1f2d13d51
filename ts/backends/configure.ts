import { isAbsolute, join } from 'node:path';
import type { DiagnosticCollector } from '../base/diagnostic.js';
import { ParameterReader } from '../config/parameters.js';
import type { ModelConfig } from '../config/schema.js';
import type { BackendConfigureContext } from './backend.js';
import type { ServerContext } from './context.js';
import { readSettings } from './model-settings.js';

/** Builds the context that a backend's `configure` gets. `folder` is the model's folder. */
export function backendContext(
  context: ServerContext,
  config: ModelConfig,
  folder: string,
  report: DiagnosticCollector,
): BackendConfigureContext {
  const { backendConfig, autoCompleteConfig } = context.settings;
  const parameters = new ParameterReader(config, { ...backendConfig['*'], ...backendConfig[config.backend] }, report);
  const opLibraries = (config.model_operations?.op_library_filename ?? []).map((file) =>
    isAbsolute(file) ? file : join(folder, file),
  );
  const modelSettings = readSettings(config, parameters, autoCompleteConfig);
  return { ...context, config, parameters, modelSettings, opLibraries, report };
}
