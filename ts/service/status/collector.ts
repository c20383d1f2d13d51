/** Gathers the status of the server and its models, on the thread that owns them. It does nothing until it is asked. */

import type { ServerContext } from '../../backends/context.js';
import { sourceExcerpt } from '../../base/diagnostic.js';
import { NereidError } from '../../base/errors.js';
import { shareRuns } from '../../base/shared-runs.js';
import { forEachInSlices } from '../../base/time-slices.js';
import type { ModelManager } from '../../models/control/manager.js';
import type { ModelRecord } from '../../models/control/registry.js';
import type { ModelDetails, ModelSummary, ModelsAndMachine } from '../../protocol/status.js';
import { MachineStatusReader } from './machine.js';
import { describeServing } from './serving.js';

/** How long a list of the repositories' folders is reused, since listing a bucket costs time and money. */
const SCAN_REUSE_MS = 10_000;

export class StatusCollector {
  readonly #context: ServerContext;
  readonly #manager: ModelManager;
  readonly #machine: MachineStatusReader;
  readonly #started = performance.now();
  #scan: { at: number; names: Promise<string[]> } | undefined;

  constructor(context: ServerContext, manager: ModelManager) {
    this.#context = context;
    this.#manager = manager;
    this.#machine = new MachineStatusReader(context, manager);
  }

  readonly overview = shareRuns(async (): Promise<ModelsAndMachine> => {
    const known = this.#manager.registry.all().map(({ name }) => name);
    const names = [...new Set([...known, ...(await this.#folderNames())])].sort();
    const models: ModelSummary[] = [];
    await forEachInSlices(names, (name) => models.push(this.#summarize(name)));
    const uptime_seconds = Math.floor((performance.now() - this.#started) / 1000);
    return { uptime_seconds, machine: await this.#machine.read(), models };
  });

  async model(name: string): Promise<Omit<ModelDetails, 'access'>> {
    const { registry } = this.#manager;
    if (!registry.get(name) && !(await this.#folderNames()).includes(name))
      throw new NereidError('NOT_FOUND', `there is no model '${name.slice(0, 200)}'`);
    const record = registry.get(name);
    const summary = this.#summarize(name);
    const diagnostics = new Set([...(record?.error?.diagnostics ?? []), ...(record?.status.diagnostics ?? [])]);
    return {
      ...summary,
      diagnostics: [...diagnostics].map((it) => ({ ...it, excerpt: sourceExcerpt(it) ?? null })),
      called_by: registry.callersOf(name).map((caller) => caller.name),
      loads_on_demand: this.#context.settings.modelControlMode === 'lazy',
      serving: record && summary.state === 'ready' ? await describeServing(record, registry, this.#context) : null,
    };
  }

  #summarize(name: string): ModelSummary {
    const { monitoring, models } = this.#context.engine;
    const record = this.#manager.registry.get(name);
    const state = stateOf(record, models.isServing(name));
    const { config } = [...(record?.versions?.values() ?? [])].at(-1) ?? {};
    const shares = models.trafficShares(name);
    return {
      name,
      state,
      problem: record?.error?.diagnostics[0]?.message ?? null,
      platform: config ? config.backend || config.platform : null,
      versions: record?.status.versions ?? [],
      traffic: shares && Object.fromEntries(shares),
      activity: state === 'ready' ? monitoring.activity(name) : null,
    };
  }

  /** A repository that cannot be read must not hide the models that are serving. */
  #folderNames(): Promise<string[]> {
    const at = performance.now();
    if (this.#scan && at - this.#scan.at < SCAN_REUSE_MS) return this.#scan.names;
    const names = this.#manager.scan().then(
      (folders) => folders.map(({ name }) => name),
      () => [],
    );
    this.#scan = { at, names };
    return names;
  }
}

/** `isServing` is the engine's view. An unload stops the traffic before its turn in the queue changes the record. */
function stateOf(record: ModelRecord | undefined, isServing: boolean): ModelSummary['state'] {
  const state = record?.status.state;
  if (state === 'READY') return isServing ? 'ready' : 'unloading';
  if (state === 'LOADING') return 'loading';
  if (state === 'UNLOADING') return 'unloading';
  return record?.error ? 'failed' : 'unloaded';
}
