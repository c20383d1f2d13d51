/** Throughput by the number of HTTP threads, on a model so cheap that the front end is the limit. */

import { availableParallelism } from 'node:os';
import { type Contender, compare } from '../compare.js';
import { remoteFrom, startGenerators } from '../contender.js';
import { Host } from '../host.js';
import { digits, EXAMPLE_REPOSITORY } from '../models.js';
import type { Run } from '../suite.js';

const CALLERS = 256;
const BATCH_SIZE = 32;

function threadCounts(): number[] {
  const most = Math.max(2, availableParallelism());
  return [...[1, 2, 4, 8, 16, 32].filter((count) => count < most), most];
}

export async function threads(run: Run): Promise<void> {
  const workload = { ...(await digits(run)).workload, callers: CALLERS };
  const options = {
    modelRepository: EXAMPLE_REPOSITORY,
    models: workload.models,
    backendConfig: { onnxruntime: { 'default-max-batch-size': String(BATCH_SIZE) } },
  };
  const generators = startGenerators(run.processes);
  const contenders: Contender[] = [];
  for (const httpThreadCount of threadCounts()) {
    const server = await Host.start(run.processes, 'nereid', options, { httpThreadCount });
    const name = `\`--http-thread-count=${httpThreadCount}\``;
    contenders.push(await remoteFrom(generators, name, server, 'HTTP JSON', workload));
  }
  run.show({
    title: `**digits**, HTTP JSON, ${CALLERS} callers, who share the server's cores`,
    columns: ['rowsPerSecond', 'rateRatio', 'cpuMicrosecondsPerRow', 'coresUsed', 'p99Ms'],
    rows: await compare(contenders, run),
  });
}
