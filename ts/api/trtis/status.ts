/** `ServerStatus`, which holds what v2 divides among metadata, configs, statistics and the index. */

import { setTimeout as sleep } from 'node:timers/promises';
import { MANIFEST } from '../../base/package.js';
import { forEachInSlices } from '../../base/time-slices.js';
import { describeModel } from '../../models/plan/description.js';
import type { CountAndDuration, ModelStats } from '../../native/addon.js';
import type { ApiGroup, Restriction } from '../../options/restrictions.js';
import type { IndexEntry } from '../../protocol/types.js';
import type { ProtocolService } from '../../service/service.js';

/** How long to wait for the repository's index, since an unresponsive object store takes a minute to fail. */
const INDEX_WAIT_MS = 3000;

/** The API groups that the status draws on. Restricting any of them restricts the status. */
export const STATUS_APIS: readonly ApiGroup[] = ['metadata', 'model-config', 'statistics'];

/**
 * The JSON of the `ServerStatus` of one model, or with no name, of all.
 *
 * Clients cannot infer without it, so a restriction on the repository only hides the models that are not loaded.
 */
export async function serverStatus(
  service: ProtocolService,
  name: string,
  restrictions: readonly Restriction[],
): Promise<string> {
  const hidesIndex = restrictions.some(({ apis }) => apis.includes('model-repository'));
  // What is loaded still has a status while the repository cannot be read.
  const readIndex = async () =>
    hidesIndex
      ? []
      : Promise.race([service.askOwner('index', false).catch(() => []), sleep(INDEX_WAIT_MS, [], { ref: false })]);
  const models = name ? await oneModel(service, name, readIndex) : await allModels(service, await readIndex());
  const server = JSON.stringify({
    id: service.settings.id,
    version: MANIFEST.version,
    uptime_ns: Math.round(process.uptime() * 1e9),
    ready_state: readyState(service),
  });
  const entries: string[] = [];
  await forEachInSlices(models, ([model, status]) => entries.push(`${JSON.stringify(model)}:${status}`));
  return `{"model_status":{${entries}},${server.slice(1)}`;
}

function readyState(service: ProtocolService): string {
  if (service.engine.lifecycle.health() === 'closing') return 'SERVER_EXITING';
  return service.health().ready ? 'SERVER_READY' : 'SERVER_FAILED_TO_INITIALIZE';
}

async function oneModel(
  service: ProtocolService,
  name: string,
  readIndex: () => Promise<IndexEntry[]>,
): Promise<Map<string, string>> {
  try {
    // In lazy mode this loads the model.
    const config = await service.config(name);
    const versions = service.engine.monitoring.statistics(name);
    return new Map([[name, loaded(config, versions.map(versionEntry))]]);
  } catch (error) {
    const versions = (await readIndex()).filter(
      (entry) => entry.name === name && entry.version && entry.state !== 'READY',
    );
    if (versions.length === 0) throw error;
    return new Map([[name, notLoaded(name, versions)]]);
  }
}

async function allModels({ engine }: ProtocolService, index: IndexEntry[]): Promise<Map<string, string>> {
  const indexed = new Map<string, IndexEntry[]>();
  await forEachInSlices(index, (entry) => {
    if (!indexed.get(entry.name)?.push(entry)) indexed.set(entry.name, [entry]);
  });
  const models = new Map<string, string>();
  await forEachInSlices(indexed, ([name, versions]) => models.set(name, notLoaded(name, versions)));

  const served = new Map<string, { config: string; versions: string[] }>();
  await forEachInSlices(engine.monitoring.allStatistics(), (stats) => {
    const { name, version } = stats;
    const versions = served.get(name)?.versions ?? [];
    versions.push(versionEntry(stats));
    // The versions come in rising order, so the highest one's config is kept.
    served.set(name, { config: describeModel(engine, name, version).config, versions });
  });
  await forEachInSlices(served, ([name, { config, versions }]) => models.set(name, loaded(config, versions)));
  return models;
}

/** `versions` are the results of `versionEntry`. */
function loaded(config: string, versions: string[]): string {
  return `{"config":${config},"version_status":{${versions}}}`;
}

function versionEntry(stats: ModelStats): string {
  return `"${stats.version}":${JSON.stringify(versionStatus(stats))}`;
}

function notLoaded(name: string, entries: IndexEntry[]): string {
  const statuses = entries.flatMap(({ version, state, reason: message }) =>
    version ? [[version, { ready_state: `MODEL_${state}`, ready_state_reason: message && { message } }]] : [],
  );
  return JSON.stringify({ config: { name }, version_status: Object.fromEntries(statuses) });
}

function versionStatus({ success, fail, queue, compute, ...counts }: ModelStats): object {
  const duration = ({ count, ns }: CountAndDuration) => ({ count, total_time_ns: ns });
  const { input, infer, output } = compute;
  // The old server kept these for each size of request. Ours are totals, so they go under the average.
  const rows = Math.round(counts.inferenceCount / infer.count) || 1;
  const totals = {
    success: duration(success),
    failed: duration(fail),
    queue: duration(queue),
    compute: duration({ count: infer.count, ns: input.ns + infer.ns + output.ns }),
  };
  return {
    ready_state: 'MODEL_READY',
    infer_stats: success.count + fail.count > 0 ? { [rows]: totals } : {},
    model_execution_count: counts.executionCount,
    model_inference_count: counts.inferenceCount,
    last_inference_timestamp_milliseconds: counts.lastInference,
  };
}
