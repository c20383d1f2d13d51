/** The simulated GPU itself. The statuses expected are those of CUDA's documentation, by their numbers in cuda.h. */

import { expect, test } from 'vitest';
import { launch } from '../support/process.js';
import { ON_SIMULATED_GPU } from './vendors.js';

const PRELUDE = `
import ctypes as c, threading
cuda, runtime, N = c.CDLL("libcuda.so.1"), c.CDLL("libcudart.so.13"), c.c_size_t
cuda.simulatedCounter.restype = c.POINTER(c.c_int64)
def made(function, *args):
    handle = c.c_void_p()
    assert function(c.byref(handle), *args) == 0
    return handle
def elsewhere(call):
    results = []
    thread = threading.Thread(target=lambda: (cuda.cuCtxSetCurrent(context), results.append(call())))
    thread.start(); thread.join()
    return results[0]
def hold(value): cuda.simulatedCounter(b"hold_copies_out")[0] = value
allocate = lambda size=16: cuda.cuMemAlloc_v2(c.byref(c.c_void_p()), N(size))
end = lambda: cuda.cuStreamEndCapture(stream, c.byref(c.c_void_p()))
download = lambda size=16: cuda.cuMemcpyAsync(pinned, device, N(size), stream)
context = made(cuda.cuDevicePrimaryCtxRetain, 0)
cuda.cuCtxSetCurrent(context)
stream, other, event = made(cuda.cuStreamCreate, 1), made(cuda.cuStreamCreate, 1), made(cuda.cuEventCreate, 0)
device, pinned = made(cuda.cuMemAlloc_v2, N(16)), made(cuda.cuMemHostAlloc, N(32), 0)
GLOBAL, THREAD_LOCAL = 0, 1
`;

const [INVALID_VALUE, OUT_OF_MEMORY, INVALID_HANDLE, NOT_READY, ILLEGAL_ADDRESS] = [1, 2, 400, 600, 700];
const [CAPTURE_UNSUPPORTED, CAPTURE_INVALIDATED, CAPTURE_UNJOINED, CAPTURE_ISOLATION] = [900, 901, 904, 905];

const python = (code: string) => launch(['python3', '-c', PRELUDE + code], { env: ON_SIMULATED_GPU }).ended;

test.each([
  [
    'new memory is poisoned',
    'c.memset(pinned, 0, 16)',
    'download(), cuda.cuStreamSynchronize(stream), c.string_at(pinned, 1)[0]',
    [0, 0, 255],
  ],
  ['a copy stays within its allocation', '', 'download(17)', [INVALID_VALUE]],
  [
    'memory has a limit',
    'cuda.simulatedCounter(b"memory_limit")[0] = 40',
    'allocate(), allocate()',
    [0, OUT_OF_MEMORY],
  ],
  [
    'an event happens after its work',
    'hold(1); download(); cuda.cuEventRecord(event, stream)',
    'cuda.cuEventQuery(event), hold(0) or cuda.cuEventSynchronize(event), cuda.cuEventQuery(event)',
    [NOT_READY, 0, 0],
  ],
  [
    'memory freed under queued work is a sticky error',
    'hold(1); download(); cuda.cuMemFree_v2(device); hold(0)',
    'cuda.cuStreamSynchronize(stream), allocate(), runtime.cudaGetLastError(), runtime.cudaGetLastError()',
    Array(4).fill(ILLEGAL_ADDRESS),
  ],
  [
    'a handle belongs to its context',
    'cuda.cuCtxSetCurrent(made(cuda.cuDevicePrimaryCtxRetain, 1))',
    'download(), cuda.cuEventSynchronize(event)',
    [INVALID_HANDLE, INVALID_HANDLE],
  ],
  [
    'a captured stream cannot be waited for',
    'cuda.cuStreamBeginCapture_v2(stream, THREAD_LOCAL)',
    'cuda.cuStreamSynchronize(stream), download(), end()',
    [CAPTURE_UNSUPPORTED, CAPTURE_INVALIDATED, CAPTURE_INVALIDATED],
  ],
  [
    'the capturing thread may not allocate',
    'cuda.cuStreamBeginCapture_v2(stream, THREAD_LOCAL)',
    'allocate(), end()',
    [CAPTURE_UNSUPPORTED, CAPTURE_INVALIDATED],
  ],
  [
    'another thread may, beside a thread-local capture',
    'cuda.cuStreamBeginCapture_v2(stream, THREAD_LOCAL)',
    'elsewhere(allocate), end()',
    [0, 0],
  ],
  [
    'but not beside a global one',
    'cuda.cuStreamBeginCapture_v2(stream, GLOBAL)',
    'elsewhere(allocate), end()',
    [CAPTURE_UNSUPPORTED, CAPTURE_INVALIDATED],
  ],
  [
    'no thread may synchronize the device during a capture',
    'cuda.cuStreamBeginCapture_v2(stream, THREAD_LOCAL)',
    'elsewhere(runtime.cudaDeviceSynchronize), end()',
    [CAPTURE_UNSUPPORTED, CAPTURE_INVALIDATED],
  ],
  [
    'a capture may not wait for work outside it',
    'cuda.cuEventRecord(event, other); cuda.cuStreamBeginCapture_v2(stream, THREAD_LOCAL)',
    'cuda.cuStreamWaitEvent(stream, event, 0)',
    [CAPTURE_ISOLATION],
  ],
  [
    'a stream that joins a capture must be waited for',
    'cuda.cuStreamBeginCapture_v2(stream, THREAD_LOCAL); cuda.cuEventRecord(event, stream)',
    'cuda.cuStreamWaitEvent(other, event, 0), cuda.cuMemcpyAsync(pinned, device, N(16), other), end()',
    [0, 0, CAPTURE_UNJOINED],
  ],
])('%s', async (_, setUp, calls, statuses) => {
  const { stdout, output } = await python(`${setUp}\nprint([${calls}])`);
  expect(JSON.parse(stdout || 'null'), output).toEqual(statuses);
});

test.each([
  ['device memory', 'c.string_at(device, 1)'],
  ['pinned memory that has been freed', 'cuda.cuMemFreeHost(pinned); c.string_at(pinned, 1)'],
])('the host cannot read %s', async (_, code) => {
  expect((await python(code)).code).toBe('SIGSEGV');
});
