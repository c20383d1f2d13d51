/** A row of the table: a server in a child process, and the way that the load reaches it. */

import { type ChildProcess, fork } from 'node:child_process';
import type { Methods } from './child.js';
import { ask, Connection, type Encoding, prepare } from './http-client.js';
import { drive, type Load } from './load.js';
import type { SERVERS } from './servers.js';
import type { Request, Workload } from './workload.js';

export interface Measurement {
  rowsPerSecond: number;
  cpuMicrosecondsPerRow?: number;
  p99Milliseconds?: number;
}

export interface Contender {
  title: string;
  /** The values of the workload's output. */
  answer?(request: Request): Promise<number[]>;
  measure(seconds: number): Promise<Measurement>;
}

type Start = (kind: keyof typeof SERVERS, workload: Workload) => Promise<ServerProcess>;

export class ServerProcess {
  readonly #child: ChildProcess = fork(new URL('child.js', import.meta.url), { serialization: 'advanced' });
  readonly #workload: Workload;
  #port = 0;

  private constructor(workload: Workload) {
    this.#workload = workload;
  }

  /** The servers that `work` starts end with it. */
  static async using(work: (start: Start) => Promise<void>): Promise<void> {
    const started: ServerProcess[] = [];
    const start: Start = async (kind, workload) => {
      const server = new ServerProcess(workload);
      started.push(server);
      server.#port = await server.#call('start', kind, workload);
      return server;
    };
    await work(start).finally(() => {
      for (const server of started) if (server.#child.connected) server.#child.disconnect();
    });
  }

  inProcess(title: string): Contender {
    return {
      title,
      answer: (request) => this.#call('answer', request),
      measure: (seconds) => this.#measure(() => this.#call('load', seconds)),
    };
  }

  overHttp(title: string, encoding: Encoding): Contender {
    const [port, workload] = [this.#port, this.#workload];
    const messages = workload.requests.map((request) => prepare(workload, request, encoding));
    const measure = async (seconds: number) => {
      const connections = await Promise.all(Array.from({ length: workload.callers }, () => Connection.open(port)));
      const callers = connections.map((to) => (index: number) => to.send(messages[index] as Buffer).then(() => 1));
      return this.#measure(() => drive(callers, messages.length, seconds)).finally(() => {
        for (const connection of connections) connection.close();
      });
    };
    return { title, answer: (request) => ask(port, workload, request, encoding), measure };
  }

  async #measure(run: () => Promise<Load>): Promise<Measurement> {
    const before = await this.#call('cpuMicroseconds');
    const { rows, seconds, p99Milliseconds } = await run();
    const spent = (await this.#call('cpuMicroseconds')) - before;
    return { rowsPerSecond: rows / seconds, cpuMicrosecondsPerRow: spent / rows, p99Milliseconds };
  }

  /** One call at a time. */
  #call<Name extends keyof Methods>(name: Name, ...args: Parameters<Methods[Name]>): ReturnType<Methods[Name]> {
    return new Promise<unknown>((resolve, reject) => {
      const ended = () => reject(new Error("a server's process ended; its output above has the cause"));
      this.#child.once('exit', ended).once('message', (result) => {
        this.#child.off('exit', ended);
        resolve(result);
      });
      this.#child.send([name, args]);
    }) as ReturnType<Methods[Name]>;
  }
}
