/**
 * What only a real GPU can show. It uses node:test, so that it runs from a bundle, which has no vitest.
 * With `--rehearse`, the checks that do not need a GPU's pools run on the CPU.
 */

import assert from 'node:assert/strict';
import { mkdir, mkdtemp, rm, writeFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { type TestContext, test } from 'node:test';
import { exportNetwork, NETWORKS } from '../../benches/networks.js';
import { relativeError, type Sample, toNumbers } from '../../benches/workload.js';
import { createServer, type ServerOptions } from '../../ts/index.js';
import { SILENT } from '../../ts/logger.js';
import type { Gpu } from '../../ts/native/addon.js';
import { Engine } from '../../ts/native/engine.js';

interface Statistics {
  model_stats: [{ inference_count: number; execution_count: number }];
  memory_pools: { miss_count: number }[];
}

const rehearsing = process.argv.includes('--rehearse');
const needsGpu = { skip: (rehearsing || !(await hasGpu())) && 'not run on a GPU' };

// A GPU's convolutions round FP32 to TF32, and pick their algorithm by the batch size.
const [device, rows, tolerance] = rehearsing ? (['cpu', 2, 1e-4] as const) : (['cuda', 16, 1e-2] as const);

/** As Nereid sees it, so that a GPU host whose Python lacks torch fails instead of skipping. */
async function hasGpu(): Promise<boolean> {
  const pools = { pinnedPoolBytes: 0, defaultDevicePoolBytes: 0, devicePools: [] };
  const engine = Engine.create({ description: '', maxInputSize: 0, ...pools }, SILENT);
  return (await engine.result<Gpu[]>(engine.port.listGpus()).finally(() => engine.detach())).length > 0;
}

async function scratch(context: TestContext): Promise<string> {
  const folder = await mkdtemp(join(tmpdir(), 'nereid-gpu-'));
  context.after(() => rm(folder, { recursive: true, force: true }));
  return folder;
}

async function serve(context: TestContext, options: ServerOptions) {
  const server = await createServer({ ...options, logger: { ...console, debug() {} } });
  context.after(() => server.close());
  const { httpPort } = await server.listen({ httpAddress: '127.0.0.1', httpPort: 0 });
  const statistics = async () =>
    (await (await fetch(`http://127.0.0.1:${httpPort}/v2/models/stats`)).json()) as Statistics;
  return { server, statistics };
}

for (const model of NETWORKS) {
  test(`TorchScript ${model} matches Python's torch, in batches`, rehearsing ? {} : needsGpu, async (context) => {
    const repository = await scratch(context);
    const { requests, answers } = await exportNetwork({
      repository,
      model,
      device,
      precision: 'FP32',
      rows,
      instances: 2,
    });
    const [first = [], second = []] = answers;
    assert.ok(relativeError(first, second) > 5 * tolerance, "two rows' answers must differ, or a mix-up would pass");
    const { server, statistics } = await serve(context, { modelRepository: repository });
    assert.deepEqual(
      server.models[0]?.instances,
      Array(2).fill(rehearsing ? { kind: 'cpu' } : { kind: 'gpu', gpu: 0 }),
    );

    // Each wave leaves out one more row, so that neighbours and batch sizes keep changing.
    const calls = requests.flatMap((_, wave) => [...requests.entries()].slice(wave));
    const errors = await Promise.all(
      calls.map(async ([row, inputs]) => {
        const { outputs } = await server.infer(model, { inputs });
        return relativeError(toNumbers(outputs.output as Sample), answers[row] ?? []);
      }),
    );
    context.diagnostic(`the largest relative error of ${errors.length} answers is ${Math.max(...errors)}`);
    assert.ok(Math.max(...errors) <= tolerance);
    const [{ inference_count, execution_count }] = (await statistics()).model_stats;
    assert.ok(execution_count < inference_count, 'requests were batched');
  });
}

for (const exhausted of [false, true]) {
  const name = `overlapping copies keep each caller's bytes, with ${exhausted ? 'exhausted' : 'ample'} pools`;
  test(name, needsGpu, async (context) => {
    const repository = await scratch(context);
    await mkdir(join(repository, 'echo/1'), { recursive: true });
    const config = `
      backend: "identity"
      max_batch_size: 8
      input { name: "x" data_type: TYPE_INT32 dims: -1 }
      output { name: "y" data_type: TYPE_INT32 dims: -1 }
      instance_group { kind: KIND_GPU count: 2 gpus: 0 }`;
    await writeFile(join(repository, 'echo/config.pbtxt'), config);
    const tiny = { pinnedMemoryPoolByteSize: 4096, cudaMemoryPoolByteSize: { 0: 4096 } };
    const { server, statistics } = await serve(context, { modelRepository: repository, ...(exhausted && tiny) });

    const call = async (caller: number) => {
      for (let turn = 0; turn < 20; turn++) {
        const data = new Int32Array(50_000 * (1 + (turn % 3))).map((_, index) => index * 4096 + caller * 32 + turn);
        const { outputs } = await server.infer('echo', { inputs: { x: { data, shape: [1, data.length] } } });
        assert.deepEqual(outputs.y?.data, data);
      }
    };
    await Promise.all(Array.from({ length: 64 }, (_, caller) => call(caller)));
    const missed = (await statistics()).memory_pools.map(({ miss_count }) => miss_count > 0);
    assert.deepEqual(missed, [exhausted, exhausted]);
  });
}
