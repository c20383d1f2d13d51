/** `npm run exits`. docs/reference/robustness.md has the method. */

import { invalid } from '../../ts/base/errors.js';
import { count, flag } from '../../ts/options/arguments.js';
import { alignColumns } from '../../ts/tools/bench/text.js';
import { PATTERN, SEED, setter } from '../options.js';
import { needProc } from '../proc.js';
import { readFlags, runProgram, scratchFolder } from '../program.js';
import { median } from '../report.js';
import { Repository } from '../soak/repository.js';
import { cycle, seeded } from '../workload.js';
import { ENDINGS, type Ending, nameOf } from './endings.js';
import { ADDON, type EarlyMoment, type Result, runTrial } from './trial.js';

interface Options {
  count: number;
  seed: number;
  only: RegExp;
}

/**
 * The moment when ONNX Runtime creates its static objects, which an exit would destroy. A random moment seldom hits it.
 */
const RUNTIME_SET_UP: EarlyMoment = { library: 'libonnxruntime', withinMs: 200 };
/** The number of kinds of moment at which a server is ended: two during its start, and the rest under load. */
const MOMENTS = 5;
const PROGRESS_EVERY = 20;

const set = setter<Options>();
const FLAGS = [
  flag('count', count('N', 1), 'Exits in all, taking the endings in turn. Default: 200', set('count')),
  flag('seed', SEED, 'Decides the moments. Default: 1', set('seed')),
  flag('only', PATTERN, 'The endings to try, by name. Default: all', set('only')),
];

function showTable(results: Map<Ending, Result[]>): void {
  const heading = ['Ending', 'Exits', 'During start', 'Requests in flight', 'Median ms', 'Longest ms', 'Failed'];
  const rows = [...results].map(([ending, all]) => {
    const times = all.map(({ exitMs }) => exitMs);
    const figures = [
      all.length,
      all.filter(({ startMs }) => startMs === undefined).length,
      all.reduce((sum, { inFlight }) => sum + inFlight, 0),
      median(times),
      Math.max(...times),
      all.filter(({ problems }) => problems.length > 0).length,
    ];
    return [nameOf(ending), ...figures.map((figure) => figure.toFixed())];
  });
  console.info(alignColumns([heading, ...rows]));
}

await runProgram(async (args) => {
  const options = readFlags('exits', args, FLAGS, { count: 200, seed: 1, only: /./ });
  const endings = ENDINGS.filter((ending) => options.only.test(nameOf(ending)));
  if (endings.length === 0) throw invalid(`--only matches none of: ${ENDINGS.map(nameOf).join('; ')}`);
  needProc();
  const repository = await Repository.write(scratchFolder());
  const seeds = seeded(options.seed);
  const results = new Map<Ending, Result[]>();
  let [lastStartMs, failed]: [number | undefined, number] = [undefined, 0];
  for (let index = 0; index < options.count; index++) {
    const ending = cycle(endings, index);
    const below = seeded(1 + seeds(1 << 30));
    // The first exit comes under load, to learn how long a start takes.
    const moments = lastStartMs ? [{ library: ADDON, withinMs: lastStartMs }, RUNTIME_SET_UP] : [];
    const result = await runTrial(repository, ending, below, moments[seeds(MOMENTS)]);
    lastStartMs = result.startMs ?? lastStartMs;
    results.set(ending, [...(results.get(ending) ?? []), result]);
    if ((index + 1) % PROGRESS_EVERY === 0) console.error(`${index + 1} of ${options.count}`);
    if (result.problems.length === 0) continue;
    failed++;
    const phase = result.startMs === undefined ? 'during the start' : 'under load';
    console.error(`exit ${index + 1} (${nameOf(ending)}, ${phase}): ${result.problems.join('; ')}`);
  }
  showTable(results);
  if (failed > 0) throw new Error(`${failed} of ${options.count} exits failed`);
  console.info(`All ${options.count} exits were clean.`);
});
