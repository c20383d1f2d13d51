/** `npm run soak`. docs/reference/robustness.md has the method. */

import { messageOf } from '../../ts/base/errors.js';
import { flag, SWITCH } from '../../ts/options/arguments.js';
import { alignColumns, showNumber } from '../../ts/tools/bench/text.js';
import { Command, nereidLaunch } from '../command.js';
import { POSITIVE, SEED, setter } from '../options.js';
import { freePorts } from '../ports.js';
import { needProc } from '../proc.js';
import { readFlags, runProgram, scratchFolder } from '../program.js';
import { seeded } from '../workload.js';
import { ClientConnections, TRANSPORTS } from './connections.js';
import { allFaults, type SoakContext } from './faults.js';
import { languageModel } from './generation.js';
import { findTrends, type ResourceUsage } from './growth.js';
import { Ledger } from './ledger.js';
import { Repository, SERVER_FLAGS } from './repository.js';
import { runRound } from './round.js';
import { Traffic } from './traffic.js';

interface Options {
  seconds: number;
  rate: number;
  seed: number;
  generates: boolean;
}

const ROUND_SECONDS = 30;
/** The fewest rounds after which growth is judged. Before that, heaps and pools are still warming up. */
const LEAST_ROUNDS_FOR_GROWTH = 18;

const set = setter<Options>();
const FLAGS = [
  flag('minutes', POSITIVE, 'How long the load lasts. Default: 30', (state: Options, minutes) =>
    set('seconds')(state, 60 * minutes),
  ),
  flag('seconds', POSITIVE, 'The same, in seconds.', set('seconds')),
  flag('rate', POSITIVE, 'Requests a second. Default: 150', set('rate')),
  flag('seed', SEED, 'Decides the requests and the faults. Default: 1', set('seed')),
  flag('generate', SWITCH, 'With false, leaves out the language model, which is fetched once.', set('generates')),
];

const list = (counts: Iterable<[string, number]>) =>
  [...counts].map(([name, count]) => `${name} ${count.toLocaleString('en-US')}`).join(', ');

/** Runs the soak's rounds, and returns any problems with the server's resource usage. */
async function soak(context: SoakContext, { seconds, rate }: Options): Promise<string[]> {
  const faults = allFaults(context);
  const samples: ResourceUsage[] = [];
  const started = performance.now();
  const elapsed = () => (performance.now() - started) / 1000;
  do {
    samples.push(await runRound(context, faults, Math.min(ROUND_SECONDS, seconds), rate));
    const { right, lost, doubled, wrong, unexplained } = context.ledger.counts;
    const progress = { right, problems: lost + doubled + wrong + unexplained, ...samples.at(-1) };
    console.error(`${Math.round(elapsed())} s: ${list(Object.entries(progress))}`);
  } while (elapsed() < seconds);

  const { user, system } = process.cpuUsage();
  const [server, load] = [context.server.cpuMicroseconds(), user + system].map((used) =>
    showNumber(used / 1e6 / elapsed()),
  );
  const caused = new Map<string, number>();
  for (const { kind } of faults) caused.set(kind, (caused.get(kind) ?? 0) + samples.length);
  console.info(`\nIn ${Math.round(elapsed())} s the server used ${server} cores, and the load ${load}.`);
  console.info(`Faults: ${list(caused)}`);
  if (samples.length >= LEAST_ROUNDS_FOR_GROWTH) return judgeGrowth(samples);
  console.info(`Growth is not judged in fewer than ${LEAST_ROUNDS_FOR_GROWTH} rounds.`);
  return [];
}

function judgeGrowth(samples: readonly ResourceUsage[]): string[] {
  const trends = findTrends(samples);
  const rows = trends.map(({ what, middle, last }) => [what, String(middle), String(last)]);
  console.info(`\n${alignColumns([['Median when quiet', 'Second third', 'Last third'], ...rows])}\n`);
  return trends.flatMap(({ what, middle, last, hasGrown }) =>
    hasGrown ? `${what} grew from ${middle} to ${last}` : [],
  );
}

function judgeAnswers({ ledger: { counts, coverage, examples }, repository }: SoakContext): string[] {
  console.info(`Requests: ${list(Object.entries(counts))}`);
  console.info(`Right by model: ${list(coverage.model)}`);
  console.info(`Right by transport: ${list(coverage.transport)}`);
  const unproven = [
    ...[...repository.models, repository.languageModel ?? []]
      .flat()
      .map(({ name }) => name)
      .filter((name) => !coverage.model.has(name)),
    ...TRANSPORTS.filter((transport) => !coverage.transport.has(transport)),
  ];
  return [
    ...examples.map(({ problem, text }) => `${problem}: ${text}`),
    ...unproven.map((name) => `${name} gave no right answer`),
  ];
}

await runProgram(async (args) => {
  const options = readFlags('soak', args, FLAGS, { seconds: 30 * 60, rate: 150, seed: 1, generates: true });
  needProc();
  const repository = await Repository.write(scratchFolder(), options.generates ? await languageModel() : undefined);
  const ports = await freePorts();
  const ledger = new Ledger();
  const server = new Command(nereidLaunch(repository.root, ports, ...SERVER_FLAGS), ports);
  const failures: string[] = [];
  try {
    await server.ready();
    const connections = new ClientConnections(ports, ledger);
    const below = seeded(options.seed);
    const traffic = new Traffic(repository.models, ledger, seeded(1 + below(1 << 30)));
    const context = { server, repository, ledger, traffic, connections, below };
    await connections.open();
    failures.push(...(await soak(context, options).catch((error) => [messageOf(error)])), ...judgeAnswers(context));
    connections.cut();
  } finally {
    await server.stop();
  }
  if (server.status !== 0) failures.push(`the server ended with ${server.status}`);
  if (failures.length > 0)
    throw new Error(`the soak failed\n${failures.join('\n')}\n\nThe server's log ends:\n${server.output}`);
  console.info('The soak passed.');
});
