/** Starts and supervises one JavaScript instance's worker thread. A thread that dies or hangs is replaced. */

import { Worker } from 'node:worker_threads';
import { onAbort } from '../../base/abort.js';
import { closed } from '../../base/errors.js';
import type { Logger } from '../../base/logger.js';
import type { SetupContext } from '../../protocol/model-definition.js';
import type { SerializableModelDefinition } from './describe.js';
import { hasRealPath } from './loaded-files.js';
import { type InstanceSlotSettings, stackOf } from './runner.js';

const FIRST_DELAY_MS = 100;
const MAX_DELAY_MS = 30_000;

export interface ModelThreadStartData {
  file: string;
  recordFolder: string | undefined;
  context: Omit<SetupContext, 'log'>;
}

export type MessageFromModelThread =
  | { level: keyof Logger; text: string }
  | { description: SerializableModelDefinition }
  | { isServing: true }
  | { isUnloaded: true };

interface ThreadRestartHooks {
  isWanted(): boolean;
  /** Called when the thread has died, and the model's state with it. */
  onStop(): void;
}

/** The worker thread of one instance of a JavaScript model, which is restarted if it dies. */
export class SupervisedModelThread {
  readonly #data: ModelThreadStartData;
  readonly #log: Logger;
  readonly #closing: AbortSignal;
  #forgetClosing = () => {};
  #worker: Worker | undefined;
  /** Resolves when the current thread stops: with the cause, or with undefined if the model was unloaded. */
  #stopped: Promise<Error | undefined> = Promise.resolve(undefined);
  #markStopped = (_: Error) => {};

  /** `closing` ends a thread that is not yet serving, which would keep the process alive. */
  constructor(data: ModelThreadStartData, log: Logger, closing: AbortSignal) {
    this.#closing = closing;
    this.#data = data;
    this.#log = log;
  }

  /** Starts a thread, which imports the model. */
  async start(): Promise<SerializableModelDefinition> {
    if (this.#closing.aborted) throw closed();
    // The thread gets none of the process's Node flags, since a worker thread refuses some.
    const execArgv = hasRealPath(this.#data.file) ? [] : ['--preserve-symlinks'];
    const worker = new Worker(new URL('worker.js', import.meta.url), { workerData: this.#data, execArgv });
    this.#worker = worker;
    this.#forgetClosing = onAbort(this.#closing, () => void worker.terminate());
    worker.on('exit', this.#forgetClosing);
    this.#stopped = new Promise((resolve) => {
      this.#markStopped = resolve;
      worker.on('message', (message: MessageFromModelThread) => {
        if ('level' in message) this.#log[message.level](message.text);
        if ('isUnloaded' in message) resolve(undefined);
      });
      worker.on('error', (error) => resolve(error instanceof Error ? error : new Error(String(error))));
      worker.on('exit', (code) => resolve(new Error(`it exited with code ${code}`)));
    });
    return (await this.#awaitMessage('description')).description;
  }

  /** Sets the model up, and keeps it in its slot for as long as it is wanted. */
  async serve(assignment: InstanceSlotSettings, hooks: ThreadRestartHooks): Promise<void> {
    await this.#occupy(assignment);
    void this.#supervise(assignment, hooks);
  }

  /**
   * Replaces a thread that has hung. The new thread does not wait for it to exit, since native code cannot be
   * interrupted.
   */
  replace(problem: string): void {
    void this.#worker?.terminate();
    this.#markStopped(Object.assign(new Error(problem), { stack: undefined }));
  }

  /** Stops the thread of a load that has failed. */
  async stop(): Promise<void> {
    await this.#worker?.terminate();
  }

  async #occupy(assignment: InstanceSlotSettings): Promise<void> {
    this.#worker?.postMessage(assignment);
    await this.#awaitMessage('isServing');
    this.#worker?.unref();
    this.#forgetClosing();
  }

  async #supervise(assignment: InstanceSlotSettings, hooks: ThreadRestartHooks): Promise<void> {
    for (let delay = FIRST_DELAY_MS; ; delay = Math.min(2 * delay, MAX_DELAY_MS)) {
      const since = performance.now();
      const error = await this.#stopped;
      if (!error || !hooks.isWanted()) return;
      hooks.onStop();
      if (performance.now() - since > MAX_DELAY_MS) delay = FIRST_DELAY_MS;
      this.#log.error(`its thread stopped, and is restarted in ${delay} ms: ${stackOf(error)}`);
      await new Promise((resolve) => setTimeout(resolve, delay).unref());
      if (!hooks.isWanted()) return;
      // A failure here has stopped the new thread, which the next round reports.
      await this.start()
        .then(() => this.#occupy(assignment))
        .catch(() => {});
    }
  }

  #awaitMessage<Key extends 'description' | 'isServing'>(
    key: Key,
  ): Promise<Extract<MessageFromModelThread, Record<Key, unknown>>> {
    return new Promise((resolve, reject) => {
      this.#worker?.on('message', (message) => key in message && resolve(message));
      void this.#stopped.then(reject);
    });
  }
}
