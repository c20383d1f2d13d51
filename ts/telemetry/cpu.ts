import { cpus } from 'node:os';

/** The shortest period over which CPU use is measured, since the kernel's ticks are too coarse for less. */
const MIN_PERIOD_MS = 1000;

export class CpuMeter {
  #last = { ...cpuTimes(), utilization: 0 };

  /** The host's busy share since the last reading. */
  utilization(): number {
    const before = this.#last;
    const now = cpuTimes();
    if (now.at - before.at >= MIN_PERIOD_MS && now.total > before.total)
      this.#last = { ...now, utilization: 1 - (now.idle - before.idle) / (now.total - before.total) };
    return this.#last.utilization;
  }
}

function cpuTimes(): { at: number; idle: number; total: number } {
  const times = cpus().map((cpu) => cpu.times);
  const sum = (values: number[]) => values.reduce((total, value) => total + value, 0);
  return { at: performance.now(), idle: sum(times.map(({ idle }) => idle)), total: sum(times.flatMap(Object.values)) };
}
