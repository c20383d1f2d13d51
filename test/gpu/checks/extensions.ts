/** CUDA shared memory, and the GPU's metrics. */

import assert from 'node:assert/strict';
import { execFileSync, spawn } from 'node:child_process';
import { join } from 'node:path';
import { createInterface } from 'node:readline';
import { pythonCommand } from '../../../ts/backends/discovery/python-packages.js';
import type { Check, Finding } from '../check.js';
import { MIB, type Served, scratch, withServer, write } from '../harness.js';

const CONFIG = `
  backend: "identity"
  input { name: "x" data_type: TYPE_INT32 dims: 2 }
  output { name: "y" data_type: TYPE_INT32 dims: 2 }
  instance_group { kind: KIND_GPU gpus: 0 }`;

/** Another process's allocation. It prints the handle, and once its input ends, the contents. */
const OWNER = `
import base64, ctypes as c, sys
cuda, context, memory = c.CDLL("libcuda.so.1"), c.c_void_p(), c.c_uint64()
values, handle, size = (c.c_int32 * 4)(1, 2, 0, 0), c.create_string_buffer(64), c.c_size_t(16)
assert not (cuda.cuInit(0) or cuda.cuDevicePrimaryCtxRetain(c.byref(context), 0) or cuda.cuCtxSetCurrent(context))
assert not (cuda.cuMemAlloc_v2(c.byref(memory), size) or cuda.cuMemcpyHtoD_v2(memory, values, size))
assert not (cuda.cuCtxSynchronize() or cuda.cuIpcGetMemHandle(handle, memory))
print(base64.b64encode(handle.raw).decode(), flush=True)
sys.stdin.read()
assert not cuda.cuMemcpyDtoH_v2(values, memory, size)
print(*values)`;

async function withEcho(use: (served: Served) => Promise<Finding>): Promise<Finding> {
  const modelRepository = await scratch();
  await write(join(modelRepository, 'echo/1/empty'), '');
  await write(join(modelRepository, 'echo/config.pbtxt'), CONFIG);
  return withServer({ modelRepository, allowClientShm: true }, use);
}

export const cudaSharedMemory: Check = {
  name: 'cuda-shared-memory',
  claim: "another process's allocation is read and written",
  seconds: 30,
  needs: ['python:ctypes'],
  run: () =>
    withEcho(async ({ url }) => {
      const owner = spawn(pythonCommand(), ['-c', OWNER], { stdio: ['pipe', 'pipe', 'inherit'] });
      const lines = createInterface(owner.stdout)[Symbol.asyncIterator]();
      const post = async (path: string, body: object) => {
        const response = await fetch(`${url}/v2/${path}`, { method: 'POST', body: JSON.stringify(body) });
        assert.equal(response.status, 200, await response.text());
      };
      const at = (offset: number) => ({
        shared_memory_region: 'r',
        shared_memory_offset: offset,
        shared_memory_byte_size: 8,
      });

      const region = { raw_handle: { b64: (await lines.next()).value }, device_id: 0, byte_size: 16 };
      await post('cudasharedmemory/region/r/register', region);
      await post('models/echo/infer', {
        inputs: [{ name: 'x', datatype: 'INT32', shape: [2], parameters: at(0) }],
        outputs: [{ name: 'y', parameters: at(8) }],
      });
      await post('cudasharedmemory/unregister', {});
      owner.stdin.end();
      const { value: contents } = await lines.next();
      const detail = `its owner then read ${contents}`;
      assert.equal(contents, '1 2 1 2', `${detail}, and not 1 2 1 2`);
      return { detail };
    }),
};

export const metrics: Check = {
  name: 'metrics',
  claim: "the GPU's metrics agree with nvidia-smi",
  seconds: 30,
  run: () =>
    withEcho(async ({ metric, usedBytes }) => {
      const { uuid, value: totalBytes } = await metric('nv_gpu_memory_total_bytes');
      const query = [`--id=${uuid}`, '--query-gpu=memory.total,power.limit', '--format=csv,noheader,nounits'];
      const [mebibytes, watts] = execFileSync('nvidia-smi', query, { encoding: 'utf8' }).split(',').map(Number);
      assert.equal(
        Math.round(totalBytes / MIB),
        mebibytes,
        `the metrics have ${totalBytes} bytes, not ${mebibytes} MiB`,
      );
      // A GPU with no power meter has neither figure.
      if (watts) assert.equal((await metric('nv_gpu_power_limit')).value, watts, `the power limit is not ${watts} W`);
      assert.ok((await usedBytes()) > 0, 'the metrics show no memory in use');
      return { detail: `${mebibytes} MiB${watts ? `, ${watts} W` : ''}` };
    }),
};
