/** GPU flags and instance groups, on the simulated GPU. What needs a real GPU is in test/gpu. */

import { copyFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { scale } from '../../support/onnx.js';
import { ROOT } from '../../support/process.js';
import { echo, ensemble, folder, model, rowJson } from '../../support/repository.js';
import { useSimulatedGpu } from '../../support/simulated-gpu.js';

const { start, run } = useSimulatedGpu();
const startWithTwoGpus = (files, ...flags: string[]) => start(files, flags);

const groups = (name: string, list: string) => echo(name, { config: `max_batch_size: 4 instance_group [${list}]` });

describe.runIf(process.platform === 'linux')('with two GPUs', () => {
  test('kinds, counts and gpus place the instances', async () => {
    const files = {
      ...groups('all', '{ kind: KIND_GPU count: 2 }'),
      ...groups('mixed', '{ kind: KIND_GPU gpus: 1 }, { kind: KIND_CPU count: 3 }'),
      ...groups('wrong', '{ kind: KIND_GPU gpus: [0, 2] }'),
      ...model('cpu_build', scale(1)),
      ...model('needs_cuda', scale(1), 'instance_group { kind: KIND_GPU }'),
    };
    const { printed, get } = await startWithTwoGpus(files, '--exit-on-error=false');
    await printed(/\| all .* 2 x gpu:0, 2 x gpu:1/);
    await printed(/\| mixed .* 1 x gpu:1, 3 x cpu/);
    await printed(/unsupported gpu id 2 .*?\nhelp: [^\n]*the usable GPUs are 0, 1/s);
    await printed(/'cpu_build' runs on the CPU, since ONNX Runtime \S+ here has no CUDA/);
    expect((await get('/v2/models/needs_cuda')).error).toContain('nereid install onnxruntime-gpu');
    expect((await get('/v2/models/all/config')).instance_group).toMatchObject([
      { kind: 'KIND_GPU', count: 2, gpus: [0, 1] },
    ]);
  });

  test('a runtime that lacks one of its GPU libraries names it, and does not fall back to the CPU', async () => {
    const runtime = folder({ 'libonnxruntime_providers_cuda.so': '' });
    copyFileSync(join(ROOT, 'native/libonnxruntime.so.1'), join(runtime, 'libonnxruntime.so.1'));
    expect(await run('serve', model('m', scale(1)), `--runtime-path=onnxruntime=${runtime}`)).toMatchObject({
      code: 1,
      output: expect.stringContaining('libonnxruntime_providers_shared.so: cannot open'),
    });
  });

  test('between steps on GPUs, a tensor takes no trip through the host', async () => {
    const onGpu = (name: string, gpu: number) => groups(name, `{ kind: KIND_GPU gpus: ${gpu} }`);
    const chain = (name: string, ...models: string[]) => {
      const tensors = ['x', ...models.slice(1).map((_, index) => `t${index}`), 'y'];
      const steps = models.map((step, index) => [step, { x: tensors[index] }, { y: tensors[index + 1] }]);
      return ensemble(name, ['x'], ['y'], steps, 'max_batch_size: 4');
    };
    const files = { ...onGpu('a', 0), ...onGpu('b', 1), ...groups('cpu', '{ kind: KIND_CPU }') };
    const { post, get } = await startWithTwoGpus(
      { ...files, ...chain('direct', 'a', 'a', 'b'), ...chain('detour', 'a', 'cpu', 'b') },
      '--pinned-memory-pool-byte-size=0',
    );
    const y = async (name: string, x: number) => (await (await post(name, rowJson(x, -x))).json()).outputs[0].data;
    // With no pool, every transfer to or from the host is a miss.
    const transfers = async () => (await get('/v2/models/stats')).memory_pools[0].miss_count;
    expect([await y('direct', 1), await transfers()]).toEqual([[1, -1], 2]);
    expect([await y('detour', 2), await transfers()]).toEqual([[2, -2], 2 + 4]);
    const values = Array.from({ length: 200 }, (_, index) => index + 1);
    const answers = await Promise.all(values.map((x) => y(['direct', 'a', 'b', 'detour'][x % 4], x)));
    expect(answers).toEqual(values.map((x) => [x, -x]));
  });

  test('an old GPU is left out', async () => {
    const { printed } = await startWithTwoGpus(
      groups('m', '{ kind: KIND_GPU }'),
      '--min-supported-compute-capability=8.0',
    );
    await printed(/\| m .* \| 1 x gpu:0 +\|/);
  });

  test('the pools have the sizes asked for, and running out of them is counted and fails nothing', async () => {
    const sizes = ['--pinned-memory-pool-byte-size=4096', '--cuda-memory-pool-byte-size=1:1024'];
    const { printed, post, get, child, ended } = await startWithTwoGpus(
      groups('m', '{ kind: KIND_GPU gpus: 1 }'),
      ...sizes,
    );
    await printed(
      /GPU 0 .* pool of 67108864 bytes\n.*GPU 1 .* 7\.5.* pool of 1024 bytes\n.*pinned memory pool has 4096 bytes/,
    );
    const send = async (length: number, caller: number) => {
      const data = Array.from({ length }, (_, index) => index + caller);
      const reply = await (
        await post('m', { inputs: [{ name: 'x', datatype: 'FP32', shape: [1, length], data }] })
      ).json();
      expect(reply.outputs[0].data).toEqual(data);
    };
    const pools = async () => (await get('/v2/models/stats')).memory_pools;
    await send(8, 0);
    await send(5000, 0);
    expect(await pools()).toMatchObject([
      { type: 'CPU_PINNED', byte_size: 4096, miss_count: 2 },
      { type: 'GPU', id: 1, byte_size: 1024, miss_count: 1 },
    ]);
    await Promise.all(Array.from({ length: 50 }, (_, caller) => send(100, caller)));
    await expect.poll(pools).toMatchObject([{ used_byte_size: 0 }, { used_byte_size: 0 }]);
    child.kill('SIGTERM');
    expect((await ended).code).toBe(0);
  });
});
