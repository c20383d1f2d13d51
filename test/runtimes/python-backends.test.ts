/** Backends that are written in Python, and models that reschedule their requests. */

import { join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { collect, DECOUPLED, PATIENTLY, pythonModel, run, vector, X_TO_Y } from '../support/python-models.js';
import { diagnose, folder, serve } from '../support/repository.js';

describe('a backend that is written in Python', () => {
  /** Laid out as vLLM's is: a package beside model.py, and a model.json for each model. */
  const BACKENDS = {
    'scaler/utils/settings.py': `
import json, os
def read(folder):
    return json.load(open(os.path.join(folder, "model.json")))["factor"]`,
    'scaler/model.py': `
import triton_python_backend_utils as pb
from utils.settings import read
class TritonPythonModel:
    @staticmethod
    def auto_complete_config(config):
        config.add_input({"name": "x", "data_type": "TYPE_FP32", "dims": [-1]})
        config.add_output({"name": "y", "data_type": "TYPE_FP32", "dims": [-1]})
        return config
    def initialize(self, args):
        self.factor = read(pb.get_model_dir())
    def execute(self, requests):
        return [pb.InferenceResponse([pb.Tensor("y", it.inputs()[0].as_numpy() * self.factor)]) for it in requests]`,
  };
  const scaler = (name: string, settings: object, more = '') => ({
    [`${name}/config.pbtxt`]: `backend: "scaler" ${more}`,
    [`${name}/1/model.json`]: JSON.stringify(settings),
  });

  test('serves two models, whether or not they name their `runtime`', async () => {
    const files = { ...scaler('double', { factor: 2 }), ...scaler('triple', { factor: 3 }, 'runtime: "model.py"') };
    const { server, get } = await serve(files, { backendDirectory: folder(BACKENDS) });
    expect([await run(server, 'double', 1, 2), await run(server, 'triple', 1, 2)]).toEqual([
      [2, 4],
      [3, 6],
    ]);
    expect(await get('/v2/models/double/config')).toMatchObject({ backend: 'scaler' });
  });

  test('has its exceptions placed in its own files', async () => {
    const backendDirectory = folder(BACKENDS);
    expect(await diagnose(scaler('m', {}), { backendDirectory })).toMatchObject([
      { message: "initialize failed: KeyError: 'factor'", file: join(backendDirectory, 'scaler/utils/settings.py') },
    ]);
  });

  test('is not looked for outside the folder of backends', async () => {
    const backendDirectory = join(folder({ ...BACKENDS, 'empty/': '' }), 'empty');
    const files = { ...scaler('absent', {}), 'outside/1/': '', 'outside/config.pbtxt': 'backend: "../scaler"' };
    const refusal = { code: 'unsupported', fix: expect.stringContaining('--backend-directory') };
    expect(await diagnose(files, { backendDirectory })).toMatchObject([refusal, refusal]);
  });
});

describe('an iterative sequence', () => {
  const iterative = (slots: number) => `max_batch_size: ${slots} sequence_batching {
    iterative_sequence: true max_sequence_idle_microseconds: 600000000
    control_input { name: "START" control { kind: CONTROL_SEQUENCE_START int32_false_true: [0, 1] } } }`;
  const row = (value: number) => ({ inputs: { x: { data: Float32Array.of(value), shape: [1, 1] } } });
  /** Sends the number of requests in its batch, as many times as `x` says. */
  const COUNTDOWN = `
    left = {}
    def execute(self, requests):
        time.sleep(0.002)
        for request in requests:
            key = request.correlation_id()
            if pb.get_input_tensor_by_name(request, "START").as_numpy().item():
                self.left[key] = x(request).item()
            self.left[key] -= 1
            request.get_response_sender().send(y(len(requests)), 0 if self.left[key] else FINAL)
            if self.left[key]:
                request.set_release_flags(pb.TRITONSERVER_REQUEST_RELEASE_RESCHEDULE)`;

  test('lets requests join and leave between steps, and frees the slot of each', async () => {
    const { server } = await serve(pythonModel('m', COUNTDOWN, DECOUPLED + iterative(2)));
    const endless = server.stream('m', row(-1));
    expect((await endless.next()).value.outputs.y.data[0]).toBe(1);
    for (const steps of [3, 1, 2]) expect(await collect(server.stream('m', row(steps)))).toEqual(Array(steps).fill(2));
    await endless.return();
    await expect.poll(() => collect(server.stream('m', row(2))), PATIENTLY).toEqual([1, 1]);
  });

  test('shows the model that a caller has left, and counts each step as a batch', async () => {
    const body = `
      open = set()
      def execute(self, requests):
          [request] = requests
          if request.is_cancelled():
              return self.open.discard(request.correlation_id())
          if x(request)[0] == 0:
              return request.get_response_sender().send(y(len(self.open)), FINAL)
          self.open.add(request.correlation_id())
          request.get_response_sender().send(y(0))
          time.sleep(0.05)
          request.set_release_flags(pb.TRITONSERVER_REQUEST_RELEASE_RESCHEDULE)`;
    const { server, stats } = await serve(pythonModel('m', body, DECOUPLED + iterative(0)));
    const endless = server.stream('m', vector(1));
    for (let step = 0; step < 4; step++) await endless.next();
    await endless.return();
    expect(await collect(server.stream('m', vector(0)))).toEqual([0]);
    expect((await stats('m')).execution_count).toBeGreaterThanOrEqual(4);
  });

  const SECOND_TIME = `
    def execute(self, requests):
        [request] = requests
        if request.flags() or not request.correlation_id():
            request.set_release_flags(pb.TRITONSERVER_REQUEST_RELEASE_RESCHEDULE)
            return [y(0) if x(request)[0] < 0 else None]
        return [y(*x(request))]`;

  test('may answer only once, after its last step', async () => {
    const warmup =
      'model_warmup { name: "w" inputs { key: "x" value { data_type: TYPE_FP32 dims: 1 zero_data: true } } inputs { key: "START" value { data_type: TYPE_INT32 dims: 1 zero_data: true } } }';
    const { server } = await serve(pythonModel('m', SECOND_TIME, X_TO_Y + iterative(0) + warmup));
    expect(await run(server, 'm', 7)).toEqual([7]);
    await expect(server.infer('m', vector(-1))).rejects.toThrow('Expected a None object');
    expect(await run(server, 'm', 8)).toEqual([8]);
  });

  test('is named as the fix for a model that reschedules without it', async () => {
    const { server } = await serve(pythonModel('m', SECOND_TIME));
    await expect(server.infer('m', vector(1))).rejects.toThrow('iterative_sequence: true');
  });
});
