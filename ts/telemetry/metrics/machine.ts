/** The metrics of the CPUs, the GPUs and the event loop. Each is read when it is asked for. */

import { freemem, totalmem } from 'node:os';
import type { ServerContext } from '../../backends/context.js';
import { messageOf } from '../../base/errors.js';
import type { GpuMetrics } from '../../native/addon.js';
import { CpuMeter } from '../cpu.js';
import { distribute, type ExpositionBuilder, formatLabels, NO_LABELS, observe } from './exposition.js';
import { sampleLoopDelay, THREAD_DELAYS } from './loop-delay.js';

const LOOP_BOUNDS = [0.002, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 5];

export class MachineMetricsCollector {
  readonly #context: ServerContext;
  readonly #loopDelay = distribute(LOOP_BOUNDS, []);
  readonly #observeDelay = (seconds: unknown) => observe(this.#loopDelay, seconds as number);
  readonly #timer: NodeJS.Timeout;
  readonly #cpu = new CpuMeter();
  readonly #joulesAtStart = new Map<string, number>();
  #hasWarned = false;

  constructor(context: ServerContext) {
    this.#context = context;
    this.#timer = sampleLoopDelay(this.#observeDelay);
    THREAD_DELAYS.subscribe(this.#observeDelay);
  }

  async addTo(out: ExpositionBuilder): Promise<void> {
    const { settings, gpus } = this.#context;
    out.histogram(
      'nereid_event_loop_delay_seconds',
      'How late a timer fires, ten times a second on each thread.',
      NO_LABELS,
      this.#loopDelay,
    );
    out.gauge('process_resident_memory_bytes', "The server's resident memory.", NO_LABELS, process.memoryUsage.rss());
    const { user, system } = process.cpuUsage();
    out.counter('process_cpu_seconds_total', "The server's user and system time.", NO_LABELS, (user + system) / 1e6);
    if (settings.metrics.cpu) this.#addCpu(out);
    if (settings.metrics.gpu) for (const { uuid } of gpus) await this.#addGpu(out, uuid);
  }

  close(): void {
    clearInterval(this.#timer);
    THREAD_DELAYS.unsubscribe(this.#observeDelay);
  }

  #addCpu(out: ExpositionBuilder): void {
    out.gauge('nv_cpu_utilization', "The host's busy share since the last scrape.", NO_LABELS, this.#cpu.utilization());
    out.gauge('nv_cpu_memory_total_bytes', "The host's memory.", NO_LABELS, totalmem());
    out.gauge('nv_cpu_memory_used_bytes', "The host's memory in use.", NO_LABELS, totalmem() - freemem());
  }

  async #addGpu(out: ExpositionBuilder, uuid: string): Promise<void> {
    const { engine, settings } = this.#context;
    const gpu = await engine.monitoring.readGpu(uuid).catch((error): GpuMetrics => {
      if (!this.#hasWarned) settings.logger.warn(`there are no GPU metrics: ${messageOf(error)}`);
      this.#hasWarned = true;
      return {};
    });
    const labels = formatLabels({ gpu_uuid: uuid });
    out.gauge('nv_gpu_utilization', 'The share of time in which a kernel ran.', labels, gpu.utilization);
    out.gauge('nv_gpu_memory_total_bytes', "The GPU's memory.", labels, gpu.totalBytes);
    out.gauge('nv_gpu_memory_used_bytes', "The GPU's memory in use.", labels, gpu.usedBytes);
    out.gauge('nv_gpu_power_usage', 'Watts drawn.', labels, gpu.watts);
    out.gauge('nv_gpu_power_limit', 'Watts allowed.', labels, gpu.limitWatts);
    if (gpu.joules === undefined) return;
    const atStart = this.#joulesAtStart.get(uuid) ?? gpu.joules;
    this.#joulesAtStart.set(uuid, atStart);
    out.counter('nv_energy_consumption', 'Joules used since the server started.', labels, gpu.joules - atStart);
  }
}
