import type { ServerContext } from '../../backends/context.js';
import { forEachInSlices } from '../../base/time-slices.js';
import type { ModelManager } from '../../models/control/manager.js';
import { listPools } from '../pools.js';
import { addCustom } from './custom.js';
import { ExpositionBuilder, formatLabels, NO_LABELS, type TextSink } from './exposition.js';
import { MachineMetricsCollector } from './machine.js';
import { addModel, REFUSALS } from './models.js';

/** The reasons for refusing a request before it reaches a model. Each is reported from 0, so that a rate sees the first. */
const EARLY_REFUSALS = ['unknown_model', 'invalid', 'too_large', 'forbidden', 'queue_full', 'closing'];

/** The server's metrics. Nothing is sampled until they are first read. */
export class ServerMetricsCollector {
  readonly #context: ServerContext;
  readonly #manager: ModelManager;
  #machine: MachineMetricsCollector | undefined;

  constructor(context: ServerContext, manager: ModelManager) {
    this.#context = context;
    this.#manager = manager;
  }

  /** Writes the text of one scrape. Each version is read at one moment, but requests are served between versions. */
  async write(sink: TextSink): Promise<void> {
    const { engine, settings } = this.#context;
    const out = new ExpositionBuilder(sink);
    await forEachInSlices(engine.monitoring.allStatistics(settings.metrics.summaryQuantiles), (stats) => {
      const serving = this.#manager.registry.get(stats.name)?.serving;
      if (serving) addModel(out, stats, serving, settings.metrics);
    });
    const refusals = new Map(engine.monitoring.refusals());
    for (const reason of EARLY_REFUSALS) out.counter(...REFUSALS, formatLabels({ reason }), refusals.get(reason) ?? 0);
    this.#addMemory(out);
    for (const family of engine.monitoring.customMetrics()) await addCustom(out, family);
    this.#machine ??= new MachineMetricsCollector(this.#context);
    await this.#machine.addTo(out);
    out.end();
  }

  close(): void {
    this.#machine?.close();
  }

  #addMemory(out: ExpositionBuilder): void {
    const pools = listPools(this.#context, this.#manager);
    for (const { name, gpu, capacity_bytes, used_bytes, misses } of pools) {
      const labels = formatLabels(gpu === undefined ? { pool: name } : { pool: name, gpu: String(gpu) });
      out.gauge('nereid_pool_capacity_bytes', "A pool's size.", labels, capacity_bytes);
      out.gauge('nereid_pool_used_bytes', 'The part of a pool that is in use.', labels, used_bytes);
      if (misses !== undefined)
        out.counter('nereid_pool_misses_total', 'Allocations that did not fit their pool.', labels, misses);
    }
    const { capacity_bytes: capacity = 0, used_bytes: used = 0 } = pools.find(({ name }) => name === 'pinned') ?? {};
    out.gauge('nv_pinned_memory_pool_total_bytes', "The pinned pool's size.", NO_LABELS, capacity);
    out.gauge('nv_pinned_memory_pool_used_bytes', 'The part of the pinned pool that is in use.', NO_LABELS, used);
  }
}
