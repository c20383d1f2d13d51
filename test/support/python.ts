import { execFile } from 'node:child_process';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { ROOT } from './process.js';

/** Runs a script, by its path under test/, in the environment that `npm run test:runtimes` made, and gives its stdout. */
export async function python(script: string, ...args: string[]): Promise<string> {
  const environment = process.env.VIRTUAL_ENV;
  if (!environment) throw new Error('these tests need their Python environment: run `npm run test:runtimes`');
  return pythonIn(environment, script, ...args);
}

export async function pythonIn(environment: string, script: string, ...args: string[]): Promise<string> {
  const command = ['-B', join(ROOT, 'test', script), ...args];
  const options = { maxBuffer: 1 << 28, timeout: 600_000 };
  return (await promisify(execFile)(join(environment, 'bin/python'), command, options)).stdout;
}

/** NaN, which passes no bound, if the lengths differ. */
export function largestDifference(actual: number[], expected: number[]): number {
  if (actual.length !== expected.length) return Number.NaN;
  return actual.reduce((most, value, index) => Math.max(most, Math.abs(value - expected[index])), 0);
}
