/**
 * Serves connections on worker threads. Each goes to the thread that has fewest: left to the kernel, most of a client's
 * long-lived connections would land on one.
 */

import { once } from 'node:events';
import { Worker } from 'node:worker_threads';
import { messageOf, NereidError } from '../../../base/errors.js';
import type { Logger } from '../../../base/logger.js';
import { THREAD_DELAYS } from '../../../telemetry/metrics/loop-delay.js';
import type { ConnectionPool } from './listener.js';
import type { HttpThreadErrorOrLoopDelay, HttpThreadStartData, MessageToHttpThread } from './thread.js';

/** The connection count that marks a failed thread. It is so high that the thread is never chosen. */
const OUT_OF_USE = 2 ** 30;

interface HttpThreadHandle {
  worker: Worker;
  connections: Int32Array;
  started: Promise<unknown>;
  ended: Promise<unknown>;
}

/** Spreads HTTP connections over worker threads. */
export class MultiThreadConnectionPool implements ConnectionPool {
  readonly started: Promise<unknown>;
  readonly #data: Omit<HttpThreadStartData, 'connections'>;
  readonly #logger: Logger;
  readonly #threads: HttpThreadHandle[];
  #isEnding = false;

  constructor(data: Omit<HttpThreadStartData, 'connections'>, count: number, logger: Logger) {
    this.#data = data;
    this.#logger = logger;
    this.#threads = Array.from({ length: count }, (_, index) => this.#start(index));
    this.started = Promise.all(this.#threads.map(({ started }) => started)).catch((cause) => {
      const problem = `cannot start ${count} HTTP threads: ${messageOf(cause)}`;
      throw new NereidError('UNAVAILABLE', `${problem}; lower --http-thread-count`, { cause });
    });
  }

  get count(): number {
    return this.#threads.reduce((sum, { connections }) => sum + (Atomics.load(connections, 0) % OUT_OF_USE), 0);
  }

  adopt(descriptor: number): void {
    const load = ({ connections }: HttpThreadHandle) => Atomics.load(connections, 0);
    const thread = this.#threads.reduce((best, other) => (load(other) < load(best) ? other : best));
    Atomics.add(thread.connections, 0, 1);
    thread.worker.postMessage(descriptor satisfies MessageToHttpThread);
  }

  stopKeepingAlive(): void {
    this.#end('stopKeepingAlive');
  }

  async drain(): Promise<void> {
    this.#end('drain');
    await Promise.all(this.#threads.map(({ ended }) => ended));
  }

  abort(): void {
    this.#end('abort');
  }

  destroy(): void {
    this.#end('destroy');
  }

  #start(index: number): HttpThreadHandle {
    const connections = new Int32Array(new SharedArrayBuffer(Int32Array.BYTES_PER_ELEMENT));
    const workerData: HttpThreadStartData = { ...this.#data, connections };
    const worker = new Worker(new URL('thread.js', import.meta.url), { workerData, execArgv: [] });
    let hasStarted = false;
    worker.on('message', (message: HttpThreadErrorOrLoopDelay) => {
      if (!hasStarted) hasStarted = true;
      else if (typeof message === 'string') this.#logger.error(message);
      else THREAD_DELAYS.publish(message);
    });
    worker.on('error', (error) => {
      this.#logger.error(`an HTTP thread failed, and its connections are closed: ${error.stack}`);
      Atomics.store(connections, 0, OUT_OF_USE);
      if (hasStarted && !this.#isEnding) this.#threads[index] = this.#start(index);
    });
    const started = once(worker, 'message');
    // Nobody awaits the start of a thread that replaces a failed one.
    started.catch(() => {});
    return { worker, connections, started, ended: new Promise((resolve) => worker.once('exit', resolve)) };
  }

  #end(step: Exclude<MessageToHttpThread, number>): void {
    this.#isEnding = true;
    for (const { worker } of this.#threads) worker.postMessage(step);
  }
}
