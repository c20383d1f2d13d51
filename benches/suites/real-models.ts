/** Real models with no settings, against the bare runtime on one thread at its best batch size. */

import { join } from 'node:path';
import { type Contender, compare } from '../compare.js';
import { remote } from '../contender.js';
import { Host } from '../host.js';
import { addModel, FP32_TOLERANCE, miniLmAtLength, needOnnxRuntime, type OnnxWorkload } from '../models.js';
import { exportNetwork } from '../networks.js';
import { CLASSIFIER, photoWorkload } from '../photos.js';
import { pull } from '../pull.js';
import { pythonOf, torchEnvironment } from '../python.js';
import { medianOf, type Row, turnsOf } from '../report.js';
import type { Run } from '../suite.js';
import { cycle, inBatches } from '../workload.js';

const TOKENS = 32;
const IMAGES = 16;
const IMAGE_BATCH_SIZES = [1, 2, 4, 8];

export async function minilm(run: Run): Promise<void> {
  await asTensors(run, `all-MiniLM-L6-v2 at ${TOKENS} tokens`, await miniLmAtLength(TOKENS), [1, 4, 8, 16, 32]);
}

export async function resnet(run: Run): Promise<void> {
  needOnnxRuntime();
  const repository = join(run.scratch, 'exported');
  const name = 'resnet50' as const;
  const { requests, answers } = await exportNetwork({
    repository,
    model: name,
    file: 'model.onnx',
    device: 'cpu',
    precision: 'FP32',
    rows: IMAGES,
    instances: 1,
    python: pythonOf(await torchEnvironment()),
  });
  const model = { file: join(repository, name, '1/model.onnx'), output: 'output' };
  const workload = {
    models: [name],
    output: model.output,
    callers: IMAGES,
    requests,
    answers: answers.map((answer) => Float32Array.from(answer)),
    tolerance: FP32_TOLERANCE,
  };
  await asTensors(run, 'ResNet-50', { model, workload }, IMAGE_BATCH_SIZES);
}

export async function jpeg(run: Run): Promise<void> {
  needOnnxRuntime();
  const { modelFolder, served, bare } = await photoWorkload(join(run.scratch, 'photos'));
  const modelRepository = join(run.scratch, 'pulled');
  await pull(modelFolder, modelRepository, CLASSIFIER);
  const server = await Host.start(run.processes, 'nereid', { modelRepository });
  const title = '**ResNet-50**, pulled, on JPEGs of 1280×854';
  const nereid = remote('Nereid, HTTP binary', server, 'HTTP binary', served);
  const [row] = await againstBare(run, title, bare, IMAGE_BATCH_SIZES, [nereid]);
  run.aim({ work: 'JPEG to label: CPU over the bare model', turns: turnsOf(row, 'cpuRatio'), atMost: 1.1 });
}

async function asTensors(run: Run, name: string, onnx: OnnxWorkload, sizes: number[]): Promise<void> {
  const { model, workload } = onnx;
  const title = `**${name}**`;
  const modelRepository = join(run.scratch, 'served');
  await addModel(modelRepository, cycle(workload.models, 0), '', model.file);
  const server = await Host.start(run.processes, 'nereid', { modelRepository });
  const wires = (['HTTP binary', 'HTTP JSON'] as const).map((wire) =>
    remote(`Nereid, ${wire}`, server, wire, workload),
  );
  const [binary] = await againstBare(run, title, onnx, sizes, wires);
  run.aim({ work: `${name}, as tensors: CPU over bare`, turns: turnsOf(binary, 'cpuRatio'), atMost: 1.04 });

  const lone = { ...workload, callers: 1 };
  const alone = [
    await (await Host.start(run.processes, 'bare', model)).inProcess('bare runtime, every core', lone),
    remote('Nereid, HTTP binary', server, 'HTTP binary', lone),
  ];
  const rows = await compare(alone, { ...run, seconds: run.seconds / 2 });
  run.show({ title: `${title}, one caller`, columns: ['p50Ms', 'p50Ratio', 'p99Ms'], rows });
}

/** Compares `contenders` with the bare runtime at the cheapest of the batch `sizes`, and returns their rows. */
async function againstBare(
  run: Run,
  title: string,
  { model, workload }: OnnxWorkload,
  sizes: number[],
  contenders: Contender[],
): Promise<Row[]> {
  // One thread is the cheapest, since a pool's threads spin while they wait.
  const bare = await Host.start(run.processes, 'bare', { ...model, threads: 1 });
  const candidates: Contender[] = [];
  for (const size of sizes) {
    const batches = { ...inBatches(workload, size), callers: 1 };
    candidates.push(await bare.inProcess(`bare runtime, batches of ${size}, 1 thread`, batches));
  }
  const swept = await compare(candidates, { ...run, seconds: run.seconds / 4 });
  run.show({ title: `${title}, by batch size`, columns: ['cpuMicrosecondsPerRow', 'rowsPerSecond'], rows: swept });
  const costs = swept.map((row) => medianOf(row, 'cpuMicrosecondsPerRow'));
  // The best is timed again, since the least of several noisy figures is too low.
  const rows = await compare([cycle(candidates, costs.indexOf(Math.min(...costs))), ...contenders], run);
  run.show({
    title: `${title}, ${workload.callers} callers`,
    columns: ['cpuMicrosecondsPerRow', 'cpuRatio', 'rowsPerSecond', 'p99Ms'],
    rows,
  });
  return rows.slice(1);
}
