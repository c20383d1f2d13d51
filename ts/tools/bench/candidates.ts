/** Other batch and instance settings for a model, as a config to load and as lines to paste. */

import { isRecord } from '../../base/rules.js';
import { printFields } from '../../config/from-json.js';
import type { Trial } from './results.js';
import type { ConfigJson } from './target.js';

export type Candidate = Pick<Trial, 'maxBatchSize' | 'instances'>;

const BATCH_SIZES = [1, 4, 16, 64, 256];
const INSTANCE_COUNTS = [1, 2, 4, 8];
/** More only share the same GPU. */
const MAX_GPU_INSTANCES = 4;

export function currentSettings({ max_batch_size = 0, instance_group }: ConfigJson): Candidate {
  return { maxBatchSize: max_batch_size, instances: instance_group?.[0]?.count ?? 1 };
}

/** A `max_batch_size` of 0 is part of the tensors' shapes, and a stateful model's is its number of sequences. */
function batchesFreely({ max_batch_size, sequence_batching }: ConfigJson): boolean {
  return Boolean(max_batch_size) && !sequence_batching;
}

/** Those that hold a request, up to the first that holds all the rows that can be in flight. */
export function batchSizesToTry(config: ConfigJson, requestRows: number, rowsInFlight: number): number[] {
  if (!batchesFreely(config)) return [];
  const { maxBatchSize } = currentSettings(config);
  const enough = BATCH_SIZES.find((size) => size >= rowsInFlight) ?? Infinity;
  const sizes = BATCH_SIZES.filter((size) => size >= requestRows && size <= enough && size !== maxBatchSize);
  // Its own size is worth a trial only as a way to drop a wait.
  return config.dynamic_batching?.max_queue_delay_microseconds ? [maxBatchSize, ...sizes] : sizes;
}

export function instanceCountsToTry(config: ConfigJson, cores: number): number[] {
  const most = config.instance_group?.[0]?.kind === 'KIND_CPU' ? Math.max(cores, 2) : MAX_GPU_INSTANCES;
  return INSTANCE_COUNTS.filter((count) => count <= most && count !== currentSettings(config).instances);
}

/** The members that replace the config's own. Batches form with no wait, from the requests that are queued. */
export function changesFor(config: ConfigJson, { maxBatchSize, instances }: Candidate): ConfigJson {
  const { preferred_batch_size, max_queue_delay_microseconds, ...queueing } = config.dynamic_batching ?? {};
  // A written `dynamic_batching` batches a model whose rows mix, so it is not added where batches form without it.
  const writesBatching = max_queue_delay_microseconds || preferred_batch_size?.length || config.backend === 'python';
  return {
    ...(batchesFreely(config) && { max_batch_size: maxBatchSize }),
    ...(batchesFreely(config) && writesBatching && { dynamic_batching: withoutDefaults(queueing) }),
    instance_group: config.instance_group?.map(({ name, ...group }) => withoutDefaults({ ...group, count: instances })),
  };
}

/** Through the printer that a load's config goes through, so that what is pasted is what was measured. */
export function printChanges(changes: ConfigJson): string {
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
