/** Hosts one server for `contender.ts`, which calls these methods by message. */

import type { Load } from './load.js';
import { type Running, SERVERS } from './servers.js';
import type { Request, Workload } from './workload.js';

let running: Running;

const METHODS = {
  async start(kind: keyof typeof SERVERS, workload: Workload): Promise<number> {
    running = await SERVERS[kind](workload);
    return running.port ?? 0;
  },
  answer: (request: Request) => running.inProcess?.answer(request) as Promise<number[]>,
  load: (seconds: number) => running.inProcess?.load(seconds) as Promise<Load>,
  async cpuMicroseconds(): Promise<number> {
    const { user, system } = process.cpuUsage();
    return user + system;
  },
};

export type Methods = typeof METHODS;

// A failure ends the process, which the parent reports.
process.on('message', async ([method, args]: [keyof Methods, unknown[]]) => {
  process.send?.(await Reflect.apply(METHODS[method], undefined, args));
});
process.on('disconnect', () => process.exit());
