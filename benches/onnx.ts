/** On the CPU: Nereid against the bare runtime, and against a plain `node:http` server that calls it. */

import { mkdir, symlink } from 'node:fs/promises';
import { join } from 'node:path';
import { messageOf } from '../ts/errors.js';
import { PACKAGE_ROOT, require } from '../ts/package.js';
import { compare, type Timing } from './compare.js';
import { type Contender, ServerProcess } from './contender.js';
import { download } from './download.js';
import type { Request, Sample, Workload } from './workload.js';

const [CALLERS, BATCH_SIZE, REQUESTS, CHECKED] = [64, 32, 256, 8];

/** The same sequence of integers below `limit` on every run. */
function seeded(): (limit: number) => number {
  let state = 1;
  return (limit) => {
    state = (state * 48271) % 2147483647;
    return state % limit;
  };
}

function digits(): Workload {
  const next = seeded();
  const image = (): Request => ({
    pixels: { datatype: 'FP32', shape: [1, 64], data: Float32Array.from({ length: 64 }, () => next(17)) },
  });
  return {
    title: 'digits: a model that costs next to nothing',
    repository: join(PACKAGE_ROOT, 'model_repository'),
    model: 'digits',
    output: 'probabilities',
    batchSize: BATCH_SIZE,
    callers: CALLERS,
    requests: Array.from({ length: REQUESTS }, image),
  };
}

async function miniLm(repository: string): Promise<Workload> {
  await mkdir(join(repository, 'minilm/1'), { recursive: true });
  await symlink(await download('Xenova/all-MiniLM-L6-v2', 'onnx/model.onnx'), join(repository, 'minilm/1/model.onnx'));
  const next = seeded();
  const sentence = (): Request => {
    const length = 8 + next(25);
    const tokens = (value: () => number): Sample => ({
      datatype: 'INT64',
      shape: [1, length],
      data: BigInt64Array.from({ length }, () => BigInt(value())),
    });
    return { input_ids: tokens(() => next(30_000)), attention_mask: tokens(() => 1), token_type_ids: tokens(() => 0) };
  };
  return {
    title: 'all-MiniLM-L6-v2: 8 to 32 tokens',
    repository,
    model: 'minilm',
    output: 'last_hidden_state',
    batchSize: BATCH_SIZE,
    callers: CALLERS,
    requests: Array.from({ length: REQUESTS }, sentence),
  };
}

function hasPeers(): boolean {
  try {
    return Boolean(require.resolve('onnxruntime-node'));
  } catch {
    console.info('onnxruntime-node is not installed, so Nereid is measured alone');
    return false;
  }
}

async function run(workload: Workload, withPeers: boolean, timing: Timing): Promise<void> {
  await ServerProcess.using(async (startOn) => {
    const start = (kind: Parameters<typeof startOn>[0]) => startOn(kind, workload);
    const nereid = await start('nereid');
    const peers = async () => [
      (await start('plain')).overHttp('node:http + onnxruntime-node, JSON', 'JSON'),
      (await start('bareSingle')).inProcess('bare runtime, batches of 1'),
      (await start('bareBatched')).inProcess(`bare runtime, batches of ${workload.batchSize}`),
    ];
    const contenders: Contender[] = [
      ...(withPeers ? await peers() : []),
      nereid.overHttp('Nereid, HTTP JSON', 'JSON'),
      nereid.overHttp('Nereid, HTTP binary', 'binary'),
      nereid.inProcess('Nereid, library'),
    ];
    const answers: number[][] = [];
    for (const request of workload.requests.slice(0, CHECKED)) {
      answers.push((await contenders[0]?.answer?.(request)) ?? []);
    }
    await compare(workload, contenders, { answers, tolerance: 1e-4 }, timing);
  });
}

export async function benchOnnx(scratch: string, timing: Timing): Promise<void> {
  const withPeers = hasPeers();
  await run(digits(), withPeers, timing);
  const embedding = await miniLm(scratch).catch((error) => {
    console.info(`\nMiniLM is skipped, since it could not be fetched: ${messageOf(error)}`);
  });
  if (embedding) await run(embedding, withPeers, timing);
}
