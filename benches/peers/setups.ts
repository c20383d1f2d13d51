/** The servers that run mnist_cnn, each in the setups that its own documentation suggests. */

import { mkdir, symlink, writeFile } from 'node:fs/promises';
import { availableParallelism } from 'node:os';
import { join } from 'node:path';
import type { Ports, WireFormat } from '../clients/remote.js';
import { type Launch, nereidLaunch } from '../command.js';
import { addModel } from '../models.js';
import { pythonOf, runPython, script } from '../python.js';

export interface LaunchContext {
  /** An empty folder, which is the server's working directory. */
  folder: string;
  environment: string;
  modelFile: string;
  ports: Ports;
}

export interface Setup {
  description: string;
  /** The number of torch threads in each worker. By default, one for each core. */
  threads?: number;
  launch(context: LaunchContext): Promise<Launch>;
}

export interface Peer {
  name: string;
  /** The name of the peer's requirements file in benches/python/peers. Nereid has none. */
  requirements?: string;
  wires: WireFormat[];
  setups: Setup[];
}

export const MODEL = 'mnist_cnn';

const CORES = availableParallelism();
/** The batch size: half the callers, so that one batch can fill while another runs. */
const MAX_BATCH_SIZE = 32;
/** The batching delay for servers that form no batch without one. */
const BATCH_WAIT_SECONDS = 0.002;
const V2_READY = `/v2/models/${MODEL}/ready`;

const MNIST_CONFIG = `
  platform: "pytorch_libtorch"
  max_batch_size: 100
  input { name: "input__0" data_type: TYPE_FP32 dims: [1, 28, 28] }
  output { name: "output__0" data_type: TYPE_FP32 dims: [10] }`;

const pythonCommand = ({ environment }: LaunchContext, ...args: (string | number)[]) => [
  pythonOf(environment),
  ...args.map(String),
];

/** The two setups to try: one worker with all the cores, and one worker for each core. */
function byWorkers(noun: string, launch: (context: LaunchContext, workers: number) => Promise<Launch>): Setup[] {
  return [
    { description: `1 ${noun}`, launch: (context) => launch(context, 1) },
    { description: `${CORES} ${noun}s of 1 thread`, threads: 1, launch: (context) => launch(context, CORES) },
  ];
}

function gunicorn(description: string, ...workers: string[]): Setup {
  // With these, every worker is ready when one is, and none is replaced for having been paused.
  const flags = [...workers, '--preload', '--timeout=0'];
  const launch = async (context: LaunchContext) => ({
    command: pythonCommand(
      context,
      '-m',
      'gunicorn',
      `--bind=127.0.0.1:${context.ports.http}`,
      ...flags,
      'with_django',
    ),
    readyPath: '/health',
    // gunicorn keeps a control socket in the home folder.
    env: { HOME: context.folder, XDG_RUNTIME_DIR: context.folder },
  });
  return { description, threads: 1, launch };
}

async function pyTriton(context: LaunchContext, instances: number): Promise<Launch> {
  const { http, grpc } = context.ports;
  const findLibraries = 'import sysconfig; print(sysconfig.get_config_var("LIBDIR"))';
  return {
    command: pythonCommand(context, script('peers/with_pytriton.py'), http, grpc, instances, MAX_BATCH_SIZE),
    readyPath: V2_READY,
    // Triton's Python backend links against libpython.
    env: { LD_LIBRARY_PATH: await runPython(pythonOf(context.environment), '-c', findLibraries) },
  };
}

/** Launches MLServer. With no workers, the model runs in the server's own process. */
async function mlServer({ folder, environment, ports }: LaunchContext, workers: number): Promise<Launch> {
  const server = {
    host: '127.0.0.1',
    http_port: ports.http,
    grpc_port: ports.grpc,
    parallel_workers: workers,
    metrics_endpoint: null,
    debug: false,
    gzip_enabled: false,
  };
  const model = {
    name: MODEL,
    implementation: 'with_mlserver.Runtime',
    max_batch_size: MAX_BATCH_SIZE,
    max_batch_time: BATCH_WAIT_SECONDS,
  };
  await mkdir(join(folder, MODEL));
  await writeFile(join(folder, 'settings.json'), JSON.stringify(server));
  await writeFile(join(folder, MODEL, 'model-settings.json'), JSON.stringify(model));
  return { command: [join(environment, 'bin/mlserver'), 'start', folder], readyPath: V2_READY };
}

async function litServe(context: LaunchContext, workers: number): Promise<Launch> {
  const settings = [context.ports.http, workers, MAX_BATCH_SIZE, BATCH_WAIT_SECONDS];
  return { command: pythonCommand(context, script('peers/with_litserve.py'), ...settings), readyPath: '/health' };
}

async function nereid({ folder, modelFile, ports }: LaunchContext, instances: number): Promise<Launch> {
  const oneThreadEach = `
    instance_group { count: ${instances} kind: KIND_CPU }
    parameters { key: "INTRA_OP_THREAD_COUNT" value { string_value: "1" } }`;
  await addModel(folder, MODEL, instances > 1 ? MNIST_CONFIG + oneThreadEach : MNIST_CONFIG);
  await symlink(modelFile, join(folder, MODEL, '1/model.pt'));
  return nereidLaunch(folder, ports);
}

export const NEREID: Peer = { name: 'Nereid', wires: ['HTTP binary', 'gRPC'], setups: byWorkers('instance', nereid) };

export const PEERS: Peer[] = [
  {
    name: 'Django',
    requirements: 'django',
    wires: ['HTTP raw bytes'],
    setups: [
      gunicorn(`${2 * CORES + 1} sync workers`, `--workers=${2 * CORES + 1}`),
      gunicorn(`${CORES} gthread workers`, `--workers=${CORES}`, '--threads=2'),
    ],
  },
  {
    name: 'PyTriton',
    requirements: 'pytriton',
    wires: ['HTTP binary', 'gRPC'],
    setups: byWorkers('instance', pyTriton),
  },
  {
    name: 'MLServer',
    requirements: 'mlserver',
    wires: ['HTTP JSON', 'gRPC'],
    setups: [
      { description: 'no worker pool', launch: (context) => mlServer(context, 0) },
      { description: `${CORES} workers of 1 thread`, threads: 1, launch: (context) => mlServer(context, CORES) },
    ],
  },
  { name: 'LitServe', requirements: 'litserve', wires: ['HTTP base64 in JSON'], setups: byWorkers('worker', litServe) },
];
