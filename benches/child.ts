/** The process behind a `Host`, which calls these methods by message. */

import { monitorEventLoopDelay } from 'node:perf_hooks';
import { messageOf } from '../ts/base/errors.js';
import { type Ports, remoteTurns, type WireFormat } from './clients/remote.js';
import type { Figures } from './report.js';
import { type HostedServer, SERVERS } from './servers.js';
import { takeTurn } from './turn.js';
import { cycle, type Workload } from './workload.js';

const LOOP_TICK_MS = 1;

const loopDelay = monitorEventLoopDelay({ resolution: LOOP_TICK_MS });
const loads: ((seconds: number) => Promise<Figures>)[] = [];
let hosted: HostedServer = {};

function cpuMicroseconds(): number {
  const { user, system } = process.cpuUsage();
  return user + system;
}

const METHODS = {
  async start(kind: keyof typeof SERVERS, args: unknown[]): Promise<Partial<Ports>> {
    hosted = await Reflect.apply(SERVERS[kind], undefined, args);
    return hosted.ports ?? {};
  },
  /** Registers a workload. This method and the next return its index, which `takeTurn` takes. */
  prepareOwnLoad(workload: Workload): number {
    const senders = Array(workload.callers).fill(hosted.sender?.(workload));
    return loads.push((seconds) => takeTurn(senders, workload, seconds, cpuMicroseconds)) - 1;
  },
  prepareRemoteLoad: (ports: Ports, wire: WireFormat, workload: Workload) =>
    loads.push(remoteTurns(ports, wire, workload, cpuMicroseconds)) - 1,
  takeTurn: (load: number, seconds: number) => cycle(loads, load)(seconds),
  cpuMicroseconds,
  usesGpu: () => hosted.usesGpu,
  watchLoop(): void {
    loopDelay.reset();
    loopDelay.enable();
  },
  stopWatchingLoop(): Figures {
    loopDelay.disable();
    // The histogram holds the time between ticks, in nanoseconds.
    const late = (interval: number) => Math.max(0, interval / 1e6 - LOOP_TICK_MS);
    return { loopDelayP99Ms: late(loopDelay.percentile(99)), loopDelayMaxMs: late(loopDelay.max) };
  },
};

export type Methods = typeof METHODS;

export type Outcome = { result: unknown } | { problem: string };

process.on('message', async ([method, args]: [keyof Methods, unknown[]]) => {
  try {
    process.send?.({ result: await Reflect.apply(METHODS[method], undefined, args) });
  } catch (error) {
    process.send?.({ problem: messageOf(error) });
  }
});
process.on('disconnect', () => process.exit());
