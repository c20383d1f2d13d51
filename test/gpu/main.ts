/** `npm run check:gpu`, and a bundle's `bin/check-gpu`. docs/reference/gpu.md says what it checks. */

import { mkdirSync, writeFileSync } from 'node:fs';
import { availableParallelism } from 'node:os';
import { dirname, resolve } from 'node:path';
import { PATTERN, setter } from '../../benches/options.js';
import { readFlags, runProgram } from '../../benches/program.js';
import { createContext, describeGpu } from '../../ts/backends/context.js';
import { invalid, messageOf } from '../../ts/base/errors.js';
import { MANIFEST } from '../../ts/base/package.js';
import type { GpuInfo } from '../../ts/native/addon.js';
import { cudaVersion } from '../../ts/native/process.js';
import { count, flag, SWITCH, text } from '../../ts/options/arguments.js';
import { resolveOptions } from '../../ts/options/options.js';
import { withEngine } from '../../ts/server/create.js';
import type { Check, Result } from './check.js';
import { CHECKS } from './checks/index.js';
import { lackFinder } from './needs.js';
import { runChecks } from './runner.js';

/** It goes up when a field of the report changes its meaning or goes away. */
const FORMAT_VERSION = 1;

const DEFAULTS = {
  only: /./,
  json: 'check-gpu.json',
  // With the last check's clean-up, this keeps a run under nine minutes.
  seconds: 525,
  slowdown: 1,
  // A check keeps up to four cores busy as it exports a model or compiles.
  jobs: Math.max(1, Math.min(4, availableParallelism() >> 2)),
  copiesOnly: false,
  rehearse: false,
};

type Options = typeof DEFAULTS;

const set = setter<Options>();

const FLAGS = [
  flag('only', PATTERN, `The checks to run, of: ${CHECKS.map(({ name }) => name).join(', ')}`, set('only')),
  flag('json', text('FILE'), `The report, written after each check. Default: ${DEFAULTS.json}`, set('json')),
  flag('seconds', count('N', 1, 86_400), `The limit for the whole run. Default: ${DEFAULTS.seconds}`, set('seconds')),
  flag('slowdown', count('N', 1, 100), "Multiplies each check's own limit, for a slow host.", set('slowdown')),
  flag('jobs', count('N', 1), 'How many checks may run at once. Default: one for 4 cores, up to 4', set('jobs')),
  flag('copies-only', SWITCH, 'Only the checks whose answers need no kernel.', set('copiesOnly')),
  flag('rehearse', SWITCH, 'The other checks, scaled down, on the CPU. It says nothing about a GPU.', set('rehearse')),
];

function pickChecks({ only, copiesOnly, rehearse }: Options): Check[] {
  const suited = CHECKS.filter(({ computes }) => (computes ? !copiesOnly : !rehearse));
  if (suited.length === 0) throw invalid('--copies-only and --rehearse have no check in common; pass one of them');
  const picked = suited.filter(({ name }) => only.test(name));
  const which = rehearse ? "--rehearse's checks: " : copiesOnly ? "--copies-only's checks: " : '';
  if (picked.length === 0) throw invalid(`--only matches none of ${which}${suited.map(({ name }) => name).join(', ')}`);
  return picked;
}

/** As the server sees them. It logs why, if the driver fails or a GPU is too old. */
async function findGpus(): Promise<readonly GpuInfo[]> {
  const settings = resolveOptions({ logger: { ...console, debug() {} } });
  return (await withEngine(settings, (engine) => createContext(engine, settings))).gpus;
}

function whyNoGpu(): string {
  const hidden = process.env.CUDA_VISIBLE_DEVICES;
  if (!cudaVersion()) return "NVIDIA's driver (libcuda.so.1) was not found; in a container, pass `--gpus all`";
  return hidden === undefined ? 'see whether `nvidia-smi` lists one' : `CUDA_VISIBLE_DEVICES is '${hidden}'`;
}

function print({ verdict, name, claim, detail, seconds }: Result): void {
  const [firstLine] = detail.split('\n');
  const summary = verdict === 'passed' ? `${claim}: ${detail}` : firstLine;
  console.info(`${verdict === 'failed' ? 'FAILED ' : verdict.padEnd(7)} ${name} (${seconds.toFixed(0)} s): ${summary}`);
}

async function main(options: Options): Promise<void> {
  const checks = pickChecks(options);
  const device = options.rehearse ? 'cpu' : 'cuda';
  const gpus = options.rehearse ? [] : await findGpus();
  const problem = options.rehearse || gpus.length > 0 ? undefined : `there is no GPU to check: ${whyNoGpu()}`;

  const results: Result[] = [];
  const file = resolve(options.json);
  const versions = { nereid: MANIFEST.version, node: process.version, cuda: cudaVersion() };
  const about = { formatVersion: FORMAT_VERSION, startedAt: new Date(), versions, device, gpus, problem };
  const save = (verdict: 'running' | 'passed' | 'failed') =>
    writeFileSync(file, `${JSON.stringify({ ...about, verdict, checks: results }, null, 2)}\n`);
  try {
    mkdirSync(dirname(file), { recursive: true });
    save('running');
  } catch (error) {
    throw invalid(`cannot write the report: ${messageOf(error)}; name another file with --json`);
  }
  let hasPassed = false;
  process.on('exit', () => save(hasPassed ? 'passed' : 'failed'));
  if (problem) throw invalid(problem);

  console.info(gpus[0] ? `Checking ${describeGpu(gpus[0])}` : 'Rehearsing on the CPU, which says nothing about a GPU');
  await runChecks(checks, {
    ...options,
    module: new URL('checks/index.js', import.meta.url).href,
    device,
    findLack: lackFinder(device),
    onResult(result) {
      results.push(result);
      print(result);
      save('running');
    },
  });

  const total = (wanted: Result['verdict']) => results.filter(({ verdict }) => verdict === wanted).length;
  hasPassed = total('failed') === 0 && total('passed') > 0;
  console.info(`${total('passed')} passed, ${total('failed')} failed, ${total('skipped')} skipped`);
  console.info(`${file} has the details${total('failed') > 0 ? ', and what each failed check printed' : ''}`);
  if (total('skipped') === results.length) throw invalid('every check was skipped, so nothing has been shown');
  if (!hasPassed) process.exitCode = 1;
}

await runProgram((args) => main(readFlags('check:gpu', args, FLAGS, DEFAULTS)));
