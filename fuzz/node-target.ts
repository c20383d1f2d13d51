/** Runs one TypeScript target in a process of its own: `node-target.ts NAME SECONDS FOLDER`. */

import { randomInt } from 'node:crypto';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { cpuMs, explore, Finding } from './explore.js';

const [name = '', seconds, findings = '.'] = process.argv.slice(2);
const seed = randomInt(1, 2 ** 31);
let end = 0;

function shouldContinue(runs: number): boolean {
  if (runs === 0) end = Date.now() + Number(seconds) * 1000;
  return Date.now() < end;
}

try {
  const runs = await explore(name, { seed, shouldContinue, slowMs: 1000 });
  console.error(`Done ${runs} runs in ${Math.round(cpuMs() / 1000)} s of CPU time`);
} catch (error) {
  if (error instanceof Finding) writeFileSync(join(findings, `crash-${error.parser}-${seed}`), error.input);
  throw error;
}
