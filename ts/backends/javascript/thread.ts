/** One instance's worker thread, as its owner sees it. A thread that dies or hangs is replaced. */

import { Worker } from 'node:worker_threads';
import { onAbort } from '../../base/abort.js';
import { closed } from '../../base/errors.js';
import type { Logger } from '../../base/logger.js';
import type { SetupContext } from '../../protocol/model-definition.js';
import type { Description } from './describe.js';
import { type Placement, stackOf } from './runner.js';

const FIRST_DELAY_MS = 100;
const MAX_DELAY_MS = 30_000;

export interface WorkerData {
  file: string;
  recordFolder: string | undefined;
  context: Omit<SetupContext, 'log'>;
}

export type FromWorker =
  { level: keyof Logger; text: string } | { description: Description } | { isServing: true } | { isUnloaded: true };

interface Keeper {
  isWanted(): boolean;
  /** The thread has died, and its state with it. */
  onStop(): void;
}

export class ScriptThread {
  readonly #data: WorkerData;
  readonly #log: Logger;
  readonly #closing: AbortSignal;
  #forgetClosing = () => {};
  #worker: Worker | undefined;
  /** Why the current worker stopped, unless it was unloaded. */
  #stopped: Promise<Error | undefined> = Promise.resolve(undefined);
  #markStopped = (_: Error) => {};

  /** `closing` ends a thread that is not yet serving, which would keep the process alive. */
  constructor(data: WorkerData, log: Logger, closing: AbortSignal) {
    this.#closing = closing;
    this.#data = data;
    this.#log = log;
  }

  /** Starts a thread, which imports the model. */
  async start(): Promise<Description> {
    if (this.#closing.aborted) throw closed();
    // Without the owner's flags, some of which a worker refuses.
    const worker = new Worker(new URL('worker.js', import.meta.url), { workerData: this.#data, execArgv: [] });
    this.#worker = worker;
    this.#forgetClosing = onAbort(this.#closing, () => void worker.terminate());
    worker.on('exit', this.#forgetClosing);
    this.#stopped = new Promise((resolve) => {
      this.#markStopped = resolve;
      worker.on('message', (message: FromWorker) => {
        if ('level' in message) this.#log[message.level](message.text);
        if ('isUnloaded' in message) resolve(undefined);
      });
      worker.on('error', (error) => resolve(error instanceof Error ? error : new Error(String(error))));
      worker.on('exit', (code) => resolve(new Error(`it exited with code ${code}`)));
    });
    return (await this.#hear('description')).description;
  }

  /** Sets the model up, and keeps it in its slot for as long as it is wanted. */
  async serve(placement: Placement, keeper: Keeper): Promise<void> {
    await this.#occupy(placement);
    void this.#supervise(placement, keeper);
  }

  /** For a thread that has hung. Its successor does not wait for it, since native code cannot be interrupted. */
  replace(problem: string): void {
    void this.#worker?.terminate();
    this.#markStopped(Object.assign(new Error(problem), { stack: undefined }));
  }

  /** For a load that has failed. */
  async stop(): Promise<void> {
    await this.#worker?.terminate();
  }

  async #occupy(placement: Placement): Promise<void> {
    this.#worker?.postMessage(placement);
    await this.#hear('isServing');
    this.#worker?.unref();
    this.#forgetClosing();
  }

  async #supervise(placement: Placement, keeper: Keeper): Promise<void> {
    for (let delay = FIRST_DELAY_MS; ; delay = Math.min(2 * delay, MAX_DELAY_MS)) {
      const [since, error] = [performance.now(), await this.#stopped];
      if (!error || !keeper.isWanted()) return;
      keeper.onStop();
      if (performance.now() - since > MAX_DELAY_MS) delay = FIRST_DELAY_MS;
      this.#log.error(`its thread stopped, and is restarted in ${delay} ms: ${stackOf(error)}`);
      await new Promise((resolve) => setTimeout(resolve, delay).unref());
      if (!keeper.isWanted()) return;
      // A failure here has stopped the new thread, which the next round reports.
      await this.start()
        .then(() => this.#occupy(placement))
        .catch(() => {});
    }
  }

  #hear<Key extends 'description' | 'isServing'>(key: Key): Promise<Extract<FromWorker, Record<Key, unknown>>> {
    return new Promise((resolve, reject) => {
      this.#worker?.on('message', (message) => key in message && resolve(message));
      void this.#stopped.then(reject);
    });
  }
}
