/** Derives a candidate's config from the original's, so that callers see the same model. It reads and writes nothing. */

import { basename } from 'node:path';
import { create, type ModelConfig, type TensorConfig } from '../../config/schema.js';
import type { Candidate } from './candidates.js';
import type { ConvertedFile } from './converter.js';

/** The batch size of a model that took one row, once its batch axis is free. */
const FREED_BATCH_SIZE = 8;

/** `written` is the original's own config, and `served` is that once a load has completed it. */
export function configureCandidate(
  { written, served }: { written: ModelConfig; served: ModelConfig },
  { backend, platform = '', parameters: own = {}, mixesRows }: Candidate,
  { path, freedBatch, fixedBatch }: ConvertedFile,
): ModelConfig {
  const isSameBackend = written.backend === backend && !written.optimization?.execution_accelerators;
  const parameters = new Map([...written.parameters].filter(([key]) => isSameBackend || key.startsWith('nereid.')));
  const suitsBackend = ({ kind }: ModelConfig['instance_group'][number]) =>
    backend === 'openvino' ? kind !== 'KIND_GPU' : backend !== 'tensorrt' || kind !== 'KIND_CPU';
  const config: ModelConfig = {
    ...written,
    backend: platform ? '' : backend,
    platform,
    runtime: '',
    default_model_filename: basename(path),
    cc_model_filenames: new Map(),
    version_policy: undefined,
    max_batch_size: served.max_batch_size,
    input: served.input,
    output: served.output,
    optimization: isSameBackend ? written.optimization : undefined,
    model_operations: isSameBackend ? written.model_operations : undefined,
    // ONNX Runtime runs trees on the CPU, so a GPU would only add copies.
    instance_group:
      written.backend === 'fil'
        ? [create('ModelInstanceGroup', { kind: 'KIND_CPU' })]
        : written.instance_group.filter(suitsBackend),
    parameters,
  };
  for (const [key, value] of Object.entries(own)) setParameter(config, key, value);
  if (fixedBatch && !freedBatch) setParameter(config, 'nereid.fixed_batch', String(fixedBatch));
  if (freedBatch) freeBatch(config, freedBatch);
  return mixesRows ? withLoneRows(config) : config;
}

/** What a candidate's callers may notice, beyond its answers. */
export function describeChanges(
  served: ModelConfig,
  config: ModelConfig,
  { mixesRows }: Candidate,
  { freedBatch }: ConvertedFile,
): string[] {
  const gainsAxis = served.max_batch_size === 0 && config.max_batch_size > 0;
  const isBounded =
    config.backend === 'tensorrt' &&
    served.backend !== 'tensorrt' &&
    config.input.some(({ dims }) => dims.includes(-1n));
  const gainsColumn =
    served.backend === 'fil' && served.output.some(({ dims, reshape }) => dims.at(-1) === 1n && !reshape);
  return [
    gainsColumn && 'its output has the shape [rows, 1], where the original has [rows]',
    freedBatch &&
      `its batch axis is made free${gainsAxis ? ', so an output that is asked for as a classification gains that axis' : ''}`,
    mixesRows && 'its rows would affect each other, so each runs alone',
    isBounded && 'its engine takes at most 512 on a free axis; for more, set trt_profile_max_shapes in its config',
  ].flatMap((note) => note || []);
}

function freeBatch(config: ModelConfig, rows: number): void {
  config.parameters.delete('nereid.fixed_batch');
  if (config.max_batch_size === 0 && config.output.some(({ label_filename }) => label_filename)) {
    // With a batch axis, the answer to a request for a classification would gain an axis too.
    const free = <T extends TensorConfig>(tensor: T): T => ({ ...tensor, dims: tensor.dims.with(0, -1n) });
    Object.assign(config, { input: config.input.map(free), output: config.output.map(free) });
    return;
  }
  if (config.max_batch_size === 0) {
    const toRow = <T extends TensorConfig>(tensor: T): T => ({ ...tensor, dims: tensor.dims.slice(1) });
    Object.assign(config, { input: config.input.map(toRow), output: config.output.map(toRow), model_warmup: [] });
  }
  config.max_batch_size = Math.max(config.max_batch_size, rows, FREED_BATCH_SIZE);
}

/** Whether the model takes one fixed number of rows, and its config could say that it takes any. */
export function mayFreeBatch({ max_batch_size, input, output, parameters }: ModelConfig, isMember: boolean): boolean {
  if (max_batch_size > 0) return parameters.has('nereid.fixed_batch') || (max_batch_size === 1 && !isMember);
  const rows = input[0]?.dims[0] ?? -1n;
  return (
    !isMember &&
    rows > 0n &&
    [...input, ...output].every(({ dims, reshape }) => dims.length > 1 && dims[0] === rows && !reshape)
  );
}

/** Makes a model or an ensemble run each row by itself. It still takes requests of many. */
export function withLoneRows(config: ModelConfig): ModelConfig {
  if (config.max_batch_size <= 1) return config;
  const queue = config.dynamic_batching;
  const lone = {
    ...config,
    max_batch_size: 1,
    dynamic_batching: queue && { ...queue, preferred_batch_size: [], max_queue_delay_microseconds: 0n },
    model_warmup: config.model_warmup.map((warmup) => ({ ...warmup, batch_size: 1 })),
    parameters: new Map(config.parameters),
  };
  setParameter(lone, 'nereid.split', 'true');
  return lone;
}

/** Other settings to try for the winner, each with its description. None takes fewer rows than `config` does. */
export function listTunings(
  config: ModelConfig,
  instances: number,
  { usesGpu }: { usesGpu: boolean },
): [string, ModelConfig][] {
  const withInstances = (base: ModelConfig): ModelConfig => {
    const groups =
      base.instance_group.length > 0
        ? base.instance_group
        : [create('ModelInstanceGroup', { kind: usesGpu ? 'KIND_GPU' : 'KIND_CPU' })];
    return { ...base, instance_group: groups.map((group) => ({ ...group, count: instances })) };
  };
  const max_batch_size = 4 * config.max_batch_size;
  const larger = config.max_batch_size > 1 && config.max_batch_size < 32 ? { ...config, max_batch_size } : undefined;
  // ONNX Runtime has an instance for each core by default.
  const hasThem = config.instance_group[0]?.count
    ? config.instance_group[0].count === instances
    : config.backend === 'onnxruntime' && !usesGpu;
  const tunings: [string, ModelConfig | undefined][] = [
    [`${instances} instances`, hasThem ? undefined : withInstances(config)],
    [`max_batch_size ${max_batch_size}`, larger],
    [
      `${instances} instances and max_batch_size ${max_batch_size}`,
      larger && !hasThem ? withInstances(larger) : undefined,
    ],
  ];
  return tunings.filter((tuning): tuning is [string, ModelConfig] => tuning[1] !== undefined);
}

function setParameter(config: ModelConfig, key: string, string_value: string): void {
  config.parameters.set(key, { string_value });
}
