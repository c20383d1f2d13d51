/**
 * Makes the Python environment that holds the heavy runtimes, the real clients and the Python linters, and prints its
 * path. It lies outside the checkout, since it takes gigabytes and minutes.
 */

import { execFileSync } from 'node:child_process';
import { existsSync, readFileSync, writeFileSync } from 'node:fs';
import { homedir } from 'node:os';
import { join } from 'node:path';

const environment = join(process.env.XDG_CACHE_HOME || join(homedir(), '.cache'), 'nereid-dev', 'venv');
const requirements = 'scripts/requirements.txt';
const installed = join(environment, 'requirements.installed');
const wanted = readFileSync(requirements, 'utf8');

if (!existsSync(installed) || readFileSync(installed, 'utf8') !== wanted) {
  const run = (command: string, ...args: string[]) => execFileSync(command, args, { stdio: ['ignore', 2, 2] });
  run('python3', '-m', 'venv', environment);
  run(join(environment, 'bin/python'), '-m', 'pip', 'install', '--quiet', '--requirement', requirements);
  writeFileSync(installed, wanted);
}
console.log(environment);
