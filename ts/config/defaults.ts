import { create, type ModelConfig } from './schema.js';

/** Fills in the defaults that Triton shows on its config route. Instance groups get theirs in `instances.ts`. */
export function withDefaults(config: ModelConfig): ModelConfig {
  const { dynamic_batching: batching, sequence_batching: sequences, max_batch_size } = config;
  const pinned = { enable: true };
  const optimization = config.optimization ?? create('ModelOptimizationPolicy');
  const lacksPreferred = batching?.preferred_batch_size.length === 0 && max_batch_size > 0;
  return {
    ...config,
    version_policy: config.version_policy ?? { latest: { num_versions: 1 } },
    optimization: config.ensemble_scheduling
      ? undefined
      : { input_pinned_memory: pinned, output_pinned_memory: pinned, ...optimization },
    sequence_batching: sequences && {
      ...sequences,
      max_sequence_idle_microseconds: sequences.max_sequence_idle_microseconds || 1_000_000n,
    },
    dynamic_batching: lacksPreferred ? { ...batching, preferred_batch_size: [max_batch_size] } : batching,
  };
}
