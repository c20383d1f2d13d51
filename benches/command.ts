/** A server that is started from a command line, in a process group of its own. */

import { type ChildProcessWithoutNullStreams, spawn } from 'node:child_process';
import { once } from 'node:events';
import { get } from 'node:http';
import { type AddressInfo, createServer } from 'node:net';
import { join } from 'node:path';
import { setTimeout } from 'node:timers/promises';
import { PACKAGE_ROOT } from '../ts/package.js';
import type { Ports } from './clients/remote.js';
import { treeCpuMicroseconds } from './proc.js';

export interface Launch {
  command: string[];
  /** Answers 200 once the model can be called. */
  readyPath: string;
  cwd?: string;
  env?: Record<string, string>;
}

/** The group ends when its standard input closes, which happens even if this process is killed. */
const TIED_TO_STDIN = `
  exec 3<&0
  (trap '' TERM; read -r _ <&3; kill -TERM 0; sleep 10; kill -KILL 0) >/dev/null 2>&1 &
  exec "$@" </dev/null 3<&-`;
/** Long enough for the first compile of the PyTorch bridge. */
const START_LIMIT_MS = 600_000;
const POLL_MS = 5;
const OUTPUT_KEPT = 4000;

export async function freePorts(): Promise<Ports> {
  const [http, grpc] = [createServer().listen(0, '127.0.0.1'), createServer().listen(0, '127.0.0.1')];
  await Promise.all([once(http, 'listening'), once(grpc, 'listening')]);
  const ports = { http: (http.address() as AddressInfo).port, grpc: (grpc.address() as AddressInfo).port };
  await Promise.all([once(http.close(), 'close'), once(grpc.close(), 'close')]);
  return ports;
}

export function nereidLaunch(repository: string, { http, grpc }: Ports): Launch {
  const listen = Object.entries({ http, grpc, metrics: 0 }).flatMap(([service, port]) => [
    `--${service}-address=127.0.0.1`,
    `--${service}-port=${port}`,
  ]);
  const main = join(PACKAGE_ROOT, 'dist/ts/cli/main.js');
  return {
    command: [process.execPath, main, `--model-repository=${repository}`, ...listen],
    readyPath: '/v2/health/ready',
  };
}

export class Command {
  readonly ports: Ports;
  readonly #child: ChildProcessWithoutNullStreams;
  readonly #ended: Promise<unknown>;
  readonly #readyPath: string;
  #output = '';

  constructor({ command, readyPath, cwd, env }: Launch, ports: Ports) {
    this.ports = ports;
    this.#readyPath = readyPath;
    const options = { cwd, env: { ...process.env, ...env }, detached: true };
    this.#child = spawn('/bin/sh', ['-c', TIED_TO_STDIN, 'sh', ...command], options);
    this.#ended = once(this.#child, 'exit');
    for (const stream of [this.#child.stdout, this.#child.stderr]) {
      stream.on('data', (chunk) => {
        this.#output = (this.#output + chunk).slice(-OUTPUT_KEPT);
      });
    }
  }

  get pid(): number {
    return this.#child.pid as number;
  }

  async ready(): Promise<void> {
    const signal = AbortSignal.timeout(START_LIMIT_MS);
    const options = { host: '127.0.0.1', port: this.ports.http, path: this.#readyPath, agent: false, signal };
    // Not `fetch`, whose failures cost enough to slow the start that is being timed.
    const isReady = () =>
      new Promise<boolean>((resolve) => {
        get(options, (response) => resolve(response.resume().statusCode === 200)).on('error', () => resolve(false));
      });
    while (!(await isReady())) {
      const hasEnded = this.#child.exitCode !== null || this.#child.signalCode !== null;
      if (hasEnded || signal.aborted) throw new Error(`the server did not become ready:\n${this.#output}`);
      await setTimeout(POLL_MS);
    }
  }

  cpuMicroseconds(): number {
    return treeCpuMicroseconds(this.pid);
  }

  async stop(): Promise<void> {
    this.#child.stdin.destroy();
    await this.#ended;
    try {
      process.kill(-this.pid, 'SIGKILL');
    } catch {
      // Nothing of the group is left.
    }
  }
}
