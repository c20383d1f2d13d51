import assert from 'node:assert/strict';
import { execFileSync, spawn } from 'node:child_process';
import { join } from 'node:path';
import { createInterface } from 'node:readline';
import { type TestContext, test } from 'node:test';
import { needsGpu, scratch, serve, write } from './harness.js';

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

async function serveEcho(context: TestContext) {
  const modelRepository = await scratch(context);
  await write(join(modelRepository, 'echo/1/empty'), '');
  await write(join(modelRepository, 'echo/config.pbtxt'), CONFIG);
  return serve(context, { modelRepository, allowClientShm: true });
}

test("CUDA shared memory is read and written in another process's allocation", needsGpu, async (context) => {
  const { url } = await serveEcho(context);
  const owner = spawn('python3', ['-c', OWNER], { stdio: ['pipe', 'pipe', 'inherit'] });
  context.after(() => owner.kill());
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
  assert.equal((await lines.next()).value, '1 2 1 2');
});

test('the GPU metrics agree with nvidia-smi', needsGpu, async (context) => {
  const text = await (await fetch((await serveEcho(context)).metricsUrl)).text();
  const uuid = /^nv_inference_count{.*gpu_uuid="([^"]+)"/m.exec(text)?.[1];
  const read = (name: string) => Number(new RegExp(`^${name}{gpu_uuid="${uuid}"} (.*)$`, 'm').exec(text)?.[1]);
  const query = [`--id=${uuid}`, '--query-gpu=memory.total,power.limit', '--format=csv,noheader,nounits'];
  const [mebibytes, watts] = execFileSync('nvidia-smi', query, { encoding: 'utf8' }).split(',').map(Number);
  assert.deepEqual(
    [Math.round(read('nv_gpu_memory_total_bytes') / 2 ** 20), read('nv_gpu_power_limit')],
    [mebibytes, watts],
  );
  assert.ok(read('nv_gpu_memory_used_bytes') > 0 && read('nv_gpu_utilization') <= 1);
});
