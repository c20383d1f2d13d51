/** How soon the command is ready, and what it uses while nobody calls. */

import { setTimeout } from 'node:timers/promises';
import { Command, nereidLaunch } from '../command.js';
import { compare } from '../compare.js';
import { remote } from '../contender.js';
import { digits, EXAMPLE_REPOSITORY } from '../models.js';
import { freePorts } from '../ports.js';
import { needProc, residentBytes } from '../proc.js';
import { Processes } from '../processes.js';
import type { Run } from '../suite.js';

/** V8 collects the garbage of the start after 8 idle seconds, which this many turns cover by default. */
const SETTLE_TURNS = 5;

export async function startup(run: Run): Promise<void> {
  needProc();
  const { workload } = await digits(run);
  const measure = (seconds: number) =>
    Processes.using(async (processes) => {
      const ports = await freePorts();
      const started = performance.now();
      const server = processes.own(new Command(nereidLaunch(EXAMPLE_REPOSITORY, ports), ports));
      await server.ready();
      const readyMs = performance.now() - started;

      const startMegabytes = residentBytes(server.pid, 'VmRSS') / 1e6;
      await setTimeout(SETTLE_TURNS * seconds * 1000);
      const before = server.cpuMicroseconds();
      await setTimeout(seconds * 1000);
      const idleCpuPercent = (100 * (server.cpuMicroseconds() - before)) / 1e6 / seconds;
      const residentMegabytes = residentBytes(server.pid, 'VmRSS') / 1e6;
      const { checked } = await remote('digits', server, 'HTTP JSON', workload).measure(0);
      return { readyMs, idleCpuPercent, startMegabytes, residentMegabytes, checked };
    });
  run.show({
    title: 'From the start of the process to a 200 from `/v2/health/ready`, and then idle',
    columns: ['readyMs', 'startMegabytes', 'residentMegabytes', 'idleCpuPercent'],
    rows: await compare([{ name: '`nereid`, example repository', measure }], run),
  });
}
