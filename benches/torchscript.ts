/** On a GPU: Nereid under load against a serial loop and bare graph replay, and one caller with and without graphs. */

import { join } from 'node:path';
import { compare, type Timing } from './compare.js';
import { type Contender, ServerProcess } from './contender.js';
import { type Device, exportNetwork, NETWORKS, runScript } from './networks.js';
import type { Workload } from './workload.js';

const SETUPS = {
  // Enough callers to fill both instances' pipelines, with batches still waiting.
  cuda: { precision: 'FP16', rows: 32, instances: 2, callers: 256, tolerance: 2e-2 },
  cpu: { precision: 'FP32', rows: 2, instances: 1, callers: 4, tolerance: 1e-4 },
} as const;

export async function benchTorchScript(repository: string, device: Device, timing: Timing): Promise<void> {
  const { precision, rows, instances, callers, tolerance } = SETUPS[device];
  for (const model of NETWORKS) {
    const { requests, answers } = await exportNetwork({
      repository,
      model,
      file: 'model.pt',
      device,
      precision,
      rows,
      instances,
    });
    const title = `${model}: TorchScript, ${precision}`;
    const workload: Workload = { title, repository, model, output: 'output', batchSize: rows, callers, requests };
    const reference = { answers: answers.slice(0, 4), tolerance };
    const baseline = (method: string, name: string): Contender => ({
      title: name,
      measure: async (seconds) => ({
        rowsPerSecond: Number(await runScript('baseline.py', method, join(repository, model), device, seconds)),
      }),
    });

    await ServerProcess.using(async (start) => {
      const nereid = await start('nereid', workload);
      const contenders = [
        ...(device === 'cuda' ? [baseline('replay', 'bare graph replay')] : []),
        baseline('serial', 'serial copy-forward-copy loop'),
        nereid.inProcess('Nereid, library'),
        nereid.overHttp('Nereid, HTTP binary', 'binary'),
      ];
      await compare({ ...workload, title: `${title}, batches of ${rows}` }, contenders, reference, timing);
    });
    await ServerProcess.using(async (start) => {
      // With one caller, the ratio of rates is that of mean latencies.
      const alone = { ...workload, title: `${title}, one row at a time`, callers: 1 };
      const contenders = [
        (await start('nereidWithoutGraphs', alone)).inProcess('Nereid, without graphs'),
        (await start('nereid', alone)).inProcess('Nereid'),
      ];
      await compare(alone, contenders, reference, timing);
    });
  }
}
