/** The GPU's memory, as NVML counts it. That includes other processes', so these need a GPU that is otherwise idle. */

import assert from 'node:assert/strict';
import { join } from 'node:path';
import type { Check } from '../check.js';
import { COPIER_NEEDS, type CopierRuntime, expectCopy, recur, together, writeCopier } from '../copiers.js';
import { MIB, type Served, scratch, showMib, withServer, write } from '../harness.js';

/** The driver takes and keeps memory of its own, for kernels and graphs. */
const SLACK = 16 * MIB;

const WEIGHT_BYTES = 64 * MIB;
const INSTANCES = 2;
const RELOADS = 3;

export function unload(runtime: CopierRuntime): Check {
  return {
    name: `${runtime}-unload`,
    claim: 'memory returns at an unload',
    seconds: 45,
    runsAlone: true,
    ...COPIER_NEEDS[runtime],
    async run() {
      const modelRepository = await scratch();
      const copier = { weightBytes: WEIGHT_BYTES, scratchBytesPerRow: 8 * MIB, instances: INSTANCES };
      await writeCopier(join(modelRepository, 'm'), runtime, copier);
      return withServer({ modelRepository, modelControlMode: 'explicit' }, async ({ server, usedBytes }) => {
        const cycle = async () => {
          await server.load('m');
          for (const rows of [1, 4]) await together(2, () => recur(server, 'm', rows, 16));
          const loaded = await usedBytes();
          await server.unload('m');
          const left = await usedBytes();
          const least = INSTANCES * WEIGHT_BYTES;
          assert.ok(loaded - left >= least, `${showMib(loaded - left)} returned, of ${showMib(least)} of weights`);
          return { returned: loaded - left, left };
        };
        // The first also opens the GPU and starts the runtime, whose memory stays.
        const first = await cycle();
        let last = first;
        for (let turn = 0; turn < RELOADS; turn++) last = await cycle();
        const growth = last.left - first.left;
        const detail = `${showMib(last.returned)} returned, and ${RELOADS} more loads left ${showMib(growth)}`;
        assert.ok(growth <= SLACK, detail);
        return { detail };
      });
    },
  };
}

const BUDGET = 96 * MIB;

export const graphBudget: Check = {
  name: 'graph-budget',
  claim: 'graphs stay within nereid.cuda_graph_bytes',
  seconds: 45,
  runsAlone: true,
  ...COPIER_NEEDS.pytorch,
  async run() {
    const modelRepository = await scratch();
    await writeCopier(join(modelRepository, 'm'), 'pytorch', { scratchBytesPerRow: 16 * MIB });
    // A graph of 16 rows would take 256 MiB, and those of 1 and 2 rows fit.
    const exercise = async ({ server, usedBytes, logged }: Served) => {
      for (const rows of [1, 2, 16, 1, 2, 16]) await recur(server, 'm', rows, 12);
      return { used: await usedBytes(), logged };
    };
    const withBudget = (bytes: number) =>
      withServer({ modelRepository, backendConfig: { '*': { 'nereid.cuda_graph_bytes': String(bytes) } } }, exercise);
    const plain = await withBudget(0);
    const { used, logged } = await withBudget(BUDGET);
    const detail = `with a budget of ${showMib(BUDGET)}, graphs added ${showMib(used - plain.used)}`;
    assert.ok(used - plain.used <= BUDGET + SLACK, detail);
    assert.equal(logged(/would take more than the \d+ bytes/).length, 1, 'no notice named the budget');
    assert.ok(logged(/trusts a CUDA graph for \[2,/).length > 0, 'a shape that fits got no graph');
    return { detail };
  },
};

/** ResNet-50's input in FP32. Six full batches are 110 MiB, and the pool has 64. */
const IMAGES = `
  backend: "identity"
  max_batch_size: 32
  input { name: "x" data_type: TYPE_FP32 dims: [3, 224, 224] }
  output { name: "y" data_type: TYPE_FP32 dims: [3, 224, 224] }
  instance_group { kind: KIND_GPU count: 2 gpus: 0 }
  parameters { key: "execute_delay_ms" value { string_value: "400" } }`;

export const poolOverflow: Check = {
  name: 'pool-overflow',
  claim: 'two instances of an FP32 image model overflow the pool and answer rightly',
  seconds: 45,
  runsAlone: true,
  async run() {
    const modelRepository = await scratch();
    await write(join(modelRepository, 'm/1/empty'), '');
    await write(join(modelRepository, 'm/config.pbtxt'), IMAGES);
    return withServer({ modelRepository }, async ({ server, statistics, usedBytes }) => {
      const idle = await usedBytes();
      for (let wave = 0; wave < 2; wave++) await together(8, () => expectCopy(server, 'm', [32, 3, 224, 224]));
      const misses = (await statistics()).memory_pools.find(({ type }) => type === 'GPU')?.miss_count;
      const kept = (await usedBytes()) - idle;
      await server.unload('m');
      const left = (await usedBytes()) - idle;
      const detail = `${misses} misses were served from ${showMib(kept)}, of which the unload left ${showMib(left)}`;
      assert.ok(misses && kept > SLACK && kept < 160 * MIB && left <= SLACK, detail);
      return { detail };
    });
  },
};
