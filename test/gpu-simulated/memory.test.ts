/** The real runtimes' memory, by the simulated GPU's exact counts. */

import { join } from 'node:path';
import { expect, test } from 'vitest';
import { expectCopy, recur, together, WIDTH, writeCopier } from '../../dist/test/gpu/copiers.js';
import { onnx } from '../support/onnx.js';
import { echo, folder, model, parameter } from '../support/repository.js';
import { startOnGpu } from './vendors.js';

const MIB = 2 ** 20;
const ON_GPU = 'instance_group { kind: KIND_GPU gpus: 0 count: 1 }';

/** The server has opened the GPU and its pools, and `m` is not loaded yet. */
async function startWithCopier(runtime: string, copier: object) {
  const repository = folder(echo('opener', { config: ON_GPU }));
  await writeCopier(join(repository, 'm'), runtime, copier);
  const server = await startOnGpu(repository);
  await server.client.load('opener');
  return server;
}

test.each(['pytorch', 'onnxruntime'])('an unload of a model on %s leaves nothing', async (runtime) => {
  const { client, held } = await startWithCopier(runtime, { weightBytes: 8 * MIB, instances: 2 });
  const before = held();
  for (let load = 0; load < 2; load++) {
    await client.load('m');
    await together(4, (caller) => recur(client, 'm', 1 + (caller % 2), 16));
    expect(held().device_bytes).toBeGreaterThan(before.device_bytes + 16 * MIB);
    await client.unload('m');
    expect(held()).toEqual(before);
  }
});

test("10,000 batches through PyTorch's graphs take no more memory than the first", async () => {
  const { client, held, gpu } = await startWithCopier('pytorch', { config: parameter('nereid.batching', 'off') });
  await client.load('m');
  gpu.set('hold_kernels', 1);
  const first = together(3, () => recur(client, 'm', 1, 20));
  await expect.poll(() => gpu.read().copies_in).toBeGreaterThanOrEqual(4);
  gpu.set('hold_kernels', 0);
  await first;
  const before = { ...held(), launches: gpu.read().graph_launches };
  await together(4, () => recur(client, 'm', 1, 2500));
  // Each of the three batches in flight may come to need a buffer for its output.
  expect(held().device_bytes - before.device_bytes).toBeLessThanOrEqual(3 * 5 * WIDTH);
  expect(held()).toMatchObject({ pinned_bytes: before.pinned_bytes, events: before.events, graphs: 1 });
  expect(gpu.read().graph_launches - before.launches).toBe(10_000);
});

test('10,000 batches through the CUDA provider take no more memory than the first', async () => {
  // With more than 32 inputs, Concat passes its arguments through pinned memory.
  const joined = onnx({
    inputs: { x: ['FP32', ['batch', 2]] },
    outputs: { y: ['FP32', ['batch', 2]], z: ['FP32', ['batch', 80]] },
    nodes: [
      ['y', 'Identity', ['x']],
      ['z', 'Concat', Array(40).fill('x'), { axis: 1 }],
    ],
  });
  const { client, held, gpu } = await startOnGpu(
    folder(model('m', joined, ON_GPU + parameter('nereid.batching', 'off'))),
  );
  await client.load('m');
  const run = (batches: number) =>
    together(4, async () => {
      for (let turn = 0; turn < batches / 4; turn++) await expectCopy(client, 'm', [1, 2]);
    });
  await run(100);
  const before = held();
  await run(10_000);
  expect(held()).toEqual(before);
  expect(gpu.read().kernels).toBeGreaterThanOrEqual(10_000);
});

test("a capture past the budget leaves nothing in torch's pool", async () => {
  const config = parameter('nereid.cuda_graph_bytes', 64 * MIB);
  const { client, held, gpu } = await startWithCopier('pytorch', { scratchBytesPerRow: 32 * MIB, config });
  await client.load('m');
  await recur(client, 'm', 4, 3);
  const plain = held().device_bytes;
  await recur(client, 'm', 4, 20);
  expect(held().device_bytes).toBeLessThanOrEqual(plain + 64 * MIB);
  expect(gpu.read().graph_launches).toBe(0);
});

test('inputs that overflow the pool cause no freeing while the model serves', async () => {
  const config = 'max_batch_size: 32 instance_group { kind: KIND_GPU gpus: 0 count: 2 }';
  const { client, gpu, get } = await startOnGpu(folder(echo('m', { dims: '3, 224, 224', config })));
  await client.load('m');
  for (let wave = 0; wave < 2; wave++) {
    const copied = gpu.read().copies_in;
    gpu.set('hold_copies_out', 1);
    const answers = together(6, () => expectCopy(client, 'm', [32, 3, 224, 224]));
    await expect.poll(() => gpu.read().copies_in, { timeout: 60_000 }).toBe(copied + 6);
    gpu.set('hold_copies_out', 0);
    await answers;
  }
  expect((await get('/v2/models/stats')).memory_pools[1].miss_count).toBe(6);
  expect(gpu.read().frees).toBe(0);
});
