import type { ModelPlanInputs } from './source.js';

/**
 * Whether a model's instances run on the engine's thread pool. A sequence and a rate limit each wait for one particular
 * instance, which therefore keeps a thread.
 */
export function sharesThreads({
  config,
  backend,
  isIsolated,
}: Pick<ModelPlanInputs, 'config' | 'backend' | 'isIsolated'>): boolean {
  const isPlainCpu = config.instance_group.every(({ kind, rate_limiter }) => kind === 'KIND_CPU' && !rate_limiter);
  return Boolean(backend.runsOnAnyThread) && isPlainCpu && !isIsolated && !config.sequence_batching;
}
