/** On a GPU: an ingest, and queries during one. The model has seeded weights, since a GPU host may have no network. */

import { mkdir } from 'node:fs/promises';
import { join } from 'node:path';
import { pythonCommand } from '../../ts/backends/discovery/python-packages.js';
import { compare } from '../compare.js';
import { remote } from '../contender.js';
import { DURING_INGEST_TABLE, duringIngest } from '../during-ingest.js';
import { Host } from '../host.js';
import type { Device } from '../networks.js';
import { pull } from '../pull.js';
import { runPython, script } from '../python.js';
import { runPythonCached } from '../python-cache.js';
import type { Suite } from '../suite.js';
import { embeddingWorkload, INGEST, QUERIES, type TextLoad } from '../texts.js';

const MODEL = 'bert_base';

const SETUPS = {
  // A GPU's kernels round FP32 to TF32.
  cuda: { layers: 12, count: 512, load: INGEST, tolerance: 1e-2 },
  cpu: { layers: 1, count: 8, load: { ...INGEST, textsPerRequest: 4 }, tolerance: 1e-4 },
};

export function gpuIngest(device: Device): Suite {
  const { layers, count, load, tolerance } = SETUPS[device];
  return async (run) => {
    const folder = join(run.scratch, MODEL);
    await mkdir(folder);
    const args = [folder, device, layers, count, ...[load, QUERIES].map(({ words }) => words.join('-'))];
    const printed = await (device === 'cuda'
      ? runPython(pythonCommand(), script('embedder.py'), ...args)
      : runPythonCached(pythonCommand(), script('embedder.py'), args, folder));
    const [long = [], short = []]: { text: string; vector: number[] }[][] = JSON.parse(printed);
    const workloadOf = (texts: typeof long, textLoad: TextLoad) => {
      const embedded = texts.map(({ text, vector }) => ({ text, vector: Float32Array.from(vector) }));
      return { ...embeddingWorkload(MODEL, embedded, textLoad), tolerance };
    };
    const paragraphs = workloadOf(long, load);

    const modelRepository = join(run.scratch, 'pulled');
    await pull(folder, modelRepository, MODEL);
    const server = await Host.start(run.processes, 'nereid', { modelRepository });
    if (device === 'cuda' && !(await server.call('usesGpu')))
      throw new Error('the model was not placed on a GPU; run `nereid doctor` to see what ONNX Runtime lacks');
    run.show({
      title: `Ingest with **${MODEL}**, ONNX, FP32: ${load.callers} callers, ${load.textsPerRequest} paragraphs a request`,
      columns: ['rowsPerSecond', 'cpuMicrosecondsPerRow'],
      rows: await compare([remote('Nereid', server, 'OpenAI', { ...paragraphs, inWholePasses: true })], run),
    });
    const querying = duringIngest('Nereid', server, workloadOf(short, QUERIES), paragraphs);
    run.show({ ...DURING_INGEST_TABLE, rows: await compare([querying], run) });
  };
}
