/** Python models that stream, and that call other models. */

import { describe, expect, test } from 'vitest';
import { grpcClient } from '../support/grpc.js';
import { scrape } from '../support/metrics.js';
import { collect, DECOUPLED, PATIENTLY, pythonModel, run, vector } from '../support/python-models.js';
import { echo, ensemble, memoryLog, serve } from '../support/repository.js';

const COUNT = pythonModel(
  'count',
  `
  def execute(self, requests):
      for request in requests:
          threading.Thread(target=self.count, args=[request.get_response_sender(), x(request)[0]]).start()
  def count(self, sender, end):
      for n in range(int(end)):
          sender.send(y(n))
      while end < 0 and not sender.is_cancelled():
          sender.send(y(-1))
          time.sleep(0.01)
      sender.send(flags=FINAL)
      print("count ended")`,
  DECOUPLED,
);

describe('a decoupled model', () => {
  test('answers from any thread, after `execute` has returned, any number of times', async () => {
    const { server } = await serve(COUNT);
    const streams = await Promise.all([300, 0, 2].map((end) => collect(server.stream('count', vector(end)))));
    expect(streams).toEqual([[...Array(300).keys()], [], [0, 1]]);
  });

  test('hears that its caller has left', async () => {
    const { logger, log } = memoryLog();
    const { server } = await serve(COUNT, { logger });
    for await (const _ of server.stream('count', vector(-1))) break;
    await expect.poll(log, PATIENTLY).toContain('count ended');
  });

  test('overlaps its batches if it is async, and an exception ends only its own stream', async () => {
    const body = `
      async def execute(self, requests):
          sender, [value] = requests[0].get_response_sender(), x(requests[0])
          if value == 0:
              self.released.set()
              raise ValueError("zero")
          self.released = asyncio.Event()
          sender.send(y(1))
          await self.released.wait()
          sender.send(y(2), FINAL)`;
    const { server } = await serve(pythonModel('m', body, DECOUPLED));
    const first = server.stream('m', vector(1));
    await first.next();
    await expect(collect(server.stream('m', vector(0)))).rejects.toThrow('ValueError: zero');
    expect(await collect(first)).toEqual([2]);
  });

  test.each([
    ['sender.send(y(1), FINAL); sender.send(y(2))', 'Response sender has been closed'],
    ['sender.send()', 'It needs a response, the final flag, or both'],
    ['return [y(1)]', 'the execute function must return None'],
  ])('may not `%s`', async (line, message) => {
    const body = `def execute(self, requests):\n    sender = requests[0].get_response_sender()\n    ${line}`;
    const { logger, log } = memoryLog();
    const { server } = await serve(pythonModel('m', body, DECOUPLED), { logger });
    await collect(server.stream('m', vector(1))).catch(() => {});
    await expect.poll(log, PATIENTLY).toContain(message);
  });

  test('that forgets the final flag leaves neither its caller nor an unload waiting', async () => {
    const body = `
      kept = []
      def execute(self, requests):
          requests[0].get_response_sender().send(y(1))
          if x(requests[0])[0]: self.kept += requests`;
    const { server } = await serve(pythonModel('m', body, DECOUPLED));
    expect(await collect(server.stream('m', vector(0)))).toEqual([1]);
    for await (const _ of server.stream('m', vector(1))) break;
    await server.unload('m');
    expect(server.models[0].state).toBe('UNAVAILABLE');
  });

  test('is held back by a slow caller, instead of overflowing the queue', async () => {
    const body = `
      def execute(self, requests):
          sender = requests[0].get_response_sender()
          for n in range(200):
              sender.send(y(np.zeros(1 << 18)))
          sender.send(flags=FINAL)`;
    const { grpc } = await serve(pythonModel('m', body, DECOUPLED), { maxQueueByteSize: 40 << 20 });
    const { duplex, replies, ended } = grpcClient(grpc).stream();
    duplex.on('data', () => {
      duplex.pause();
      setTimeout(() => duplex.resume(), 10);
    });
    duplex.end({
      model_name: 'm',
      inputs: [{ name: 'x', datatype: 'FP32', shape: [1], contents: { fp32_contents: [1] } }],
    });
    await ended;
    await expect.poll(() => replies.map((reply) => reply.error_message), PATIENTLY).toEqual(Array(200).fill(''));
  });
});

test('a plain model may answer later through its sender, and sees a cancellation', async () => {
  const body = `
    def execute(self, requests):
        [request] = requests
        if x(request)[0]:
            threading.Timer(0.01, request.get_response_sender().send, [y(7), FINAL]).start()
            return [None]
        print("waiting")
        while not request.is_cancelled():
            time.sleep(0.01)
        return [pb.InferenceResponse(error=pb.TritonError("gone", pb.TritonError.CANCELLED))]`;
  const { logger, log } = memoryLog();
  const { server } = await serve(pythonModel('m', body), { logger });
  const caller = new AbortController();
  const abandoned = server.infer('m', vector(0), { signal: caller.signal });
  await expect.poll(log, PATIENTLY).toContain('waiting');
  caller.abort();
  await expect(abandoned).rejects.toMatchObject({ name: 'AbortError' });
  expect(await run(server, 'm', 1)).toEqual([7]);
});

test('a cancellation that reaches the process before its request does is not lost', async () => {
  const body = `
    class SlowToFree:
        def __del__(self):
            time.sleep(0.2)
    def execute(self, requests):
        [request] = requests
        if x(request)[0] == 1:
            request.attached = self.SlowToFree()
        while x(request)[0] == 2 and not request.is_cancelled():
            time.sleep(0.01)
        return [y(7)]`;
  const { server } = await serve(pythonModel('m', body));
  // The first request is freed after its response is sent, and meanwhile the process reads no batch.
  await run(server, 'm', 1);
  await expect(server.infer('m', vector(2), { signal: AbortSignal.timeout(50) })).rejects.toThrow();
  expect(await run(server, 'm', 3)).toEqual([7]);
});

test('a response arrives after the metrics that its request updated', async () => {
  const body = `
    def initialize(self, args):
        self.steps = pb.MetricFamily("steps_total", "Steps", pb.MetricFamily.COUNTER).Metric()
    def execute(self, requests):
        for _ in range(500):
            self.steps.increment(1)
        return [y(7)]`;
  const { server, metricsUrl } = await serve(pythonModel('m', body));
  await run(server, 'm', 0);
  expect((await scrape(metricsUrl))('steps_total')).toBe(500);
});

describe('a call to another model', () => {
  test('passes through its checks and statistics, and fails as a response', async () => {
    const body = `
      def execute(self, requests):
          errors = [ask("absent", 1), ask("echo", [1]), ask("echo", 1, model_version=2), ask("count", 1)]
          errors = [request.exec().error() for request in errors]
          assert [error.code() for error in errors[:2]] == [pb.TritonError.NOT_FOUND, pb.TritonError.INVALID_ARG], errors
          assert errors[2] and "decoupled" in errors[3].message(), errors
          large = ask(b"echo", *range(100_000), model_version=1).exec()
          assert pb.get_output_tensor_by_name(large, "y").as_numpy().tolist() == list(range(100_000))
          return [pb.InferenceRequest(model_name="echo", inputs=requests[0].inputs(), requested_output_names=[]).exec()]`;
    const { server, stats } = await serve({ ...pythonModel('m', body), ...echo('echo'), ...COUNT });
    expect(await run(server, 'm', 4, 5)).toEqual([4, 5]);
    expect((await stats('echo')).inference_count).toBe(2);
  });

  test('carries parameters both ways', async () => {
    const inner = `def execute(self, requests):
    return [y(1, parameters={"id": requests[0].request_id(), **json.loads(requests[0].parameters())})]`;
    const outer = `def execute(self, requests):
    said = json.loads(ask("inner", 1, request_id="mine", parameters={"n": 3, "on": False}).exec().parameters())
    assert said == {"id": "mine", "n": 3, "on": False}, said
    return [y(said["n"])]`;
    const { server } = await serve({ ...pythonModel('inner', inner), ...pythonModel('outer', outer) });
    expect(await run(server, 'outer', 1)).toEqual([3]);
  });

  test('runs beside others when it is async', async () => {
    const body = `
      async def execute(self, requests):
          responses = await asyncio.gather(*[ask("echo", [value]).async_exec() for value in x(requests[0])])
          return [y(*[response.output_tensors()[0].as_numpy() for response in responses])]`;
    const together = 'max_batch_size: 3 dynamic_batching { max_queue_delay_microseconds: 5000000000 }';
    const { server, batches } = await serve({ ...pythonModel('m', body), ...echo('echo', { config: together }) });
    expect(await run(server, 'm', 1, 2, 3)).toEqual([1, 2, 3]);
    expect(await batches('echo')).toEqual({ 3: 1 });
  });

  test('iterates over a stream, and can cancel it', async () => {
    const body = `
      async def execute(self, requests):
          values = lambda responses: [t.as_numpy()[0] for response in responses for t in response.output_tensors()]
          counted = ask("count", 3).exec(decoupled=True)
          endless = await ask("count", -1).async_exec(decoupled=True)
          first = next(endless)
          endless.cancel()
          assert list(endless)[-1].error().code() == pb.TritonError.CANCELLED
          return [y(*values(counted), *values(counted), *values([first]), *values(ask("echo", 9).exec(decoupled=True)))]`;
    const { server } = await serve({ ...pythonModel('m', body), ...COUNT, ...echo('echo') });
    expect(await run(server, 'm', 1)).toEqual([0, 1, 2, 0, 1, 2, -1, 9]);
  });

  test('is cancelled when its caller dies', async () => {
    const body = 'def execute(self, requests): next(ask("count", -1).exec(decoupled=True)); os._exit(1)';
    const { logger, log } = memoryLog();
    const { server } = await serve({ ...pythonModel('m', body), ...COUNT }, { logger });
    await expect(run(server, 'm', 1)).rejects.toThrow('exited with status 1');
    await expect.poll(log, PATIENTLY).toContain('count ended');
  });
});

describe('the repository', () => {
  const KEEPER = pythonModel(
    'm',
    `
    def initialize(self, args):
        pb.load_model("echo")
    def execute(self, requests):
        config = json.dumps({"backend": "identity", "input": [{"name": "x", "data_type": "TYPE_FP32", "dims": [1]}],
                             "output": [{"name": "y", "data_type": "TYPE_FP32", "dims": [1]}]})
        pb.load_model("sent", config=config, files={"file:3/note": b"hello"})
        return [y(pb.is_model_ready("echo"), pb.is_model_ready("sent", "3"), pb.is_model_ready("absent"))]
    def finalize(self):
        pb.unload_model("echo")`,
  );

  test.each(['explicit', 'lazy'])('can be changed from inside, in %s mode with one load at a time', async (mode) => {
    const options = { modelControlMode: mode, models: ['m'], modelLoadThreadCount: 1 };
    const { server } = await serve({ ...KEEPER, ...echo('echo') }, options);
    expect(await run(server, 'm', 1)).toEqual([1, 1, 0]);
    await server.unload('m');
    expect(server.models.filter(({ state }) => state === 'READY').map(({ name }) => name)).toEqual(['sent']);
  });

  test('cannot in the other modes, and a model cannot unload itself', async () => {
    const body = 'def execute(self, requests): pb.unload_model(["m", "other"][int(x(requests[0])[0])])';
    const { server } = await serve(pythonModel('m', body));
    await expect(run(server, 'm', 0)).rejects.toThrow('cannot load or unload itself');
    await expect(run(server, 'm', 1)).rejects.toThrow('--model-control-mode=explicit');
  });
});

test.each([
  ['after `execute` has returned', 'time.sleep(0.2)', 'pass'],
  ['while `execute` still has the request', 'pass', 'thread.join()'],
])('a stream whose thread raises %s ends with the exception', async (_, inThread, inExecute) => {
  const body = `
    def execute(self, requests):
        def work(sender):
            sender.send(y(1))
            ${inThread}
            raise ValueError("midway")
        thread = threading.Thread(target=work, args=[requests[0].get_response_sender()])
        thread.start()
        ${inExecute}`;
  const { server } = await serve(pythonModel('m', body, DECOUPLED));
  await expect(collect(server.stream('m', vector(1)))).rejects.toThrow('ValueError: midway');
});

test('neither a request that is never answered nor a process pool holds up an unload', async () => {
  const body = `
    def initialize(self, args):
        from concurrent.futures import ProcessPoolExecutor
        self.pool = ProcessPoolExecutor(1)
        self.pool.submit(int).result()
    def execute(self, requests):
        self.kept = requests
        pb.Logger.log_info("kept")`;
  const [{ logger, log }, abort] = [memoryLog(), new AbortController()];
  const { server } = await serve(pythonModel('m', body), { logger });
  server.infer('m', vector(1), { signal: abort.signal }).catch(() => {});
  await expect.poll(log, PATIENTLY).toContain('kept');
  abort.abort();
  await server.unload('m');
  expect(log()).not.toContain('did not end');
}, 60_000);

test('a misnamed output or execute gets a warning', async () => {
  const body = 'def execute(self, requests): return [pb.InferenceResponse([pb.Tensor("Y", np.zeros(1))])]';
  const { logger, log } = memoryLog();
  await (await serve(pythonModel('m', body), { logger })).server.infer('m', vector(1));
  await expect.poll(log, PATIENTLY).toContain("has the outputs ['Y'], but none of ['y']");
  await serve(pythonModel('m', 'def exceute(self, requests): pass'), { logger });
  await expect.poll(log, PATIENTLY).toContain('no method named execute');
});

test("a model's forks call other models, all at once, with tensors of any size", async () => {
  const body = `
    @staticmethod
    def call(size):
        [output] = ask("echo", *range(size)).exec().output_tensors()
        counted = [it for it in ask("count", 3).exec(decoupled=True) if it.output_tensors()]
        return output.as_numpy()[-1] + len(counted) if ask("absent", 1).exec().has_error() else -1
    def initialize(self, args):
        import multiprocessing
        self.pool = multiprocessing.get_context("fork").Pool(3)
    def execute(self, requests):
        return [y(*self.pool.map(TritonPythonModel.call, [int(size) for size in x(requests[0])], 1))]`;
  const { server } = await serve({ ...pythonModel('m', body), ...echo('echo'), ...COUNT });
  expect(await run(server, 'm', 1, 100_000, 5, 9)).toEqual([3, 100_002, 7, 11]);
});

test("a model's own error keeps its text and its code, and an ensemble says whose it is", async () => {
  const body = `
    def execute(self, requests):
        if x(requests[0])[0]:
            raise ValueError("no")
        return [pb.InferenceResponse(error=pb.TritonError("out of stock", pb.TritonError.UNKNOWN))]`;
  const outer = ensemble('outer', ['x'], ['y'], [['shop', { x: 'x' }, { y: 'y' }]]);
  const { server, grpc } = await serve({ ...pythonModel('shop', body), ...outer });
  const inputs = [{ name: 'x', datatype: 'FP32', shape: [1], contents: { fp32_contents: [0] } }];
  const refusal = grpcClient(grpc).call('ModelInfer', { model_name: 'shop', inputs });
  await expect(refusal).rejects.toEqual({ code: 'UNKNOWN', message: 'out of stock' });
  await expect(run(server, 'outer', 0)).rejects.toThrow("in ensemble 'outer', out of stock (from model 'shop')");
  await expect(run(server, 'shop', 1)).rejects.toThrow(/^Failed to process the request\(s\) for model 'shop', message/);
});
