/** Three batches in flight on each instance, whose callers must each get their own bytes. */

import assert from 'node:assert/strict';
import { join } from 'node:path';
import type { Check } from '../check.js';
import { COPIER_NEEDS, type CopierRuntime, expectCopy, recur, together, WIDTH, writeCopier } from '../copiers.js';
import { expectGraphs, scratch, withServer, write } from '../harness.js';

const TENSORS = `
  max_batch_size: 8
  input { name: "x" data_type: TYPE_FP32 dims: -1 }
  output { name: "y" data_type: TYPE_FP32 dims: -1 }`;

const ECHO = `backend: "identity" ${TENSORS} instance_group { kind: KIND_GPU count: 2 gpus: 0 }`;

/** Its middle tensor stays on the GPU, and shares batches with tensors from the host. */
const TWICE = `
  platform: "ensemble" ${TENSORS}
  ensemble_scheduling {
    step { model_name: "echo" input_map { key: "x" value: "x" } output_map { key: "y" value: "middle" } }
    step { model_name: "echo" input_map { key: "x" value: "middle" } output_map { key: "y" value: "y" } }
  }`;

const CALLERS = 64;
const TURNS = 20;

export function overlappingCopies(pools: 'ample' | 'exhausted'): Check {
  const isExhausted = pools === 'exhausted';
  return {
    name: `${pools}-pools`,
    claim: "overlapping copies keep each caller's bytes",
    seconds: 45,
    async run() {
      const modelRepository = await scratch();
      await write(join(modelRepository, 'echo/1/empty'), '');
      await write(join(modelRepository, 'echo/config.pbtxt'), ECHO);
      await write(join(modelRepository, 'twice/config.pbtxt'), TWICE);
      const tiny = { pinnedMemoryPoolByteSize: 4096, cudaMemoryPoolByteSize: { 0: 4096 } };
      return withServer({ modelRepository, ...(isExhausted && tiny) }, async ({ server, statistics }) => {
        await together(CALLERS, async (caller) => {
          for (let turn = 0; turn < TURNS; turn++)
            await expectCopy(server, caller % 2 ? 'echo' : 'twice', [1, 50_000 * (1 + (turn % 3))]);
        });
        const misses = (await statistics()).memory_pools.map(({ miss_count }) => miss_count);
        const detail = `${CALLERS * TURNS} answers, with ${misses.join(' and ')} misses of the pools`;
        assert.ok(misses.length === 2 && misses.every((count) => count > 0 === isExhausted), detail);
        return { detail };
      });
    },
  };
}

export function runtimeCopies(runtime: CopierRuntime): Check {
  const hasGraphs = runtime === 'pytorch';
  return {
    name: `${runtime}-copies`,
    claim: hasGraphs ? 'the bridge compiles, and its graphs answer rightly' : 'the CUDA provider answers rightly',
    seconds: hasGraphs ? 150 : 60,
    needs: COPIER_NEEDS[runtime].needs,
    async run() {
      const modelRepository = await scratch();
      await writeCopier(join(modelRepository, 'm'), runtime, { instances: 2, config: 'dynamic_batching { }' });
      return withServer({ modelRepository }, async (served) => {
        await together(CALLERS, async (caller) => {
          for (let turn = 0; turn < TURNS; turn++) await expectCopy(served.server, 'm', [1 + (caller % 3), WIDTH]);
        });
        await recur(served.server, 'm', 1, 16);
        if (hasGraphs) expectGraphs(served);
        const [{ execution_count: batches }] = (await served.statistics()).model_stats;
        assert.ok(batches < CALLERS * TURNS, 'no requests were batched');
        return { detail: `${batches} batches, ${served.logged(/^using /).join(', ')}` };
      });
    },
  };
}
