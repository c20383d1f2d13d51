/** An app that embeds the library, and ends as its plan says. It is also the code of its own worker thread. */

import { once } from 'node:events';
import { setTimeout } from 'node:timers/promises';
import { isMainThread, type MessagePort, parentPort, Worker, workerData } from 'node:worker_threads';
import { type AttachedServer, attachServer, createServer } from '../../ts/index.js';
import { END_SIGNAL, EXIT_CODE, type TrialPlan } from './endings.js';

interface WorkerData {
  plan: TrialPlan;
  engineId: number | undefined;
}

/** The models that the host calls. `heavy` is repeated so that ONNX Runtime is nearly always running. */
const CALLED = ['heavy', 'heavy', 'heavy', 'heavy', 'ensemble', 'decoupled'];
const REQUEST = { inputs: { x: { data: new Float32Array(16), shape: [1, 16] } } };

function create({ repository }: TrialPlan) {
  return createServer({
    modelRepository: repository,
    modelControlMode: 'explicit',
    models: ['*'],
    allowClientShm: true,
  });
}

/** Opens the ports and calls models itself, until it is closed. */
async function serve(
  server: AttachedServer,
  { act, ports, milliseconds }: TrialPlan,
  cue: Promise<unknown>,
): Promise<void> {
  let isClosing = false;
  const unlessClosing = (error: unknown) => {
    if (!isClosing) throw error;
  };
  const keepCalling = async (model: string) => {
    for (;;) for await (const _ of server.stream(model, REQUEST));
  };
  for (const model of CALLED) keepCalling(model).catch(unlessClosing);
  server
    .listen({ httpAddress: '127.0.0.1', httpPort: ports.http, grpcPort: ports.grpc, httpThreadCount: 2 })
    .catch(unlessClosing);
  if (act !== 'close' && act !== 'close with a timeout') return;
  await cue;
  isClosing = true;
  await server.close(act === 'close' ? {} : { timeoutMs: milliseconds });
}

async function runMain(plan: TrialPlan): Promise<void> {
  const cue = once(process, END_SIGNAL);
  if (plan.act === 'process.exit') void cue.then(() => process.exit(EXIT_CODE));
  if (plan.place === 'main thread') return serve(await create(plan), plan, cue);

  // With an owning worker, this thread never loads the addon.
  const owner = plan.place === 'attached worker' ? await create(plan) : undefined;
  const data: WorkerData = { plan, engineId: owner?.engineId };
  const worker = new Worker(new URL(import.meta.url), { workerData: data });
  void cue.then(() => (plan.act === 'terminate' ? void worker.terminate() : worker.postMessage('now')));
  await once(worker, 'exit');
  await setTimeout(plan.milliseconds);
  // The models must outlive a thread that only used them.
  await owner?.infer('ensemble', REQUEST);
  await owner?.close();
}

async function runWorker({ plan, engineId }: WorkerData): Promise<void> {
  const cue = once(parentPort as MessagePort, 'message');
  if (plan.act === 'thread exit') void cue.then(() => process.exit());
  await serve(engineId === undefined ? await create(plan) : attachServer(engineId), plan, cue);
}

await (isMainThread ? runMain(JSON.parse(process.argv[2] as string)) : runWorker(workerData));
