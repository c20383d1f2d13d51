/** Starts a server, ends it at some moment, and says what went wrong. */

import { setTimeout } from 'node:timers/promises';
import { fileURLToPath } from 'node:url';
import { Command, nereidLaunch } from '../command.js';
import { freePorts } from '../ports.js';
import { commandLineOf, mappedFilesOf, sessionOf, unlessGone } from '../proc.js';
import { holdsWithin } from '../program.js';
import { ClientConnections } from '../soak/connections.js';
import { Ledger } from '../soak/ledger.js';
import { type Repository, SERVER_FLAGS } from '../soak/repository.js';
import { Traffic } from '../soak/traffic.js';
import { pick, type Random } from '../workload.js';
import { END_SIGNAL, type Ending, EXIT_CODE, type TrialPlan } from './endings.js';

/** A moment during the server's start, measured from when a shared library is loaded. */
export interface EarlyMoment {
  library: string;
  withinMs: number;
}

export interface Result {
  problems: string[];
  /** From the addon's load until the server was ready, if it got that far. */
  startMs: number | undefined;
  exitMs: number;
  /** The number of requests from other processes that were in flight when the server was told to end. */
  inFlight: number;
}

export const ADDON = 'nereid.node';

/** An exit that takes longer has hung. This is below the 30 s after which `close` abandons a drain. */
const HANG_MS = 25_000;
const MOST_SERVING_MS = 400;
const RATE = 1000;
const PLAN_MILLISECONDS = [0, 0, 5, 20, 200];

/** Runs one exit trial. Without an `early` moment, the server is ended under load and reloads. */
export async function runTrial(
  repository: Repository,
  ending: Ending,
  below: Random,
  early?: EarlyMoment,
): Promise<Result> {
  const plan = {
    ...ending,
    repository: repository.root,
    ports: await freePorts(),
    milliseconds: pick(PLAN_MILLISECONDS, below),
  };
  const server = start(plan);
  const ledger = new Ledger();
  const ended = new AbortController();
  const hasEnded = () => server.status !== undefined;
  let [startMs, load]: [number?, Promise<void>?] = [];
  try {
    // Before the addon loads, the process is only Node, which has no handler for the signal.
    await holdsWithin(
      HANG_MS,
      () => hasEnded() || mappedFilesOf(server.pid).some((file) => file.includes(early?.library ?? ADDON)),
    );
    const loaded = performance.now();
    if (!early) {
      await server.ready();
      startMs = performance.now() - loaded;
      const connections = new ClientConnections(server.ports, ledger);
      await connections.open();
      load = keepBusy(connections, repository, new Traffic(repository.models, ledger, below), below, ended.signal);
    }
    await setTimeout(below(Math.ceil(early?.withinMs ?? MOST_SERVING_MS)));

    const inFlight = ledger.openCount;
    const cued = performance.now();
    const endedEarly = hasEnded();
    server.signal(plan.act === 'SIGTERM' || plan.act === 'SIGINT' ? plan.act : END_SIGNAL);
    await holdsWithin(HANG_MS, hasEnded);
    const exitMs = performance.now() - cued;
    ended.abort();
    const problems = endedEarly ? [`it ended by itself, with ${server.status}`] : await judge(server, plan, ledger);
    if (problems.length > 0) problems.push(`its log ends:\n${server.output}`);
    return { problems, startMs, exitMs, inFlight };
  } finally {
    ended.abort();
    for (const { pid } of sessionOf(server.pid)) unlessGone(() => process.kill(pid, 'SIGKILL'));
    await Promise.all([server.stop(), load]);
  }
}

function start(plan: TrialPlan): Command {
  const launch = nereidLaunch(plan.repository, plan.ports, ...SERVER_FLAGS);
  const host = [process.execPath, fileURLToPath(new URL('host.js', import.meta.url)), JSON.stringify(plan)];
  return new Command(plan.place === 'command' ? launch : { ...launch, command: host }, plan.ports);
}

async function keepBusy(
  connections: ClientConnections,
  repository: Repository,
  traffic: Traffic,
  below: Random,
  signal: AbortSignal,
): Promise<void> {
  const keepReloading = async () => {
    while (!signal.aborted) await repository.reload(pick(repository.models, below), connections.http);
  };
  // It fails once the server is ending.
  const reloading = keepReloading().catch(() => {});
  await traffic.flow(connections, RATE, signal);
  connections.cut();
  await reloading;
}

async function judge(server: Command, { act }: TrialPlan, ledger: Ledger): Promise<string[]> {
  if (server.status === undefined) return [`it still ran ${HANG_MS / 1000} s later`];
  const expected = act === 'process.exit' ? EXIT_CODE : 0;
  // A zombie has ended. In a container, nothing may be there to reap it.
  const left = () => sessionOf(server.pid).filter(({ isZombie }) => !isZombie);
  await holdsWithin(HANG_MS, () => left().length === 0);
  return [
    ...(server.status === expected ? [] : [`it ended with ${server.status}, and not ${expected}`]),
    ...(server.output.includes('panicked at') ? ['a thread panicked'] : []),
    ...left().map(({ pid }) => `it left a process running: ${commandLineOf(pid)}`),
    // An ending server may fail a request, but not answer it falsely.
    ...ledger.examples.flatMap(({ problem, text }) =>
      problem === 'wrong' || problem === 'doubled' ? `${problem}: ${text}` : [],
    ),
  ];
}
