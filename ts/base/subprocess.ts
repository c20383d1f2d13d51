import { type ChildProcess, spawn } from 'node:child_process';
import { NereidError } from './errors.js';

interface SubprocessOptions {
  /** Environment variables to add to this process's own. */
  env?: Record<string, string>;
  /** Why the command is needed, for the error if it is not installed. */
  purpose: string;
  /** Stops the command. */
  signal?: AbortSignal | undefined;
}

/** Runs a tool in the user's terminal, where it shows its own progress and errors. */
export function run(
  command: string,
  args: readonly string[],
  { env, purpose, signal }: SubprocessOptions,
): Promise<void> {
  return new Promise((resolve, reject) => {
    const fail = (problem: string) => reject(new NereidError('UNAVAILABLE', problem));
    spawn(command, args, { stdio: ['ignore', 'inherit', 'inherit'], env: { ...process.env, ...env }, signal })
      .on('error', (error) => fail(`cannot run ${command} (${error.message}); ${purpose}`))
      .on('exit', (code, killedBy) =>
        code === 0
          ? resolve()
          : fail(`${command} failed with ${killedBy ?? `status ${code}`}; its output above has the cause`),
      );
  });
}

/** Kills a child that was started `detached`, with the processes that it has started. */
export function killGroup({ pid }: ChildProcess): void {
  try {
    if (pid) process.kill(-pid, 'SIGKILL');
  } catch {
    // The group has already ended.
  }
}
