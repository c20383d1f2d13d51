/** The statistics extension. perf_analyzer reads every one of these keys without checking that it exists. */

import { forEachInSlices } from '../base/time-slices.js';
import type { ComputeTotals, ModelStats, PoolUsage } from '../native/addon.js';

function compute({ input, infer, output }: ComputeTotals): object {
  return { compute_input: input, compute_infer: infer, compute_output: output };
}

/** The reply, as JSON text. */
export async function statisticsReply(models: Iterable<ModelStats>, pools: readonly PoolUsage[]): Promise<string> {
  const entries: string[] = [];
  await forEachInSlices(models, (model) => entries.push(JSON.stringify(modelEntry(model))));
  const memoryPools = pools.length > 0 ? `,"memory_pools":${JSON.stringify(pools.map(poolEntry))}` : '';
  return `{"model_stats":[${entries}]${memoryPools}}`;
}

function modelEntry(model: ModelStats): object {
  return {
    name: model.name,
    version: model.version,
    last_inference: model.lastInference,
    inference_count: model.inferenceCount,
    execution_count: model.executionCount,
    inference_stats: {
      success: model.success,
      fail: model.fail,
      queue: model.queue,
      ...compute(model.compute),
      cache_hit: model.cacheHit,
      cache_miss: model.cacheMiss,
    },
    response_stats: {},
    batch_stats: model.batches.map((batch) => ({ batch_size: batch.size, ...compute(batch.compute) })),
    memory_usage: [],
  };
}

function poolEntry({ gpu, capacity, used, misses }: PoolUsage): object {
  return {
    type: gpu === undefined ? 'CPU_PINNED' : 'GPU',
    id: gpu ?? 0,
    byte_size: capacity,
    used_byte_size: used,
    miss_count: misses,
  };
}
