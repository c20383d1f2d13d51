/** Starts each server in the setup and encoding that a trial finds fastest for it. */

import { mkdtemp } from 'node:fs/promises';
import { join } from 'node:path';
import type { WireFormat } from '../clients/remote.js';
import type { Command } from '../command.js';
import { type Contender, compare } from '../compare.js';
import { pausedBetweenTurns, remote } from '../contender.js';
import { FP32_TOLERANCE } from '../models.js';
import { exportNetwork } from '../networks.js';
import { freePorts } from '../ports.js';
import { needProc } from '../proc.js';
import { Processes } from '../processes.js';
import { pythonOf, script, torchEnvironment } from '../python.js';
import { medianOf, type Row } from '../report.js';
import { type Run, unlessUnavailable } from '../suite.js';
import type { Workload } from '../workload.js';
import { peerEnvironment } from './environment.js';
import { MODEL, NEREID, PEERS, type Peer, type Setup } from './setups.js';
import { startCommand, startPeer } from './start.js';

export interface TunedServer {
  /** The server and its setup, such as `Django, 5 sync workers`. */
  name: string;
  wire: WireFormat;
  /** The server's process, which is paused except while it is measured. */
  server: Command;
}

interface Trial {
  setup: Setup;
  wire: WireFormat;
  row: Row;
}

const CALLERS = 64;
const IMAGES = 256;

/** The fastest setup of each peer. It is reused by later suites, so that all of a run's figures are of one setup. */
const winners = new Map<Peer, Trial>();

const nameOf = (peer: Peer, setup: Setup) => `${peer.name}, ${setup.description}`;

export function contenderOf({ name, wire, server }: TunedServer, workload: Workload, detail = ''): Contender {
  return pausedBetweenTurns(remote(`${name}, ${wire}${detail}`, server, wire, workload), server);
}

export async function startTunedServers(
  run: Run,
): Promise<{ peers: TunedServer[]; nereid: TunedServer; workload: Workload }> {
  needProc();
  const base = await torchEnvironment();
  const { modelFile, workload } = await exportModel(run.scratch, base);
  const trials: Trial[] = [];

  const choose = async (peer: Peer) => {
    const environment = peer.requirements ? await peerEnvironment(peer.requirements, base) : base;
    const start = (processes: Processes, setup: Setup) =>
      startServer(processes, peer, setup, { scratch: run.scratch, environment, modelFile });
    const tryOut = (setup: Setup) =>
      Processes.using(async (processes) => {
        const server = await start(processes, setup);
        const contenders = peer.wires.map((wire) => remote(`${nameOf(peer, setup)}, ${wire}`, server, wire, workload));
        const rows = await compare(contenders, { seconds: run.seconds, rounds: 1 });
        return rows.map((row, index): Trial => ({ setup, wire: peer.wires[index] as WireFormat, row }));
      });
    if (!winners.has(peer)) {
      const own: Trial[] = [];
      for (const setup of peer.setups) own.push(...(await tryOut(setup)));
      const rate = ({ row }: Trial) => medianOf(row, 'rowsPerSecond');
      winners.set(peer, own.toSorted((a, b) => rate(b) - rate(a))[0] as Trial);
      trials.push(...own);
    }
    const { setup, wire } = winners.get(peer) as Trial;
    return async (): Promise<TunedServer> => {
      const server = await start(run.processes, setup);
      server.pause();
      return { name: nameOf(peer, setup), wire, server };
    };
  };

  const starts = [];
  for (const peer of PEERS.filter(({ name }) => run.peers.test(name))) {
    starts.push(await unlessUnavailable(run, peer.name, choose(peer)));
  }
  const startNereid = await choose(NEREID);
  if (trials.length > 0) {
    const title = `Every setup that was tried on ${MODEL}, for one turn of ${CALLERS} callers`;
    run.show({
      title,
      columns: ['rowsPerSecond', 'cpuMicrosecondsPerRow', 'p99Ms'],
      rows: trials.map(({ row }) => row),
    });
  }
  const peers: TunedServer[] = [];
  for (const start of starts) if (start) peers.push(await start());
  return { peers, nereid: await startNereid(), workload };
}

async function exportModel(repository: string, environment: string) {
  const { requests, answers } = await exportNetwork({
    repository,
    model: MODEL,
    file: 'model.pt',
    device: 'cpu',
    precision: 'FP32',
    rows: IMAGES,
    instances: 1,
    python: pythonOf(environment),
  });
  const workload: Workload = {
    models: [MODEL],
    output: 'output__0',
    callers: CALLERS,
    requests,
    answers: answers.map((answer) => Float32Array.from(answer)),
    tolerance: FP32_TOLERANCE,
  };
  return { modelFile: join(repository, MODEL, '1/model.pt'), workload };
}

async function startServer(
  processes: Processes,
  peer: Peer,
  { launch, threads }: Setup,
  { scratch, environment, modelFile }: Record<'scratch' | 'environment' | 'modelFile', string>,
): Promise<Command> {
  const folder = await mkdtemp(join(scratch, 'server-'));
  const ports = await freePorts();
  const own = await launch({ folder, environment, modelFile, ports });
  const env = {
    MODEL_FILE: modelFile,
    PYTHONPATH: script('peers'),
    ...(threads && { OMP_NUM_THREADS: String(threads) }),
    ...own.env,
  };
  const start = peer === NEREID ? startCommand : startPeer;
  return start({ ...own, cwd: folder, env }, { processes, scratch, environment, ports });
}
