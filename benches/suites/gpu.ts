/** On a GPU: Nereid under load against bare graph replay and a serial loop, and one caller with and without graphs. */

import { availableParallelism } from 'node:os';
import { join } from 'node:path';
import { pythonCommand } from '../../ts/backends/discovery/python-packages.js';
import { type Contender, compare } from '../compare.js';
import { remoteFrom, startGenerators } from '../contender.js';
import { Host } from '../host.js';
import { type Device, exportNetwork, type Network } from '../networks.js';
import { Processes } from '../processes.js';
import { runPython, script } from '../python.js';
import type { Run, Suite } from '../suite.js';
import type { Workload } from '../workload.js';

const SETUPS = {
  // Enough callers to fill both instances' pipelines, with batches still waiting.
  cuda: { precision: 'FP16', rows: 32, instances: 2, callers: 256, tolerance: 2e-2 },
  cpu: { precision: 'FP32', rows: 2, instances: 1, callers: 4, tolerance: 1e-4 },
} as const;

/** The number of HTTP threads, which leaves most cores to the load generators and the engine. */
const HTTP_THREADS = Math.min(8, Math.max(2, availableParallelism() >> 2));

export function gpuSuite(model: Network, device: Device): Suite {
  const { precision, rows, instances, callers, tolerance } = SETUPS[device];
  return async (run) => {
    const options = { repository: run.scratch, model, device, precision, rows, instances };
    const exported = await exportNetwork({ ...options, file: 'model.pt' });
    const answers = exported.answers.map((answer) => Float32Array.from(answer));
    const workload = { ...exported, models: [model], output: 'output', callers, answers, tolerance };
    const title = `**${model}**, TorchScript, ${precision}`;

    const baseline = (method: string, name: string): Contender => {
      const args = [script('baseline.py'), method, join(run.scratch, model), device];
      const measure = async (seconds: number) => ({
        rowsPerSecond: Number(await runPython(pythonCommand(), ...args, seconds)),
      });
      return { name, measure };
    };
    const baselines = [
      ...(device === 'cuda' ? [baseline('replay', 'bare graph replay')] : []),
      baseline('serial', 'serial copy-forward-copy loop'),
    ];
    run.show({
      title: `${title}, batches of ${rows}, ${callers} callers`,
      columns: ['rowsPerSecond', 'rateRatio', 'cpuMicrosecondsPerRow', 'p99Ms'],
      rows: await Processes.using(async (processes) =>
        compare([...baselines, ...(await underLoad({ ...run, processes }, workload))], run),
      ),
    });

    const alone = { ...workload, callers: 1 };
    const contenders = [
      await (await startNereid(run, { graphs: false })).inProcess('Nereid, without graphs', alone),
      await (await startNereid(run, {})).inProcess('Nereid', alone),
    ];
    // With one caller, the ratio of rates is that of mean latencies.
    run.show({
      title: `${title}, one caller`,
      columns: ['rowsPerSecond', 'rateRatio', 'p50Ms', 'p99Ms'],
      rows: await compare(contenders, run),
    });
  };
}

function startNereid({ processes, scratch }: Run, { graphs = true, httpThreadCount = 1 }): Promise<Host> {
  const backendConfig = { '*': { 'nereid.cuda_graphs': String(graphs) } };
  return Host.start(processes, 'nereid', { modelRepository: scratch, backendConfig }, { httpThreadCount });
}

async function underLoad(run: Run, workload: Workload): Promise<Contender[]> {
  const single = await startNereid(run, {});
  const threaded = await startNereid(run, { httpThreadCount: HTTP_THREADS });
  const generators = startGenerators(run.processes);
  const threadedName = `Nereid, HTTP binary, ${HTTP_THREADS} HTTP threads`;
  return [
    await single.inProcess('Nereid, library', workload),
    await remoteFrom(generators, 'Nereid, HTTP binary, 1 HTTP thread', single, 'HTTP binary', workload),
    await remoteFrom(generators, threadedName, threaded, 'HTTP binary', workload),
    await remoteFrom(generators, 'Nereid, gRPC', threaded, 'gRPC', workload),
  ];
}
