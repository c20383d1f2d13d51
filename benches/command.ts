/** A server that is started from a command line, in a process group of its own. */

import { type ChildProcess, spawn } from 'node:child_process';
import { once } from 'node:events';
import { get } from 'node:http';
import { join } from 'node:path';
import { setTimeout } from 'node:timers/promises';
import { PACKAGE_ROOT } from '../ts/base/package.js';
import type { Ports } from './clients/remote.js';
import { treeCpuMicroseconds } from './proc.js';

export interface Launch {
  command: string[];
  /** The path that answers 200 once the model can be called. */
  readyPath: string;
  cwd?: string;
  env?: Record<string, string>;
}

export const NEREID_MAIN = join(PACKAGE_ROOT, 'dist/ts/cli/main.js');

/** Ends the group `$1` when its own standard input closes, which happens even if this process is killed. */
const WATCHDOG = 'read -r _; kill -s CONT -- -$1; kill -s INT $1; sleep $2; kill -s KILL -- -$1';
/** How long a server may take to stop its workers and remove their shared memory. */
const STOP_LIMIT_SECONDS = 20;
/** How long a server may take to start, which allows for the first compile of the PyTorch bridge. */
const START_LIMIT_MS = 300_000;
const POLL_MS = 5;
const OUTPUT_KEPT = 4000;

/** The flags, which Nereid and Triton share, that put each service on its port of loopback. */
export function listenFlags(ports: Ports): string[] {
  return Object.entries(ports).flatMap(([service, port]) => [
    `--${service}-address=127.0.0.1`,
    `--${service}-port=${port}`,
  ]);
}

export function nereidLaunch(repository: string, ports: Ports, ...flags: string[]): Launch {
  const listen = listenFlags({ metrics: 0, ...ports });
  return {
    command: [process.execPath, NEREID_MAIN, `--model-repository=${repository}`, ...listen, ...flags],
    readyPath: '/v2/health/ready',
  };
}

export class Command {
  readonly ports: Ports;
  readonly #child: ChildProcess;
  readonly #watchdog: ChildProcess;
  readonly #ended: Promise<unknown>;
  readonly #readyPath: string;
  #output = '';

  constructor({ command: [program = '', ...args], readyPath, cwd, env }: Launch, ports: Ports) {
    this.ports = ports;
    this.#readyPath = readyPath;
    const options = { cwd, env: { ...process.env, ...env }, detached: true };
    this.#child = spawn(program, args, { ...options, stdio: ['ignore', 'pipe', 'pipe'] });
    this.#ended = once(this.#child, 'exit').catch((error: Error) => {
      this.#output += error.message;
    });
    this.#watchdog = spawn('/bin/sh', ['-c', WATCHDOG, 'sh', `${this.pid}`, `${STOP_LIMIT_SECONDS}`], {
      detached: true,
      stdio: ['pipe', 'ignore', 'ignore'],
    });
    for (const stream of [this.#child.stdout, this.#child.stderr]) {
      stream?.on('data', (chunk) => {
        this.#output = (this.#output + chunk).slice(-OUTPUT_KEPT);
      });
    }
  }

  get pid(): number {
    return this.#child.pid as number;
  }

  /** The last part of the server's output. */
  get output(): string {
    return this.#output;
  }

  /** Its exit code or the signal that killed it, once it has ended. */
  get status(): number | NodeJS.Signals | undefined {
    return this.#child.exitCode ?? this.#child.signalCode ?? undefined;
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
      if (this.status !== undefined || signal.aborted)
        throw new Error(`the server did not become ready:\n${this.#output}`);
      await setTimeout(POLL_MS);
    }
  }

  cpuMicroseconds(): number {
    return treeCpuMicroseconds(this.pid);
  }

  signal(signal: NodeJS.Signals): void {
    this.#child.kill(signal);
  }

  /** Suspends the server. Some servers poll while idle, which would take CPU from the one being measured. */
  pause(): void {
    signalGroup(this.#child, 'SIGSTOP');
  }

  resume(): void {
    signalGroup(this.#child, 'SIGCONT');
  }

  async stop(): Promise<void> {
    this.#watchdog.stdin?.destroy();
    await this.#ended;
    for (const leader of [this.#child, this.#watchdog]) signalGroup(leader, 'SIGKILL');
  }
}

function signalGroup({ pid }: ChildProcess, signal: NodeJS.Signals): void {
  try {
    if (pid) process.kill(-pid, signal);
  } catch {
    // Nothing of the group is left.
  }
}
