/**
 * An HTTP port that worker threads serve. This thread accepts, and gives each connection to the one that has fewest:
 * left to the kernel, most of a client's long-lived connections would land on one.
 */

import { once } from 'node:events';
import { type AddressInfo, createServer, type Socket } from 'node:net';
import { Worker } from 'node:worker_threads';
import { messageOf, NereidError } from '../errors.js';
import type { Logger } from '../logger.js';
import { THREAD_DELAYS } from '../metrics/loop-delay.js';
import { addon } from '../native/addon.js';
import { bind } from './listener.js';
import type { FromThread, ThreadData, ToThread } from './thread.js';

interface Thread {
  worker: Worker;
  connections: Int32Array;
  started: Promise<unknown>;
  ended: Promise<unknown>;
}

export class ThreadedListener {
  readonly #server = createServer({ pauseOnConnect: true }, (socket) => this.#handOver(socket));
  readonly #engineId: number;
  readonly #logger: Logger;
  readonly #threads: Thread[];
  #started: Promise<unknown> = Promise.resolve();
  #isEnding = false;

  constructor(engineId: number, threadCount: number, logger: Logger) {
    this.#engineId = engineId;
    this.#logger = logger;
    this.#threads = Array.from({ length: threadCount }, (_, index) => this.#start(index));
  }

  listen(port: number, host: string): Promise<AddressInfo> {
    const listening = Promise.all(this.#threads.map(({ started }) => started)).then(
      () => bind(this.#server, port, host),
      (cause) => {
        const problem = `cannot start ${this.#threads.length} HTTP threads: ${messageOf(cause)}`;
        throw new NereidError('UNAVAILABLE', `${problem}; lower --http-thread-count`, { cause });
      },
    );
    this.#started = listening.catch(() => {});
    return listening;
  }

  stopKeepingAlive(): void {
    this.#tell('stopKeepingAlive');
  }

  async drain(): Promise<void> {
    await this.#started;
    this.#end('drain');
    await Promise.all(this.#threads.map(({ ended }) => ended));
  }

  abort(): void {
    this.#end('abort');
  }

  destroy(): void {
    this.#end('destroy');
  }

  #start(index: number): Thread {
    const connections = new Int32Array(new SharedArrayBuffer(Int32Array.BYTES_PER_ELEMENT));
    const workerData: ThreadData = { engineId: this.#engineId, connections };
    const worker = new Worker(new URL('thread.js', import.meta.url), { workerData, execArgv: [] });
    let hasStarted = false;
    const started = once(worker, 'message').then(() => {
      hasStarted = true;
      worker.on('message', (message: FromThread) =>
        typeof message === 'string' ? this.#logger.error(message) : THREAD_DELAYS.publish(message),
      );
    });
    started.catch(() => {});
    worker.on('error', (error) => {
      this.#logger.error(`an HTTP thread failed, and its connections are closed: ${error.stack}`);
      if (hasStarted && !this.#isEnding) this.#threads[index] = this.#start(index);
      else Atomics.store(connections, 0, 2 ** 30);
    });
    return { worker, connections, started, ended: new Promise((resolve) => worker.once('exit', resolve)) };
  }

  #handOver(socket: Socket): void {
    const load = ({ connections }: Thread) => Atomics.load(connections, 0);
    const thread = this.#threads.reduce((best, other) => (load(other) < load(best) ? other : best));
    // Node cannot pass a socket between threads, and closes a descriptor with its socket.
    const descriptor = addon().duplicateDescriptor((socket as unknown as { _handle: { fd: number } })._handle.fd);
    socket.destroy();
    if (descriptor === null) return;
    Atomics.add(thread.connections, 0, 1);
    thread.worker.postMessage(descriptor satisfies ToThread);
  }

  #end(how: 'drain' | 'abort' | 'destroy'): void {
    this.#isEnding = true;
    this.#server.close();
    this.#tell(how);
  }

  #tell(message: ToThread): void {
    for (const { worker } of this.#threads) worker.postMessage(message);
  }
}
