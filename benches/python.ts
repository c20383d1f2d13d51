/** Finds a Python that has torch, and runs the scripts beside this file. */

import { execFile } from 'node:child_process';
import { existsSync } from 'node:fs';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { activeEnvironment } from '../ts/backends/discovery/python-packages.js';
import { messageOf } from '../ts/base/errors.js';
import { PACKAGE_ROOT } from '../ts/base/package.js';
import { Unavailable } from './suite.js';

export function script(name: string): string {
  return join(PACKAGE_ROOT, 'benches/python', name);
}

export function pythonOf(environment: string): string {
  return join(environment, 'bin/python');
}

/** Runs Python, and returns its trimmed stdout. */
export async function runPython(python: string, ...args: (string | number)[]): Promise<string> {
  return (await promisify(execFile)(python, ['-B', ...args.map(String)], { maxBuffer: 1 << 28 })).stdout.trim();
}

/** The active environment if it has torch, or else the project's, which is made on first use. */
export async function torchEnvironment(): Promise<string> {
  const active = activeEnvironment();
  const findTorch = 'import importlib.util; print(bool(importlib.util.find_spec("torch")))';
  if (active && (await runPython(pythonOf(active), '-c', findTorch)) === 'True') return active;

  const maker = join(PACKAGE_ROOT, 'scripts/python-env.ts');
  if (!existsSync(maker)) throw new Unavailable('it needs an active Python environment that has torch');
  const making = promisify(execFile)(process.execPath, ['--import=tsx', maker], { cwd: PACKAGE_ROOT });
  const { stdout } = await making.catch((error) => {
    throw new Unavailable(`the project's Python environment could not be made: ${messageOf(error)}`);
  });
  return stdout.trim();
}
