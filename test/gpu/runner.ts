/** Runs checks in order, each in its own process and under its own time limit, so that a fault loses one alone. */

import { fork } from 'node:child_process';
import { once } from 'node:events';
import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import type { Device } from '../../benches/networks.js';
import type { Check, Finding, Result } from './check.js';

export interface RunOptions {
  /** The URL of the module that exports the checks as `CHECKS`. */
  module: string;
  device: Device;
  /** How many may run at once. */
  jobs: number;
  /** For the whole run. Checks that it cuts short, or leaves no time for, have failed. */
  seconds: number;
  /** Multiplies each check's own limit. */
  slowdown: number;
  /** What this machine lacks for a check, if anything. */
  findLack(check: Check): Promise<string | undefined>;
  onResult(result: Result): void;
}

const OUTPUT_CHARACTERS = 8000;

export async function runChecks(checks: readonly Check[], options: RunOptions): Promise<void> {
  const deadline = performance.now() + options.seconds * 1000;
  const running = new Map<string, Promise<void>>();
  const waiting = [...checks];
  const mayStart = ({ runsAlone, after }: Check) => (runsAlone ? running.size === 0 : !running.has(after ?? ''));

  while (waiting.length > 0 || running.size > 0) {
    // One that runs alone keeps its place, and the others may pass one that waits for a compiler.
    const barrier = waiting.findIndex(({ runsAlone }) => runsAlone);
    const check = waiting.slice(0, barrier < 0 ? undefined : Math.max(barrier, 1)).find(mayStart);
    if (!check || running.size >= options.jobs) {
      await Promise.race(running.values());
      continue;
    }
    waiting.splice(waiting.indexOf(check), 1);
    const finished = judge(check, deadline, options).then((result) => {
      running.delete(check.name);
      options.onResult(result);
    });
    running.set(check.name, finished);
    if (check.runsAlone) await finished;
  }
}

type Outcome = Omit<Result, 'name' | 'claim' | 'seconds'>;

async function judge(check: Check, deadline: number, options: RunOptions): Promise<Result> {
  const started = performance.now();
  const lack = await options.findLack(check);
  const own = check.seconds * options.slowdown;
  const left = Math.floor((deadline - performance.now()) / 1000);
  const outOfTime = `the whole run's ${options.seconds} s were up; raise --seconds, or pass --only=${check.name}`;

  let outcome: Outcome;
  if (lack) outcome = { verdict: 'skipped', detail: lack };
  else if (left <= 0) outcome = { verdict: 'failed', detail: `not started: ${outOfTime}` };
  else if (left < own) outcome = await runInChild(check, left, `killed: ${outOfTime}`, options);
  else
    outcome = await runInChild(
      check,
      own,
      `killed at its limit of ${own} s; on a slow host, raise --slowdown`,
      options,
    );
  return { name: check.name, claim: check.claim, ...outcome, seconds: Math.round(performance.now() - started) / 1000 };
}

/** How long a killed process may take to go. One that is stuck inside the driver may never. */
const KILL_MS = 5000;

async function runInChild({ name }: Check, seconds: number, whenLate: string, options: RunOptions): Promise<Outcome> {
  const scratch = mkdtempSync(join(tmpdir(), 'nereid-gpu-'));
  const child = fork(new URL('child.js', import.meta.url), [options.module, name, options.device], {
    detached: true,
    env: { ...process.env, TMPDIR: scratch },
    stdio: ['ignore', 'pipe', 'pipe', 'ipc'],
  });
  const cleanUp = () => {
    try {
      process.kill(-(child.pid as number), 'SIGKILL');
    } catch {
      // Its whole group has ended.
    }
    rmSync(scratch, { recursive: true, force: true, maxRetries: 3 });
  };
  process.once('exit', cleanUp);

  let output = '';
  let finding: Finding | undefined;
  for (const stream of [child.stdout, child.stderr]) {
    stream?.setEncoding('utf8').on('data', (text) => {
      output = (output + text).slice(-OUTPUT_CHARACTERS);
    });
  }
  child.on('message', (message: Finding) => {
    finding = message;
  });

  const closed = once(child, 'close');
  const exit = await once(child, 'exit', { signal: AbortSignal.timeout(seconds * 1000) }).catch(() => undefined);
  process.off('exit', cleanUp);
  cleanUp();
  await Promise.race([closed, once(AbortSignal.timeout(KILL_MS), 'abort')]);

  if (!exit) return { verdict: 'failed', detail: whenLate, output };
  const [code, signal] = exit;
  if (code === 0 && finding) return { verdict: 'passed', ...finding };
  const detail = code === 1 && finding ? finding.detail : `its process ended with ${signal ?? `status ${code}`}`;
  return { verdict: 'failed', detail, output };
}
