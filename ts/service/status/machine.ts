import { freemem, totalmem } from 'node:os';
import type { ServerContext } from '../../backends/context.js';
import type { ModelManager } from '../../models/control/manager.js';
import type { GpuMetrics } from '../../native/addon.js';
import { coreCount } from '../../native/process.js';
import type { GpuStatus, MachineStatus } from '../../protocol/status.js';
import { CpuMeter } from '../../telemetry/cpu.js';
import { listPools } from '../../telemetry/pools.js';

export class MachineStatusReader {
  readonly #context: ServerContext;
  readonly #manager: ModelManager;
  readonly #cpu = new CpuMeter();

  constructor(context: ServerContext, manager: ModelManager) {
    this.#context = context;
    this.#manager = manager;
  }

  async read(): Promise<MachineStatus> {
    return {
      cores: coreCount(),
      cpu_utilization: this.#cpu.utilization(),
      memory_bytes: totalmem(),
      used_bytes: totalmem() - freemem(),
      server_bytes: process.memoryUsage.rss(),
      gpus: await Promise.all(this.#context.gpus.map((gpu) => this.#readGpu(gpu))),
      pools: listPools(this.#context, this.#manager),
    };
  }

  async #readGpu({ ordinal, name, uuid, memoryBytes }: ServerContext['gpus'][number]): Promise<GpuStatus> {
    const gpu = await this.#context.engine.monitoring.readGpu(uuid).catch((): GpuMetrics => ({}));
    const { usedBytes = null, utilization = null } = gpu;
    return { ordinal, name, memory_bytes: memoryBytes, used_bytes: usedBytes, utilization };
  }
}
