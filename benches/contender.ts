/** Contenders whose load reaches a server over a socket. */

import { availableParallelism } from 'node:os';
import { type Ports, remoteTurns, type WireFormat } from './clients/remote.js';
import type { Command } from './command.js';
import type { Contender } from './compare.js';
import { Host } from './host.js';
import type { Processes } from './processes.js';
import type { Figure, Figures } from './report.js';
import type { Workload } from './workload.js';

export interface Server {
  ports: Ports;
  cpuMicroseconds(): number | Promise<number>;
}

const CORES_PER_GENERATOR = 4;

/** A contender whose load is sent from this process. */
export function remote(name: string, server: Server, wire: WireFormat, workload: Workload): Contender {
  return { name, measure: remoteTurns(server.ports, wire, workload, () => server.cpuMicroseconds()) };
}

/** A contender whose server, which must be paused, runs only during its turns. */
export function pausedBetweenTurns(contender: Contender, server: Command): Contender {
  const measure = (seconds: number) => {
    server.resume();
    return contender.measure(seconds).finally(() => server.pause());
  };
  return { name: contender.name, measure };
}

/** Processes to send load from, since one thread cannot fill a server that has many. */
export function startGenerators(processes: Processes): Host[] {
  const length = Math.ceil(availableParallelism() / CORES_PER_GENERATOR);
  return Array.from({ length }, () => processes.own(new Host()));
}

/** A contender whose callers are divided among `generators`. It reports the worst generator's latencies. */
export async function remoteFrom(
  generators: readonly Host[],
  name: string,
  server: Server,
  wire: WireFormat,
  workload: Workload,
): Promise<Contender> {
  const share = { ...workload, callers: Math.ceil(workload.callers / generators.length) };
  const loads = await Promise.all(generators.map((host) => host.call('prepareRemoteLoad', server.ports, wire, share)));
  const measure = async (seconds: number): Promise<Figures> => {
    const before = await server.cpuMicroseconds();
    const turns = await Promise.all(generators.map((host, at) => host.call('takeTurn', loads[at] as number, seconds)));
    const spent = (await server.cpuMicroseconds()) - before;
    const all = (figure: Figure) => turns.map((turn) => turn[figure] ?? 0);
    const sum = (figure: Figure) => all(figure).reduce((total, value) => total + value);
    const rowsPerSecond = sum('rowsPerSecond');
    const cpuMicrosecondsPerRow = spent / sum('rows');
    return {
      rowsPerSecond,
      cpuMicrosecondsPerRow,
      coresUsed: (cpuMicrosecondsPerRow * rowsPerSecond) / 1e6,
      p99Ms: Math.max(...all('p99Ms')),
      rows: sum('rows'),
      checked: sum('checked'),
    };
  };
  return { name, measure };
}
