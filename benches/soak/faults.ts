/** What is done to the server while it serves. Each fault ends once the server is over it. */

import { once } from 'node:events';
import { connect } from 'node:net';
import { setTimeout } from 'node:timers/promises';
import { messageOf } from '../../ts/base/errors.js';
import { ENCODINGS } from '../clients/encodings.js';
import { prepareHttp } from '../clients/http.js';
import type { Command } from '../command.js';
import { commandLineOf, sessionOf } from '../proc.js';
import { holdsWithin } from '../program.js';
import { row } from '../synthetic.js';
import type { Random } from '../workload.js';
import type { Ledger } from './ledger.js';
import { Lines } from './lines.js';
import { END_THREAD, type Model, type Repository } from './repository.js';
import type { Traffic } from './traffic.js';

export interface Scene {
  server: Command;
  repository: Repository;
  ledger: Ledger;
  traffic: Traffic;
  /** They stay open for the whole run, so no fault can hide a request that was lost on them. */
  lines: Lines;
  below: Random;
}

export interface Fault {
  kind: string;
  cause(): Promise<void>;
}

export const PATIENCE_MS = 60_000;
/** About as long as a burst takes. */
const MOST_MS_INTO_BURST = 6;

export function allFaults(scene: Scene): Fault[] {
  const { models } = scene.repository;
  const withWorkers = models.filter(({ worker }) => worker);
  return [
    ...models.map((model) => ({ kind: 'reloads', cause: () => reload(scene, model) })),
    ...withWorkers.map((model) => ({ kind: 'killed processes', cause: () => killWorker(scene, model) })),
    { kind: 'ended threads', cause: () => endThread(scene) },
    ...Array(3).fill({ kind: 'dropped clients', cause: () => dropClient(scene) }),
    ...Array(3).fill({ kind: 'broken bodies', cause: () => breakBodies(scene) }),
  ];
}

/** It may end sequences, and must cost nothing else. */
function reload({ repository, ledger, lines }: Scene, model: Model): Promise<void> {
  const ended = model.kind === 'sequence' ? [model.name] : [];
  return ledger.excusing(ended, /must specify the START flag/, () => repository.reload(model, lines.http));
}

function killWorker(scene: Scene, model: Model): Promise<void> {
  const { server, ledger, traffic, lines, below } = scene;
  const workers = () =>
    sessionOf(server.pid)
      .filter(({ pid, parent }) => parent === server.pid && model.worker?.test(commandLineOf(pid)))
      .map(({ pid }) => pid);
  return ledger.excusing([model.name], /SIGKILL/, async () => {
    // One that a reload has replaced may still be ending.
    if (!(await holdsWithin(PATIENCE_MS, () => workers().length === 1)))
      throw new Error(`${model.name} has ${workers().length} worker processes, and should have one`);
    const [pid] = workers() as [number];
    traffic.burst(lines, model);
    await setTimeout(below(MOST_MS_INTO_BURST));
    process.kill(pid, 'SIGKILL');
    await holdsWithin(PATIENCE_MS, () => !commandLineOf(pid));
    await awaitRecovery(scene, model);
  });
}

function endThread(scene: Scene): Promise<void> {
  const { repository, ledger, traffic, lines } = scene;
  const model = repository.named('script');
  return ledger.excusing([model.name, 'ensemble'], /its thread (has )?stopped/, async () => {
    traffic.burst(lines, model);
    await traffic.probe(lines, model, END_THREAD);
    await awaitRecovery(scene, model);
  });
}

async function awaitRecovery({ traffic, lines }: Scene, model: Model): Promise<void> {
  if (!(await holdsWithin(PATIENCE_MS, () => traffic.probe(lines, model))))
    throw new Error(`${model.name} did not recover from the loss of its worker`);
}

/** A client calls every model, and vanishes. */
async function dropClient({ server, repository, ledger, traffic, below }: Scene): Promise<void> {
  const doomed = new Lines(server.ports, ledger);
  await doomed.open();
  for (const model of repository.models) traffic.burst(doomed, model);
  await setTimeout(below(MOST_MS_INTO_BURST));
  doomed.cut();
}

/** A request that stops partway as its connection is reset, and one whose JSON does. */
async function breakBodies({ server, lines, below }: Scene): Promise<void> {
  const whole = prepareHttp(ENCODINGS['HTTP JSON'], 'mixed', row(Array(1000).fill(0)));
  const socket = connect(server.ports.http, '127.0.0.1');
  await once(socket, 'connect');
  socket.write(whole.subarray(0, below(whole.length)));
  await setTimeout(below(MOST_MS_INTO_BURST));
  socket.resetAndDestroy();

  const json = whole.subarray(whole.indexOf('{'));
  const reply = await lines.http
    .post('/v2/models/mixed/infer', json.subarray(0, below(json.length)))
    .then(() => 'an answer', messageOf);
  if (!reply.startsWith('400')) throw new Error(`JSON that was cut short got ${reply}`);
}
