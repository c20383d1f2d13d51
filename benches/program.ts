/** What the programs of this folder have in common. */

import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { setTimeout } from 'node:timers/promises';
import { invalid, messageOf } from '../ts/base/errors.js';
import { describeFlags, type Flag, parseArguments } from '../ts/options/arguments.js';

const POLL_MS = 5;

/**
 * Runs a program's `main`. A signal ends the program through `process.exit`, so that its temporary folders are removed.
 */
export async function runProgram(main: (args: string[]) => Promise<void>): Promise<void> {
  process.on('SIGINT', () => process.exit(130)).on('SIGTERM', () => process.exit(143));
  try {
    await main(process.argv.slice(2));
  } catch (error) {
    console.error(`error: ${messageOf(error)}`);
    process.exitCode = 1;
  }
}

/** Changes `defaults` by the flags. With `--help` it prints them instead, and exits. */
export function readFlags<State>(script: string, args: string[], flags: Flag<State>[], defaults: State): State {
  if (args.includes('--help')) {
    console.info(`Usage: npm run ${script} -- [FLAGS]\n\n${describeFlags(flags)}`);
    process.exit();
  }
  const [stray] = parseArguments(args, flags, defaults);
  if (stray !== undefined) throw invalid(`unexpected argument '${stray}'; see --help`);
  return defaults;
}

/** Creates a temporary folder that is removed when this process exits. */
export function scratchFolder(): string {
  const folder = mkdtempSync(join(tmpdir(), 'nereid-bench-'));
  process.on('exit', () => rmSync(folder, { recursive: true, force: true }));
  return folder;
}

/** Gives whether the condition came to hold in time. */
export async function holdsWithin(milliseconds: number, condition: () => boolean | Promise<boolean>): Promise<boolean> {
  const end = performance.now() + milliseconds;
  while (!(await condition())) {
    if (performance.now() > end) return false;
    await setTimeout(POLL_MS);
  }
  return true;
}
