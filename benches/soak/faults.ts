/** The faults that a soak injects while the server serves. Each ends once the server has recovered. */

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
import { ClientConnections } from './connections.js';
import type { Ledger } from './ledger.js';
import { END_THREAD, type Model, type Repository } from './repository.js';
import type { Traffic } from './traffic.js';

export interface SoakContext {
  server: Command;
  repository: Repository;
  ledger: Ledger;
  traffic: Traffic;
  /** Connections that stay open for the whole run, so that no fault can hide a request that was lost on them. */
  connections: ClientConnections;
  below: Random;
}

export interface Fault {
  kind: string;
  cause(): Promise<void>;
}

export const PATIENCE_MS = 60_000;
/** The longest delay from the start of a burst to a fault, which is about as long as a burst takes. */
const MOST_MS_INTO_BURST = 6;

export function allFaults(context: SoakContext): Fault[] {
  const { models, languageModel } = context.repository;
  const withWorkers = models.filter(({ worker }) => worker);
  return [
    ...models.map((model) => ({ kind: 'reloads', cause: () => reload(context, model) })),
    ...(languageModel
      ? [{ kind: 'reloads', cause: () => context.repository.reload(languageModel, context.connections.http) }]
      : []),
    ...withWorkers.map((model) => ({ kind: 'killed processes', cause: () => killWorker(context, model) })),
    { kind: 'ended threads', cause: () => endThread(context) },
    ...Array(3).fill({ kind: 'dropped clients', cause: () => dropClient(context) }),
    ...Array(3).fill({ kind: 'broken bodies', cause: () => breakBodies(context) }),
  ];
}

/** Reloads a model. That may end its sequences, and must fail no other request. */
function reload({ repository, ledger, connections }: SoakContext, model: Model): Promise<void> {
  const ended = model.kind === 'sequence' ? [model.name] : [];
  return ledger.allowingError(ended, /must specify the START flag/, () => repository.reload(model, connections.http));
}

function killWorker(context: SoakContext, model: Model): Promise<void> {
  const { server, ledger, traffic, connections, below } = context;
  const workers = () =>
    sessionOf(server.pid)
      .filter(({ pid, parent }) => parent === server.pid && model.worker?.test(commandLineOf(pid)))
      .map(({ pid }) => pid);
  return ledger.allowingError([model.name], /SIGKILL/, async () => {
    // One that a reload has replaced may still be ending.
    if (!(await holdsWithin(PATIENCE_MS, () => workers().length === 1)))
      throw new Error(`${model.name} has ${workers().length} worker processes, and should have one`);
    const [pid] = workers() as [number];
    traffic.burst(connections, model);
    await setTimeout(below(MOST_MS_INTO_BURST));
    process.kill(pid, 'SIGKILL');
    await holdsWithin(PATIENCE_MS, () => !commandLineOf(pid));
    await awaitRecovery(context, model);
  });
}

function endThread(context: SoakContext): Promise<void> {
  const { repository, ledger, traffic, connections } = context;
  const model = repository.named('script');
  return ledger.allowingError([model.name, 'ensemble'], /its thread (has )?stopped/, async () => {
    traffic.burst(connections, model);
    await traffic.probe(connections, model, END_THREAD);
    await awaitRecovery(context, model);
  });
}

async function awaitRecovery({ traffic, connections }: SoakContext, model: Model): Promise<void> {
  if (!(await holdsWithin(PATIENCE_MS, () => traffic.probe(connections, model))))
    throw new Error(`${model.name} did not recover from the loss of its worker`);
}

/** Has a new client call every model and then drop its connections. */
async function dropClient({ server, repository, ledger, traffic, below }: SoakContext): Promise<void> {
  const doomed = new ClientConnections(server.ports, ledger);
  await doomed.open();
  for (const model of repository.models) traffic.burst(doomed, model);
  await setTimeout(below(MOST_MS_INTO_BURST));
  doomed.cut();
}

/** Sends two broken requests: one whose connection is reset partway, and one whose JSON is cut off. */
async function breakBodies({ server, connections, below }: SoakContext): Promise<void> {
  const whole = prepareHttp(ENCODINGS['HTTP JSON'], 'mixed', row(Array(1000).fill(0)));
  const socket = connect(server.ports.http, '127.0.0.1');
  await once(socket, 'connect');
  socket.write(whole.subarray(0, below(whole.length)));
  await setTimeout(below(MOST_MS_INTO_BURST));
  socket.resetAndDestroy();

  const json = whole.subarray(whole.indexOf('{'));
  const reply = await connections.http
    .post('/v2/models/mixed/infer', json.subarray(0, below(json.length)))
    .then(() => 'an answer', messageOf);
  if (!reply.startsWith('400')) throw new Error(`JSON that was cut short got ${reply}`);
}
