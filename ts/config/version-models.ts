/**
 * The parameter `nereid.version_models`, as in `"2=encoder-v2"`. A model's versions share one config, so an ensemble's
 * version that needs other steps hands its requests to a model of its own.
 */

import type { ModelConfig, TensorConfig } from './schema.js';

export const VERSION_MODELS = 'nereid.version_models';

/** The model that serves each version. Undefined if the text is not valid. */
export function parseVersionModels(text: string): Map<string, string> | undefined {
  const items = text.split(',').filter((item) => item.trim());
  const pairs = items.map((item) => /^\s*v?0*(\d+)\s*=\s*(.*\S)\s*$/i.exec(item)?.slice(1) ?? []);
  const models = new Map(pairs.flatMap(([version, name]) => (version && name ? [[version, name] as const] : [])));
  return models.size === items.length ? models : undefined;
}

export function versionModelsOf({ ensemble_scheduling, parameters }: ModelConfig): Map<string, string> {
  return (ensemble_scheduling && parseVersionModels(parameters.get(VERSION_MODELS)?.string_value ?? '')) ?? new Map();
}

/** An ensemble's config with the steps that one of its versions runs. */
export function withStepsOf(config: ModelConfig, version: string): ModelConfig {
  const model_name = versionModelsOf(config).get(version);
  if (model_name === undefined || !config.ensemble_scheduling) return config;
  const sameNames = (tensors: readonly TensorConfig[]) => new Map(tensors.map(({ name }) => [name, name]));
  const maps = { input_map: sameNames(config.input), output_map: sameNames(config.output) };
  const step = [{ model_name, model_version: -1n, model_namespace: '', ...maps }];
  return { ...config, ensemble_scheduling: { ...config.ensemble_scheduling, step } };
}
