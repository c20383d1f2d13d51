/** Linux shows POSIX shared memory as the files of /dev/shm. The simulated GPU's IPC handles name the same. */

import { randomUUID } from 'node:crypto';
import { readFileSync, rmSync, symlinkSync, truncateSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, onTestFinished, test } from 'vitest';
import { grpcClient } from '../../support/grpc.js';
import { pending } from '../../support/metrics.js';
import { scale } from '../../support/onnx.js';
import { batchesOf, folder, model, parameter, rowJson, serve } from '../../support/repository.js';
import { useSimulatedGpu } from '../../support/simulated-gpu.js';

const FILES = model('triple', scale(3));
const ALLOWED = { allowClientShm: true };

function memory(...values: number[]) {
  const key = `/nereid-test-${randomUUID()}`;
  const path = `/dev/shm${key}`;
  writeFileSync(path, Float32Array.from(values));
  onTestFinished(() => rmSync(path));
  return { key, path, read: () => [...new Float32Array(new Uint8Array(readFileSync(path)).buffer)] };
}

const at = (region: string, offset: number, size = 8) => ({
  shared_memory_region: region,
  shared_memory_offset: offset,
  shared_memory_byte_size: size,
});

const request = (input, output?) => ({
  inputs: [{ name: 'x', datatype: 'FP32', shape: [1, 2], parameters: input }],
  outputs: [{ name: 'y', parameters: output }],
});

const INFER = '/v2/models/triple/infer';

describe.runIf(process.platform === 'linux')('shared memory', () => {
  const register = '/v2/systemsharedmemory/region/r/register';

  test('is off unless a flag allows it', async () => {
    const { call } = await serve(FILES);
    expect((await call(register, { key: memory(1).key, byte_size: 4 })).body.error).toContain('--allow-client-shm');
  });

  test('a request that is split writes its whole output', async () => {
    const { call } = await serve(
      model('triple', scale(3), `max_batch_size: 1 ${parameter('nereid.split', 1)}`),
      ALLOWED,
    );
    const { key, read } = memory(1, 2, 3, 4, 9, 9, 9, 9);
    await call(register, { key, byte_size: 32 });
    const { inputs, outputs } = request(at('r', 0, 16), at('r', 16, 16));
    expect((await call(INFER, { inputs: [{ ...inputs[0], shape: [2, 2] }], outputs })).status).toBe(200);
    expect(read()).toEqual([1, 2, 3, 4, 3, 6, 9, 12]);
  });

  test('tensors are read and written at their offsets, and nothing else is touched', async () => {
    const { call, get, grpc } = await serve(FILES, ALLOWED);
    const { key, read } = memory(9, 1, 2, 9, 9, 9, 9, 9);
    expect((await call(register, { key, offset: 4, byte_size: 28 })).status).toBe(200);
    const region = { name: 'r', key, offset: 4, byte_size: 28 };
    expect(await get('/v2/systemsharedmemory/status')).toEqual([region]);
    expect(await grpcClient(grpc).call('SystemSharedMemoryStatus')).toEqual({ regions: { r: region } });

    const { body } = await call(INFER, request(at('r', 0), at('r', 12, 16)));
    expect(body.outputs).toMatchObject([{ name: 'y', datatype: 'FP32', shape: [1, 2] }]);
    expect(body.outputs[0].data).toBeUndefined();
    expect(read()).toEqual([9, 1, 2, 9, 3, 6, 9, 9]);

    await call('/v2/systemsharedmemory/unregister');
    expect((await call(INFER, request(at('r', 0)))).body.error).toContain("Unable to find shared memory region: 'r'");
  });

  test('faults are named, and leave the memory as it was', async () => {
    const { call } = await serve(FILES, ALLOWED);
    const { key, path, read } = memory(1, 2, 3, 4);
    const problem = async (route: string, body) => (await call(route, body)).body.error;
    expect(await problem(register, { key: `${key}-absent`, byte_size: 4 })).toContain('Unable to open');
    expect(await problem(register, { key, offset: 4, byte_size: 16 })).toContain('16');
    await call(register, { key, byte_size: 16 });
    expect(await problem(register, { key, byte_size: 16 })).toContain('already in manager');
    expect(await problem(INFER, request(at('r', 12)))).toContain('lie outside its');
    expect(await problem(INFER, request(at('r', Number.MAX_SAFE_INTEGER)))).toContain('lie outside its');
    expect(await problem(INFER, request(at('r', 0, 4)))).toContain("'x'");
    expect(await problem(INFER, request(at('r', 0), at('r', 8, 4)))).toContain('should be at least 8');
    expect(read()).toEqual([1, 2, 3, 4]);
    truncateSync(path, 2 ** 40);
    await call('/v2/systemsharedmemory/region/huge/register', { key, byte_size: 2 ** 40 });
    expect(await problem(INFER, request(at('huge', 0, 2 ** 40)))).toContain('--max-queue-byte-size');
    truncateSync(path);
    expect(await problem(INFER, request(at('r', 0)))).toContain('has shrunk');
  });

  test('a key reaches no file outside /dev/shm, by a path or by a link', async () => {
    const { call, get } = await serve(FILES, ALLOWED);
    const [file, link] = [join(folder({ file: '12345678' }), 'file'), `/nereid-test-${randomUUID()}`];
    symlinkSync(file, `/dev/shm${link}`);
    onTestFinished(() => rmSync(`/dev/shm${link}`));
    for (const key of [file, `../..${file}`, `/../..${file}`, link, `${memory(1, 2).key}\0`])
      expect((await call(register, { key, byte_size: 8 })).body.error).toContain('Unable to open');
    expect(await get('/v2/systemsharedmemory/status')).toEqual([]);
  });

  test('a region that shrinks under a queued request costs neither it nor its neighbour', async () => {
    const { call, metricsUrl } = await serve(model('triple', scale(3), batchesOf(2)), ALLOWED);
    const { key, path } = memory(1, 2, ...Array(4096).fill(0));
    await call(register, { key, byte_size: 16_392 });
    const queued = call(INFER, request(at('r', 0), at('r', 16_384)));
    await expect.poll(pending(metricsUrl), { timeout: 20_000 }).toBe(1);
    truncateSync(path);
    expect((await call(INFER, rowJson(5, 6))).body.outputs[0].data).toEqual([15, 18]);
    expect((await queued).status).toBe(200);
  });

  describe('on a simulated GPU', () => {
    const simulated = useSimulatedGpu();

    test('CUDA regions are opened by their handles', async () => {
      const { call, get } = await simulated.start(FILES, ['--allow-client-shm=true']);
      const { key, read } = memory(1, 2, 9, 9);
      const b64 = Buffer.from(`/dev/shm${key}`.padEnd(64, '\0')).toString('base64');
      const register = (body) =>
        call('/v2/cudasharedmemory/region/r/register', { raw_handle: { b64 }, device_id: 0, byte_size: 16, ...body });
      expect((await register({ byte_size: 17 })).status).toBe(400);
      expect((await register({ device_id: 9 })).status).toBe(400);
      expect((await register({ raw_handle: { b64: 'AAAA' } })).body.error).toContain('64');
      expect((await register({})).status).toBe(200);
      expect(await get('/v2/cudasharedmemory/status')).toEqual([{ name: 'r', device_id: 0, byte_size: 16 }]);
      expect(await get('/v2/systemsharedmemory/status')).toEqual([]);
      expect((await call(INFER, request(at('r', 0), at('r', 8)))).status).toBe(200);
      expect(read()).toEqual([1, 2, 3, 6]);
    });
  });
});
