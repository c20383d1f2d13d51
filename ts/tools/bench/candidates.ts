/** Other batch and instance settings for a model, as a config to load and as lines to paste. */

import { isRecord } from '../../base/rules.js';
import { printFields } from '../../config/from-json.js';
import type { TuningTrial } from './results.js';
import type { PartialModelConfigJson } from './target.js';

/** A batch size and an instance count to try. */
export type TuningCandidate = Pick<TuningTrial, 'maxBatchSize' | 'instances'>;

const BATCH_SIZES = [1, 4, 16, 64, 256];
const INSTANCE_COUNTS = [1, 2, 4, 8];
/** The most instances to try on a GPU, since further ones only compete for it. */
const MAX_GPU_INSTANCES = 4;

export function currentSettings({ max_batch_size = 0, instance_group }: PartialModelConfigJson): TuningCandidate {
  return { maxBatchSize: max_batch_size, instances: instance_group?.[0]?.count ?? 1 };
}

/**
 * Whether `max_batch_size` may be changed.
 * At 0 it affects the tensors' shapes, and for a stateful model it counts sequences.
 */
function canChangeBatchSize({ max_batch_size, sequence_batching }: PartialModelConfigJson): boolean {
  return Boolean(max_batch_size) && !sequence_batching;
}

/** The batch sizes that fit a request, up to the first that fits all the rows that can be in flight. */
export function batchSizesToTry(config: PartialModelConfigJson, requestRows: number, rowsInFlight: number): number[] {
  if (!canChangeBatchSize(config)) return [];
  const { maxBatchSize } = currentSettings(config);
  const enough = BATCH_SIZES.find((size) => size >= rowsInFlight) ?? Infinity;
  const sizes = BATCH_SIZES.filter((size) => size >= requestRows && size <= enough && size !== maxBatchSize);
  // The current size is tried again only if the config has a queue delay, which the trial removes.
  return config.dynamic_batching?.max_queue_delay_microseconds ? [maxBatchSize, ...sizes] : sizes;
}

export function instanceCountsToTry(config: PartialModelConfigJson, cores: number): number[] {
  const most = config.instance_group?.[0]?.kind === 'KIND_CPU' ? Math.max(cores, 2) : MAX_GPU_INSTANCES;
  return INSTANCE_COUNTS.filter((count) => count <= most && count !== currentSettings(config).instances);
}

/**
 * The config fields that apply a candidate.
 * They set no queue delay, so batches form from the requests already queued.
 */
export function changesFor(
  config: PartialModelConfigJson,
  { maxBatchSize, instances }: TuningCandidate,
): PartialModelConfigJson {
  const { preferred_batch_size, max_queue_delay_microseconds, ...queueing } = config.dynamic_batching ?? {};
  // An explicit `dynamic_batching` forces batching even if rows affect each other, so it is written only where needed.
  const writesBatching = max_queue_delay_microseconds || preferred_batch_size?.length || config.backend === 'python';
  return {
    ...(canChangeBatchSize(config) && { max_batch_size: maxBatchSize }),
    ...(canChangeBatchSize(config) && writesBatching && { dynamic_batching: withoutDefaults(queueing) }),
    instance_group: config.instance_group?.map(({ name, ...group }) => withoutDefaults({ ...group, count: instances })),
  };
}

/**
 * Prints the changes as config.pbtxt lines, with the printer that a load uses, so that what is pasted is what was
 * measured.
 */
export function printChanges(changes: PartialModelConfigJson): string {
  const print = ([key, value]: [string, unknown]) =>
    printFields('ModelConfig', { [key]: value }).replaceAll(/\s+/g, ' ');
  return Object.entries(changes)
    .map(print)
    .join('\n')
    .replaceAll(/: (?=[[{])/g, ' ');
}

function withoutDefaults(message: object): object {
  const isSet = (value: unknown) => (isRecord(value) || Array.isArray(value) ? Object.keys(value).length > 0 : value);
  return Object.fromEntries(Object.entries(message).filter(([, value]) => isSet(value)));
}
