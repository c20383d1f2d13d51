/** Real models through HTTP, against the bare runtime at its best batch size. */

import { join } from 'node:path';
import { type Contender, compare } from '../compare.js';
import { remote } from '../contender.js';
import { Host } from '../host.js';
import { addModel, FP32_TOLERANCE, miniLmAtLength, needOnnxRuntime, type OnnxWorkload } from '../models.js';
import { exportNetwork } from '../networks.js';
import { pythonOf, torchEnvironment } from '../python.js';
import { medianOf } from '../report.js';
import type { Run } from '../suite.js';
import { cycle, inBatches } from '../workload.js';

const TOKENS = 32;
const IMAGES = 16;

export async function minilm(run: Run): Promise<void> {
  await againstBare(run, `**all-MiniLM-L6-v2**, ${TOKENS} tokens`, await miniLmAtLength(TOKENS), [1, 4, 8, 16, 32]);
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
  await againstBare(run, '**ResNet-50**, ONNX', { model, workload }, [1, 2, 4, 8]);
}

async function againstBare(run: Run, title: string, { model, workload }: OnnxWorkload, sizes: number[]): Promise<void> {
  const { processes } = run;
  const batches = (host: Host, size: number, detail = '') =>
    host.inProcess(`bare runtime, batches of ${size}${detail}`, { ...inBatches(workload, size), callers: 1 });

  const bare = await Host.start(processes, 'bare', model);
  const candidates: Contender[] = [];
  for (const size of sizes) candidates.push(await batches(bare, size));
  const swept = await compare(candidates, { ...run, seconds: run.seconds / 2 });
  run.show({ title: `${title}, by batch size`, columns: ['cpuMicrosecondsPerRow', 'rowsPerSecond'], rows: swept });
  const costs = swept.map((row) => medianOf(row, 'cpuMicrosecondsPerRow'));
  const best = costs.indexOf(Math.min(...costs));
  const size = cycle(sizes, best);

  const modelRepository = join(run.scratch, 'served');
  await addModel(modelRepository, cycle(workload.models, 0), '', model.file);
  const backendConfig = { onnxruntime: { 'default-max-batch-size': String(size), intra_op_thread_count: '1' } };
  const tuned = await Host.start(processes, 'nereid', { modelRepository, backendConfig });
  const untuned = await Host.start(processes, 'nereid', { modelRepository });
  // The best is timed again, since the least of several noisy figures is too low.
  const loaded = [
    cycle(candidates, best),
    // Its pool's threads spin while they wait, which one thread does not.
    await batches(await Host.start(processes, 'bare', { ...model, threads: 1 }), size, ', 1 thread'),
    remote(`Nereid, batches up to ${size}, 1 thread an instance, HTTP binary`, tuned, 'HTTP binary', workload),
    remote(`Nereid, batches up to ${size}, 1 thread an instance, HTTP JSON`, tuned, 'HTTP JSON', workload),
    remote('Nereid, no settings, HTTP binary', untuned, 'HTTP binary', workload),
  ];
  run.show({
    title: `${title}, ${workload.callers} callers`,
    columns: ['cpuMicrosecondsPerRow', 'cpuRatio', 'rowsPerSecond', 'p99Ms'],
    rows: await compare(loaded, run),
  });

  const alone = [
    await batches(bare, 1),
    remote('Nereid, HTTP binary', untuned, 'HTTP binary', { ...workload, callers: 1 }),
  ];
  run.show({ title: `${title}, one caller`, columns: ['p50Ms', 'p50Ratio', 'p99Ms'], rows: await compare(alone, run) });
}
