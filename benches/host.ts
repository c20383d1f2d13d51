/** A Node child process that hosts a server, or sends load to one. */

import { type ChildProcess, fork } from 'node:child_process';
import { once } from 'node:events';
import type { Methods, Outcome } from './child.js';
import type { Ports } from './clients/remote.js';
import type { Contender } from './compare.js';
import type { Processes } from './processes.js';
import type { SERVERS } from './servers.js';
import type { Workload } from './workload.js';

type Servers = typeof SERVERS;

export class Host {
  readonly ports: Ports = { http: 0, grpc: 0 };
  readonly #child: ChildProcess = fork(new URL('child.js', import.meta.url), { serialization: 'advanced' });
  readonly #ended = once(this.#child, 'exit');

  static async start<Kind extends keyof Servers>(
    processes: Processes,
    kind: Kind,
    ...args: Parameters<Servers[Kind]>
  ): Promise<Host> {
    const host = processes.own(new Host());
    Object.assign(host.ports, await host.call('start', kind, args));
    return host;
  }

  get pid(): number {
    return this.#child.pid as number;
  }

  cpuMicroseconds(): Promise<number> {
    return this.call('cpuMicroseconds');
  }

  /** A contender that calls the server from the server's own process, so its CPU time includes the calling loop's. */
  async inProcess(name: string, workload: Workload): Promise<Contender> {
    const load = await this.call('prepareOwnLoad', workload);
    return { name, measure: (seconds) => this.call('takeTurn', load, seconds) };
  }

  /** Calls a method in the child process. Only one call may be in flight. */
  call<Name extends keyof Methods>(
    name: Name,
    ...args: Parameters<Methods[Name]>
  ): Promise<Awaited<ReturnType<Methods[Name]>>> {
    return new Promise((resolve, reject) => {
      const ended = () => reject(new Error("a server's process ended; its output above has the cause"));
      this.#child.once('exit', ended).once('message', (outcome: Outcome) => {
        this.#child.off('exit', ended);
        if ('problem' in outcome) reject(new Error(outcome.problem));
        else resolve(outcome.result as Awaited<ReturnType<Methods[Name]>>);
      });
      this.#child.send([name, args], (error) => error && ended());
    });
  }

  async stop(): Promise<void> {
    this.#child.kill('SIGKILL');
    await this.#ended;
  }
}
