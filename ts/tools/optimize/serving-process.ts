/** One form of a model, served in a process of its own, so that a runtime's crash or hang costs only its row. */

import { type ChildProcess, fork } from 'node:child_process';
import { once } from 'node:events';
import { fileURLToPath } from 'node:url';
import { invalid } from '../../base/errors.js';
import { killGroup } from '../../base/subprocess.js';
import type { InferRequest } from '../../protocol/types.js';
import type { Outputs } from '../bench/agreement.js';
import type { ServingMethods, ServingReply } from './serving-main.js';

const SCRIPT = fileURLToPath(new URL('./serving-main.js', import.meta.url));

/** How much of the process's last output an error shows. */
const LOG_LENGTH = 600;

export interface ServingProcessOptions {
  /** How long a call may take. */
  timeoutSeconds: number;
  signal: AbortSignal;
  /** A folder for the process's temporary files, which outlive it since it is killed. */
  temporary: string;
}

export class ServingProcess {
  readonly #child: ChildProcess;
  readonly #options: ServingProcessOptions;
  readonly #ended: Promise<string>;
  #log = '';

  constructor(options: ServingProcessOptions) {
    this.#options = options;
    this.#child = fork(SCRIPT, {
      serialization: 'advanced',
      stdio: ['ignore', 'ignore', 'pipe', 'ipc'],
      env: { ...process.env, TMPDIR: options.temporary },
      // Ctrl-C is for the parent, which then ends this.
      detached: true,
    });
    this.#child.stderr?.on('data', (chunk) => {
      this.#log = `${this.#log}${chunk}`.slice(-LOG_LENGTH);
    });
    this.#ended = new Promise((resolve) => {
      this.#child.on('error', ({ message }) => resolve(message));
      this.#child.on('exit', (code, killedBy) => resolve(killedBy ?? `status ${code}`));
    });
  }

  /** Calls a method in the process. Calls must not overlap. */
  async call<Method extends keyof ServingMethods>(
    method: Method,
    ...args: Parameters<ServingMethods[Method]>
  ): Promise<Awaited<ReturnType<ServingMethods[Method]>>> {
    const { timeoutSeconds, signal } = this.#options;
    const late = AbortSignal.timeout(Math.ceil(timeoutSeconds * 1000));
    this.#child.send({ method, args });
    const { value, error }: ServingReply = await Promise.race([
      once(this.#child, 'message', { signal: AbortSignal.any([signal, late]) }).then(([reply]) => reply),
      this.#ended.then((end) => ({ error: `its process ended with ${end}\n${this.#log}`.trim() })),
    ]).catch(async (cause) => {
      await this.close();
      signal.throwIfAborted();
      return { error: late.aborted ? `it gave no answer within ${timeoutSeconds} s; raise --timeout` : cause.message };
    });
    if (error) throw invalid(error);
    return value as Awaited<ReturnType<ServingMethods[Method]>>;
  }

  /** Sends the requests one by one, each with its own time limit. */
  async answerEach(model: string, requests: InferRequest[]): Promise<Outputs[]> {
    const answers: Outputs[] = [];
    for (const request of requests) answers.push(await this.call('answer', model, request));
    return answers;
  }

  async close(): Promise<void> {
    if (this.#child.exitCode === null && this.#child.signalCode === null) killGroup(this.#child);
    await this.#ended;
  }
}
