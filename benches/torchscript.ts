/** On a GPU: Nereid under load against a serial copy-forward-copy loop, at the same batch size. */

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
    const { requests, answers } = await exportNetwork({ repository, model, device, precision, rows, instances });
    const title = `${model}: TorchScript, ${precision}, batches of ${rows}`;
    const workload: Workload = { title, repository, model, output: 'output', batchSize: rows, callers, requests };
    const serialLoop: Contender = {
      title: 'serial copy-forward-copy loop',
      measure: async (seconds) => ({
        rowsPerSecond: Number(await runScript('serial_loop.py', join(repository, model), device, seconds)),
      }),
    };
    const nereid = await ServerProcess.start('nereid', workload);
    const contenders = [
      serialLoop,
      nereid.inProcess('Nereid, library'),
      nereid.overHttp('Nereid, HTTP binary', 'binary'),
    ];
    await compare(workload, contenders, { answers: answers.slice(0, 4), tolerance }, timing).finally(() =>
      nereid.stop(),
    );
  }
}
