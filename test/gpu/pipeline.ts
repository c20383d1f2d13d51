import assert from 'node:assert/strict';
import { join } from 'node:path';
import { test } from 'node:test';
import { needsGpu, scratch, serve, write } from './harness.js';

const CONFIG = `
  backend: "identity"
  max_batch_size: 8
  input { name: "x" data_type: TYPE_INT32 dims: -1 }
  output { name: "y" data_type: TYPE_INT32 dims: -1 }
  instance_group { kind: KIND_GPU count: 2 gpus: 0 }`;

/** Its middle tensor stays on the GPU, and shares batches with tensors from the host. */
const TWICE = `
  platform: "ensemble"
  max_batch_size: 8
  input { name: "x" data_type: TYPE_INT32 dims: -1 }
  output { name: "y" data_type: TYPE_INT32 dims: -1 }
  ensemble_scheduling {
    step { model_name: "echo" input_map { key: "x" value: "x" } output_map { key: "y" value: "middle" } }
    step { model_name: "echo" input_map { key: "x" value: "middle" } output_map { key: "y" value: "y" } }
  }`;

for (const exhausted of [false, true]) {
  test(
    `overlapping copies keep each caller's bytes, with ${exhausted ? 'exhausted' : 'ample'} pools`,
    needsGpu,
    async (context) => {
      const repository = await scratch(context);
      await write(join(repository, 'echo/1/empty'), '');
      await write(join(repository, 'echo/config.pbtxt'), CONFIG);
      await write(join(repository, 'twice/config.pbtxt'), TWICE);
      const tiny = { pinnedMemoryPoolByteSize: 4096, cudaMemoryPoolByteSize: { 0: 4096 } };
      const { server, statistics } = await serve(context, { modelRepository: repository, ...(exhausted && tiny) });

      const call = async (caller: number) => {
        for (let turn = 0; turn < 20; turn++) {
          const data = new Int32Array(50_000 * (1 + (turn % 3))).map((_, index) => index * 4096 + caller * 32 + turn);
          const { outputs } = await server.infer(caller % 2 ? 'echo' : 'twice', {
            inputs: { x: { data, shape: [1, data.length] } },
          });
          assert.deepEqual(outputs.y?.data, data);
        }
      };
      await Promise.all(Array.from({ length: 64 }, (_, caller) => call(caller)));
      assert.deepEqual(
        (await statistics()).memory_pools.map(({ miss_count }) => miss_count > 0),
        [exhausted, exhausted],
      );
    },
  );
}
