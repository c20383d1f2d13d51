import { execFile } from 'node:child_process';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { runPythonCached } from '../../benches/python-cache.js';
import { ROOT } from './process.js';

/** The environment that `npm run test:runtimes` made. */
function testEnvironment(): string {
  const environment = process.env.VIRTUAL_ENV;
  if (!environment) throw new Error('these tests need their Python environment: run `npm run test:runtimes`');
  return environment;
}

/** Runs a script, by its path under test/, and returns its stdout. */
export async function python(script: string, ...args: string[]): Promise<string> {
  const command = ['-B', join(ROOT, 'test', script), ...args];
  const options = { maxBuffer: 1 << 28, timeout: 600_000 };
  return (await promisify(execFile)(join(testEnvironment(), 'bin/python'), command, options)).stdout;
}

interface Generation {
  /** The folder that the script writes in. */
  folder?: string;
  environment?: string;
}

/** As `python`, but cached and trimmed. It is for scripts that make models or expected values without Nereid. */
export function generate(script: string, args: string[], { folder, environment = testEnvironment() }: Generation = {}) {
  return runPythonCached(join(environment, 'bin/python'), join(ROOT, 'test', script), args, folder);
}

/** NaN, which passes no bound, if the lengths differ. */
export function largestDifference(actual: number[], expected: number[]): number {
  if (actual.length !== expected.length) return Number.NaN;
  return actual.reduce((most, value, index) => Math.max(most, Math.abs(value - expected[index])), 0);
}
