import type { SharedLoadContext } from '../../backends/context.js';
import type { ModelManager } from '../../models/control/manager.js';
import { addCustom } from './custom.js';
import { ExpositionBuilder } from './exposition.js';
import { MachineMetrics } from './machine.js';
import { addModel, REFUSALS } from './models.js';

/** The reasons for refusing a request before it reaches a model. Each is reported from 0, so that a rate sees the first. */
const EARLY_REFUSALS = ['unknown_model', 'invalid', 'too_large', 'forbidden', 'queue_full', 'closing'];

/** The server's metrics. Nothing is sampled until they are first read. */
export class Metrics {
  readonly #context: SharedLoadContext;
  readonly #manager: ModelManager;
  #machine: MachineMetrics | undefined;

  constructor(context: SharedLoadContext, manager: ModelManager) {
    this.#context = context;
    this.#manager = manager;
  }

  async read(): Promise<string> {
    const { engine, settings } = this.#context;
    const out = new ExpositionBuilder();
    for (const stats of engine.monitoring.statistics()) {
      const serving = this.#manager.registry.get(stats.name)?.serving;
      if (serving) addModel(out, stats, serving, settings.metrics);
    }
    const refusals = new Map(engine.monitoring.refusals());
    for (const reason of EARLY_REFUSALS) out.counter(...REFUSALS, { reason }, refusals.get(reason) ?? 0);
    this.#addMemory(out);
    for (const family of engine.monitoring.customMetrics()) addCustom(out, family);
    this.#machine ??= new MachineMetrics(this.#context);
    await this.#machine.addTo(out);
    return out.toString();
  }

  close(): void {
    this.#machine?.close();
  }

  #addMemory(out: ExpositionBuilder): void {
    const { engine, settings } = this.#context;
    const { budget, registry } = this.#manager;
    const addPool = (labels: Record<string, string>, capacity: number, used: number) => {
      out.gauge('nereid_pool_capacity_bytes', "A pool's size.", labels, capacity);
      out.gauge('nereid_pool_used_bytes', 'The part of a pool that is in use.', labels, used);
    };
    const pools = engine.monitoring.pools();
    for (const { gpu, capacity, used, misses } of pools) {
      const labels: Record<string, string> =
        gpu === undefined ? { pool: 'pinned' } : { pool: 'cuda', gpu: String(gpu) };
      addPool(labels, capacity, used);
      out.counter('nereid_pool_misses_total', 'Allocations that did not fit their pool.', labels, misses);
    }
    const cacheBytes = settings.responseCacheByteSize;
    const cached = engine.monitoring.cachedBytes();
    if (cacheBytes > 0) addPool({ pool: 'response_cache' }, cacheBytes, cached);
    const held = engine.monitoring.heldBytes();
    addPool({ pool: 'queues' }, settings.maxTotalQueueByteSize, held);
    addPool({ pool: 'responses' }, settings.maxTotalResponseByteSize, engine.monitoring.unreadBytes());
    const resident = registry.all().reduce((sum, { serving }) => sum + (serving?.bytes ?? 0), 0);
    if (budget !== undefined) addPool({ pool: 'models' }, budget, resident);

    const { capacity = 0, used = 0 } = pools.find(({ gpu }) => gpu === undefined) ?? {};
    out.gauge('nv_pinned_memory_pool_total_bytes', "The pinned pool's size.", {}, capacity);
    out.gauge('nv_pinned_memory_pool_used_bytes', 'The part of the pinned pool that is in use.', {}, used);
  }
}
