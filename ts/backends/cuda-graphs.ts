/** Reads a config's settings for CUDA graphs. They are all optional, since graphs are on by default. */

import type { DiagnosticCollector } from '../base/diagnostic.js';
import { suggest } from '../base/suggest.js';
import { wireType, zeros } from '../config/datatypes.js';
import type { ParameterReader } from '../config/parameters.js';
import { at, isWritten, type ModelConfig } from '../config/schema.js';
import type { BatchSizeBucket, WarmupPlan } from '../native/addon.js';

const DEFAULT_GRAPH_BYTES = 2 ** 30;

/** How many times a warm-up runs, which is more than the uncaptured runs that precede a shape's capture. */
const RUNS_TO_CAPTURE = 8;

/** The GPU memory in bytes that each instance's CUDA graphs may take. It is 0 if graphs are off. */
export function readGraphBytes({ optimization }: ModelConfig, parameters: ParameterReader): number {
  const cuda = optimization?.cuda;
  const bytes = parameters.integer('nereid.cuda_graph_bytes', Number.MAX_SAFE_INTEGER) ?? DEFAULT_GRAPH_BYTES;
  const enabled = parameters.boolean('nereid.cuda_graphs') ?? (cuda && isWritten(cuda, 'graphs') ? cuda.graphs : true);
  return enabled ? bytes : 0;
}

/** The batch sizes that a batch may be padded to, so that a few graphs serve all sizes. */
export function planBuckets(config: ModelConfig): BatchSizeBucket[] {
  const { max_batch_size: limit, dynamic_batching: batching, optimization } = config;
  const ranges = (optimization?.cuda?.graph_spec ?? []).flatMap(({ batch_size: to, graph_lower_bound: lower }) =>
    lower ? [{ from: Math.max(lower.batch_size, 1), to }] : [],
  );
  // 1, 2, 3, 4, 6, 8, 12 and so on: at most a third of a batch is padding.
  const ladder = Array.from({ length: 30 }, (_, power) => [2 ** power, 3 * 2 ** power]).flat();
  const sizes = [...ladder, ...(batching?.preferred_batch_size ?? []), limit];
  const buckets = ranges.length > 0 ? ranges : sizes.map((to) => ({ from: 1, to }));
  return buckets.filter(({ to }) => to <= limit).sort((a, b) => a.to - b.to);
}

/** Makes a warm-up of each `graph_spec`, so that its graph is captured at load. */
export function planGraphWarmups(config: ModelConfig, report: DiagnosticCollector): WarmupPlan[] {
  const names = config.input.map(({ name }) => name);
  const batchAxis = config.max_batch_size > 0 ? [1] : [];
  return (config.optimization?.cuda?.graph_spec ?? []).map((spec, index) => {
    const fail = (problem: string, fix?: string) =>
      report.error('invalid-graph-spec', at(spec), `graph_spec ${problem}`, fix);
    for (const name of spec.input.keys())
      if (!names.includes(name)) fail(`names no input '${name}'`, suggest(name, names));
    if (spec.batch_size > config.max_batch_size || (spec.batch_size < 1 && config.max_batch_size > 0)) {
      fail(`has batch_size ${spec.batch_size}, but max_batch_size is ${config.max_batch_size}`);
    }
    const lower = [...(spec.graph_lower_bound?.input ?? [])];
    if (lower.some(([name, { dim }]) => dim.join() !== spec.input.get(name)?.dim.join())) {
      const problem = 'graph_lower_bound applies to the batch size only, since padding another axis can change answers';
      report.notice(
        'ignored',
        at(spec, 'graph_lower_bound'),
        problem,
        'each shorter shape gets its own graph as it recurs',
      );
    }
    const inputs = config.input.flatMap(({ name, data_type, dims }) => {
      const sizes = (spec.input.get(name)?.dim ?? dims).map(Number);
      const bytes = sizes.every((size) => size >= 0) ? zeros(data_type, sizes) : undefined;
      if (!bytes) fail(`gives no usable shape for input '${name}'`, 'list it, with a size for each axis');
      return bytes ? [{ name, datatype: wireType(data_type), shape: [...batchAxis, ...sizes], bytes }] : [];
    });
    return { name: `graph_spec ${index}`, batchSize: Math.max(spec.batch_size, 1), count: RUNS_TO_CAPTURE, inputs };
  });
}
