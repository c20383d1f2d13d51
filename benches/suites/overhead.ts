/** What serving costs when the model costs next to nothing. */

import { compare } from '../compare.js';
import { remote } from '../contender.js';
import { Host } from '../host.js';
import { digits, EXAMPLE_REPOSITORY } from '../models.js';
import { hasOnnxRuntime } from '../onnxruntime.js';
import type { Run } from '../suite.js';
import { inBatches } from '../workload.js';

const BATCH_SIZE = 32;

export async function overhead(run: Run): Promise<void> {
  const { model, workload } = await digits(run);
  const others = async () => {
    const plain = await Host.start(run.processes, 'plain', model);
    const bare = await Host.start(run.processes, 'bare', model);
    const batches = (size: number) =>
      bare.inProcess(`bare runtime, batches of ${size}`, { ...inBatches(workload, size), callers: 1 });
    return [
      remote('node:http + onnxruntime-node, JSON', plain, 'HTTP JSON', workload),
      await batches(1),
      await batches(BATCH_SIZE),
    ];
  };
  const nereid = await Host.start(run.processes, 'nereid', {
    modelRepository: EXAMPLE_REPOSITORY,
    models: workload.models,
    backendConfig: { onnxruntime: { 'default-max-batch-size': String(BATCH_SIZE) } },
  });
  const contenders = [
    ...(hasOnnxRuntime() ? await others() : []),
    ...(['HTTP JSON', 'HTTP binary', 'gRPC'] as const).map((wire) => remote(`Nereid, ${wire}`, nereid, wire, workload)),
    await nereid.inProcess('Nereid, library', workload),
  ];
  run.show({
    title: `**digits**, a model that costs next to nothing, ${workload.callers} callers`,
    columns: ['rowsPerSecond', 'rateRatio', 'cpuMicrosecondsPerRow', 'p99Ms'],
    rows: await compare(contenders, run),
  });
}
