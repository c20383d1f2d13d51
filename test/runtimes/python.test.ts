/** What a model.py is given, and what becomes of what it returns. */

import { readdirSync, readFileSync } from 'node:fs';
import { availableParallelism } from 'node:os';
import { join } from 'node:path';
import { createClient } from 'nereid-server/client';
import { describe, expect, onTestFinished, test } from 'vitest';
import { grpcClient, rowMessage } from '../support/grpc.js';
import { scrape } from '../support/metrics.js';
import { ROOT, succeed } from '../support/process.js';
import { inferOver, PROTOCOLS } from '../support/protocols.js';
import { python } from '../support/python.js';
import { DECOUPLED, FIRST_LINE, PATIENTLY, pythonModel, run, vector, X_TO_Y } from '../support/python-models.js';
import { batchesOf, diagnose, folder, memoryLog, parameter, row, serve } from '../support/repository.js';

const TYPES = 'BOOL UINT8 UINT16 UINT32 UINT64 INT8 INT16 INT32 INT64 FP16 FP32 FP64 STRING'.split(' ');

const DOUBLE = 'def execute(self, requests): return [y(x(request) * 2) for request in requests]';

const JSON_OUT = 'output { name: "json" data_type: TYPE_STRING dims: 1 }\n';
const SAY =
  'say = staticmethod(lambda value: pb.InferenceResponse([pb.Tensor("json", np.array([json.dumps(value)], object))]))';

test('tritonclient sends every type, streams, and gets parameters and error codes', async () => {
  const tensors = TYPES.map(
    (type) => `input { name: "${type}" data_type: TYPE_${type} dims: [-1, -1] optional: true }
               output { name: "${type}_out" data_type: TYPE_${type} dims: [-1, -1] }`,
  );
  const { url, grpc } = await serve({
    ...pythonModel(
      'transpose',
      `def execute(self, requests):
    return [pb.InferenceResponse([pb.Tensor(t.name() + "_out", t.as_numpy().T) for t in r.inputs()]) for r in requests]`,
      tensors.join('\n'),
    ),
    ...pythonModel(
      'count',
      `
      def execute(self, requests):
          for request in requests:
              sender = request.get_response_sender()
              for n in range(int(x(request)[0])):
                  sender.send(y(n, parameters={"n": n, **json.loads(request.parameters())}))
              sender.send(pb.InferenceResponse(error=pb.TritonError("enough", pb.TritonError.NOT_FOUND)), FINAL)`,
      DECOUPLED,
    ),
    ...pythonModel(
      'refuse',
      'def execute(self, requests): return [pb.InferenceResponse(error=pb.TritonError("no", pb.TritonError.ALREADY_EXISTS))]',
    ),
  });
  expect(JSON.parse(await python('runtimes/python_client.py', url.replace('http://', ''), grpc))).toEqual({
    types: 13,
    stream: [
      [0, { n: 0, who: 'me', loud: true }],
      [1, { n: 1, who: 'me', loud: true }],
      expect.stringMatching('enough'),
    ],
    refusal: 'StatusCode.ALREADY_EXISTS',
  });
});

test('a response that names an output twice fails, on every protocol', async () => {
  const repeats =
    'def execute(self, requests): return [pb.InferenceResponse([pb.Tensor("y", x(r))] * int(x(r)[0])) for r in requests]';
  const { server, url, grpc } = await serve(pythonModel('m', repeats));
  const message = expect.stringContaining("the response has 3 tensors named 'y'");
  const clients = [url, url.replace('http', 'ws')].map((address) => createClient(address));
  onTestFinished(() => void clients.map((client) => client.close()));
  for (const client of [server, ...clients]) await expect(run(client, 'm', 3)).rejects.toMatchObject({ message });
  const request = { ...rowMessage('m', 3), inputs: [{ name: 'x', datatype: 'FP32', shape: [1] }] };
  await expect(grpcClient(grpc).call('ModelInfer', request)).rejects.toEqual({ code: 'INTERNAL', message });
  expect(await run(server, 'm', 1)).toEqual([1]);
});

test('callers in one batch each get their own text from an array that the model refills', async () => {
  const tensors =
    'input { name: "text" data_type: TYPE_STRING dims: 1 } output { name: "echo" data_type: TYPE_STRING dims: 1 }';
  const refills = `
    def execute(self, requests):
        echo, responses = np.empty((1, 1), dtype=object), []
        for request in requests:
            echo[0, 0] = request.inputs()[0].as_numpy()[0, 0]
            responses.append(pb.InferenceResponse([pb.Tensor("echo", echo)]))
        return responses`;
  const served = await serve(pythonModel('m', refills, batchesOf(4) + tensors));
  const { call, batches } = served;
  const texts = ['ada', 'grace', 'alan', 'edsger'];
  const answers = await Promise.all(texts.map((text) => call('/v2/models/m/generate', { text })));
  expect(answers.map(({ body }) => body.echo)).toEqual(texts);
  const calls = PROTOCOLS.map((protocol) =>
    inferOver(protocol, served, 'm', [{ name: 'text', datatype: 'BYTES', shape: [1, 1], data: [protocol] }]),
  );
  expect(await Promise.all(calls)).toEqual(PROTOCOLS);
  expect(await batches('m')).toEqual({ 4: 2 });
});

test('the example in the documentation works', async () => {
  const [, source] = /```python\n(.*?)```/s.exec(readFileSync(join(ROOT, 'docs/guides/python-models.md'), 'utf8'));
  const { server } = await serve({ 'shout/1/model.py': source });
  const { outputs } = await server.infer('shout', { inputs: { text: { data: ['héllo', ''], shape: [2] } } });
  expect(outputs.loud.data).toEqual(['HÉLLO', '']);
});

test('a model.py can be tested with no server', async () => {
  const [, source] = /```python\n(.*?)```/s.exec(readFileSync(join(ROOT, 'docs/guides/python-models.md'), 'utf8'));
  const check = `from model import *
request = pb_utils.InferenceRequest("", 0, [pb_utils.Tensor("text", np.array([b"hi"], object))], ["loud"], "shout")
[response] = TritonPythonModel().execute([request])
print(pb_utils.get_output_tensor_by_name(response, "loud").as_numpy().tolist())`;
  const options = { cwd: folder({ 'model.py': source }), env: { PYTHONPATH: join(ROOT, 'python') } };
  expect(await succeed([join(process.env.VIRTUAL_ENV, 'bin/python'), '-B', '-c', check], options)).toContain('HI');
});

test('a model with no tensors in its config is told where they go', async () => {
  expect(await diagnose(pythonModel('m', DOUBLE, ''))).toMatchObject([
    { severity: 'warning', fix: expect.stringContaining('auto_complete_config') },
  ]);
});

test('a model warms up, and is a step of an ensemble', async () => {
  const body = `
    calls = 0
    def execute(self, requests):
        self.calls += 1
        return [y(x(requests[0]) * 10 + self.calls)]`;
  const warmup =
    'model_warmup { name: "w" batch_size: 1 inputs { key: "x" value { data_type: TYPE_FP32 dims: 1 zero_data: true } } }';
  const step = (from: string, to: string) =>
    `step { model_name: "m" model_version: -1 input_map { key: "x" value: "${from}" } output_map { key: "y" value: "${to}" } }`;
  const { server } = await serve({
    ...pythonModel('m', body, X_TO_Y + warmup),
    'twice/1/': '',
    'twice/config.pbtxt': `platform: "ensemble" ${X_TO_Y} ensemble_scheduling { ${step('x', 'half')} ${step('half', 'y')} }`,
  });
  expect(await run(server, 'twice', 1)).toEqual([123]);
});

test('initialize gets strings, files import their siblings, and the repository is not written to', async () => {
  const body = `
    ${SAY}
    def initialize(self, args):
        self.args = args
    def execute(self, requests):
        import plain, shared
        from . import relative
        return [self.say([self.args, pb.get_model_dir(), plain.NAME, relative.NAME, shared.NAME, os.getcwd()])]`;
  const { server, root } = await serve({
    ...pythonModel('m', body, X_TO_Y + JSON_OUT + parameter('greeting', 'héllo')),
    'm/1/plain.py': 'NAME = "plain"',
    'm/1/relative.py': 'NAME = "relative"',
    'm/shared.py': 'NAME = "shared"',
    'm/1/triton_python_backend_utils.py': 'raise Exception("a copy that is kept for an editor")',
  });
  const before = readdirSync(root, { recursive: true });
  const [args, ...rest] = JSON.parse((await server.infer('m', vector(1))).outputs.json.data[0]);
  expect(rest).toEqual([join(root, 'm/1'), 'plain', 'relative', 'shared', process.cwd()]);
  expect({ ...args, model_config: JSON.parse(args.model_config) }).toMatchObject({
    model_name: 'm',
    model_version: '1',
    model_repository: join(root, 'm'),
    model_instance_name: 'm_0',
    model_instance_kind: 'CPU',
    model_instance_device_id: '0',
    model_config: { input: [{ dims: [-1] }], parameters: { greeting: { string_value: 'héllo' } } },
  });
  expect(server.models[0].diagnostics).toEqual([]);
  expect(readdirSync(root, { recursive: true })).toEqual(before);
  expect(before.join()).not.toContain('__pycache__');
});

test('a request says what its caller sent', async () => {
  const body = `
    ${SAY}
    def execute(self, requests):
        [r] = requests
        return [self.say([r.request_id(), r.correlation_id(), r.flags(), json.loads(r.parameters()),
                          sorted(r.requested_output_names()), pb.get_input_tensor_by_name(r, "absent")])]`;
  const { post } = await serve(pythonModel('m', body, `${X_TO_Y}${JSON_OUT} sequence_batching {}`));
  const response = await post('m', {
    id: 'first',
    parameters: { sequence_id: 'chat', sequence_start: true, sequence_end: true, heat: 0.5, name: '한' },
    inputs: [{ name: 'x', datatype: 'FP32', shape: [1], data: [1] }],
    outputs: [{ name: 'json' }],
  });
  const said = JSON.parse((await response.json()).outputs[0].data[0]);
  expect(said).toEqual(['first', 'chat', 3, { heat: 0.5, name: '한' }, ['json'], null]);
});

test.each([
  ['raises', 'raise ValueError("no sevens")', 'ValueError: no sevens'],
  ['ends the process', 'import os; os._exit(3)', 'exited with status 3'],
])('a request that %s fails alone, and its neighbours get their own inputs again', async (_, fault, cause) => {
  const body = `
    def execute(self, requests):
        for request in requests:
            x(request)[0, 0] += 10
        if any(x(request)[0, 0] == 17 for request in requests):
            ${fault}
        return [pb.InferenceResponse([pb.Tensor("y", x(request))]) for request in requests]`;
  const { server } = await serve(pythonModel('m', body, X_TO_Y + batchesOf(3)));
  const ask = (value: number) =>
    server.infer('m', row(value)).then(
      ({ outputs }) => outputs.y.data[0],
      ({ message }) => message,
    );
  expect(await Promise.all([1, 7, 2].map(ask))).toEqual([11, expect.stringContaining(cause), 12]);
});

test("an exception in a batch of sequences tells no caller of another's data", async () => {
  const { logger, log } = memoryLog();
  const together =
    'max_batch_size: 2 sequence_batching { oldest { max_candidate_sequences: 2 max_queue_delay_microseconds: 50000000 } }';
  const body = 'def execute(self, requests): raise ValueError(max(int(x(r)[0, 0]) for r in requests))';
  const { server } = await serve(pythonModel('m', body, X_TO_Y + together), { logger });
  const told = await Promise.all(
    [1, 777].map((id) =>
      server.infer('m', { ...row(id), sequence: { id, start: true } }).catch(({ message }) => message),
    ),
  );
  expect(told).toEqual(Array(2).fill(expect.stringContaining('message: ValueError, in a batch that it shared')));
  expect([told.join().includes('777'), log().includes('ValueError: 777')]).toEqual([false, true]);
});

test('a batch is a list of separate requests, and an error fails only its own', async () => {
  const body = `
    def execute(self, requests):
        good = lambda r: pb.InferenceResponse([pb.Tensor("y", x(r) + len(requests))])
        bad = pb.InferenceResponse(error=pb.TritonError("negative", pb.TritonError.INVALID_ARG))
        return [good(r) if x(r)[0, 0] > 0 else bad for r in requests]`;
  const { server } = await serve(pythonModel('m', body, X_TO_Y + batchesOf(3)));
  const outcomes = await Promise.allSettled([10, -1, 20].map((value) => server.infer('m', row(value))));
  expect(outcomes).toMatchObject([
    { value: { outputs: { y: { data: Float32Array.of(13) } } } },
    { reason: { code: 'INVALID_ARG', message: expect.stringContaining('negative') } },
    { value: { outputs: { y: { data: Float32Array.of(23) } } } },
  ]);
});

test.each(['def', 'async def'])('an exception in `%s execute` fails its batch, and logs its traceback', async (def) => {
  const body = `
    ${def} execute(self, requests):
        if x(requests[0])[0] < 0: sys.exit(3)
        return [y(os.getpid(), 1 // int(x(requests[0])[0]))]`;
  const { logger, log } = memoryLog();
  const { server, root } = await serve(pythonModel('m', body), { logger });
  const before = await run(server, 'm', 1);
  await expect(run(server, 'm', 0)).rejects.toThrow("for model 'm', message: ZeroDivisionError");
  await expect(run(server, 'm', -1)).rejects.toThrow('SystemExit: 3');
  expect(log()).toContain(`last):\n  File "${root}/m/1/model.py", line ${FIRST_LINE + 2}, in execute`);
  expect(await run(server, 'm', 1)).toEqual(before);
});

test.each([
  ['y(1)', 'must return a list, not InferenceResponse'],
  ['[]', 'got 1 request(s), but returned 0'],
  ['[x(requests[0])]', 'must return InferenceResponses, not ndarray'],
  ['None', 'let go of the request without returning or sending a response'],
  ['[pb.InferenceResponse([pb.Tensor("y", [1.0])])]', "tensor 'y' needs a NumPy array, got list"],
  ['[pb.InferenceResponse([pb.Tensor("y", np.zeros(1, complex))])]', "NumPy's type complex128"],
  ['[y(1, parameters={"a": [1]})]', "found type <class 'list'>"],
  ['[pb.InferenceResponse(error=pb.TritonError("\\ud800 half"))]', '? half'],
])('returning %s is explained', async (value, message) => {
  const { server } = await serve(pythonModel('m', `def execute(self, requests): return ${value}`));
  await expect(run(server, 'm', 1)).rejects.toThrow(message);
});

test("an output keeps its array's type and shape, whatever the config says", async () => {
  const body = 'def execute(self, requests): return [pb.InferenceResponse([pb.Tensor("y", np.array([7]))])]';
  const { server } = await serve(pythonModel('m', body, `max_batch_size: 1 ${X_TO_Y.replaceAll('-1', '1')}`));
  expect((await server.infer('m', row(1))).outputs.y).toEqual({
    datatype: 'INT64',
    shape: [1],
    data: BigInt64Array.of(7n),
  });
});

test('large tensors cross in a memfd, which the model may write to, and none is left open', async () => {
  const body = `
    def execute(self, requests):
        data = x(requests[0])
        data += 1
        data[:2] = "memfd:nereid-tensors" in open("/proc/self/maps").read(), len(os.listdir("/proc/self/fd"))
        return [pb.InferenceResponse([pb.Tensor("y", data)])]`;
  const { server } = await serve(pythonModel('m', body));
  const send = async (length: number) => {
    const data = new Float32Array(length).map((_, index) => index % 1000);
    const { y } = (await server.infer('m', { inputs: { x: { data, shape: [length] } } })).outputs;
    expect(y.shape).toEqual([length]);
    expect(y.data.findIndex((value, index) => index > 1 && value !== data[index] + 1)).toBe(-1);
    return [...y.data.slice(0, 2)];
  };
  const [isShared, descriptors] = await send(100);
  expect(isShared).toBe(0);
  // The first is larger than a container's /dev/shm.
  for (const length of [20_000_000, 32_769, 100_000]) expect((await send(length))[0]).toBe(1);
  expect(await send(100)).toEqual([0, descriptors]);
});

test('DLPack shares memory with torch in both directions, BF16 and BOOL included', async () => {
  const body = `
    def execute(self, requests):
        import gc, torch, weakref
        from torch.utils.dlpack import from_dlpack, to_dlpack
        given = pb.get_input_tensor_by_name(requests[0], "x")
        try:
            given.as_numpy()
            raise AssertionError("NumPy has no BF16")
        except pb.TritonModelException:
            pass
        values = from_dlpack(given.to_dlpack())
        values *= 2
        assert torch.equal(torch.from_dlpack(given), values)

        source = np.zeros(2)
        lent, tensor = weakref.ref(source), pb.Tensor.from_dlpack("t", source)
        source[1] = 5
        del source
        assert lent() is not None and np.from_dlpack(tensor).tolist() == [0, 5]
        del tensor
        assert lent() is None
        assert pb.Tensor.from_dlpack("t", torch.zeros(0, 3)).shape() == [0, 3]

        outputs = [pb.Tensor.from_dlpack("y", to_dlpack(values.T)), pb.Tensor.from_dlpack("big", values > 3)]
        del values
        gc.collect()
        return [pb.InferenceResponse(outputs)]`;
  const config = `input { name: "x" data_type: TYPE_BF16 dims: [2, 2] }
    output [{ name: "y" data_type: TYPE_BF16 dims: [2, 2] }, { name: "big" data_type: TYPE_BOOL dims: [2, 2] }]`;
  const { server } = await serve(pythonModel('m', body, config));
  const bits = (...values: number[]) =>
    Uint16Array.from(new Uint32Array(Float32Array.from(values).buffer), (word) => word >>> 16);
  const x = { datatype: 'BF16', data: bits(1, 2, 3, 4), shape: [2, 2] };
  const { y, big } = (await server.infer('m', { inputs: { x } })).outputs;
  expect([y.data, big.data]).toEqual([bits(2, 6, 4, 8), Uint8Array.of(0, 1, 1, 1)]);
});

test('the logger, stdout and stderr reach the log at their levels', async () => {
  const body = `
    def execute(self, requests):
        pb.Logger.log_verbose("v"); pb.Logger.log("i"); pb.Logger.log_warn("w"); pb.Logger.log("e", pb.Logger.ERROR)
        print("printed 🙂")
        os.write(2, b"10%\\r100%\\n")
        return [y(1)]`;
  const lines = [];
  const levels = ['debug', 'info', 'warn', 'error'].map((level) => [level, (text) => lines.push(`${level} ${text}`)]);
  const { server } = await serve(pythonModel('m', body), { logger: Object.fromEntries(levels) });
  await run(server, 'm', 1);
  const expected = [
    'debug m:1: v',
    'info m:1: i',
    'warn m:1: w',
    'error m:1: e',
    'info m:1: printed 🙂',
    'warn m:1: 100%',
  ];
  await expect.poll(() => lines, PATIENTLY).toEqual(expect.arrayContaining(expected));
});

test('`is_ready` answers the readiness route, even while a batch runs', async () => {
  const body = `
    probed = threading.Event()
    is_well = True
    async def is_ready(self):
        is_well = self.is_well
        self.probed.set()
        return is_well
    def execute(self, requests):
        self.is_well = False
        self.probed.clear()
        print("unwell")
        self.probed.wait()
        return [y(1)]`;
  const { logger, log } = memoryLog();
  const { server, get } = await serve(pythonModel('m', body), { logger });
  expect(await get('/v2/models/m/ready')).toMatchObject({ ready: true });
  const running = run(server, 'm', 1);
  await expect.poll(log, PATIENTLY).toContain('unwell');
  expect((await get('/v2/models/m/ready')).error).toContain('`is_ready` returned False');
  await running;
});

describe('auto-complete', () => {
  const completing = (lines: string) => `
@staticmethod
def auto_complete_config(config):
    config.add_input({"name": "x", "data_type": "TYPE_FP32", "dims": [-1]})
    config.add_output({"name": "y", "data_type": "TYPE_FP32", "dims": (np.int64(-1),)})
    ${lines}
    return config
def initialize(self, args):
    self.rows = json.loads(args["model_config"])["max_batch_size"]
def execute(self, requests):
    return [pb.InferenceResponse([pb.Tensor("y", x(request) * self.rows)]) for request in requests]`;

  test('makes a config unnecessary', async () => {
    const files = pythonModel('m', completing('config.set_max_batch_size(8); config.set_dynamic_batching()'));
    const { server, get } = await serve({ 'm/1/model.py': files['m/1/model.py'] });
    expect(await get('/v2/models/m/config')).toMatchObject({ max_batch_size: 8, dynamic_batching: {} });
    expect((await server.infer('m', row(2))).outputs.y.data).toEqual(Float32Array.of(16));
  });

  test('is not called when it is off', async () => {
    const { server } = await serve(pythonModel('m', completing('1 / 0')), { autoCompleteConfig: false });
    expect(await run(server, 'm', 2)).toEqual([0]);
  });

  test.each([
    ['config.set_max_batch_size(2)', 'max_batch_size: 4', 'max_batch_size is 4 in the config'],
    ['pass', 'input { name: "x" data_type: TYPE_INT8 }', "`data_type` of input 'x' is TYPE_INT8 in the config"],
    ['config.add_input({"name": "z", "dims": [1]})', '', "input 'z' lacks `data_type`"],
    ['config.add_input({"name": "z", "data_type": "TYPE_FLOAT", "dims": [1]})', '', 'unknown value `TYPE_FLOAT`'],
    ['config = None', '', 'must return the config that it was given'],
  ])('refuses %s', async (lines, config, message) => {
    expect(await diagnose(pythonModel('m', completing(lines), config))).toMatchObject([
      { message: expect.stringContaining(message), file: 'm/1/model.py' },
    ]);
  });
});

test.each([
  ['import no_such_package.part', "No module named 'no_such_package'", 0, /has `no_such_package` with .* -m pip/],
  ['def broken(:', 'import failed: SyntaxError', 0, null],
  ['def initialize(self, args):\n    json.loads("{")', 'initialize failed: JSONDecodeError', 1, null],
  ['def initialize(self, args):\n    ask("m", 1).exec()', "only supported during the 'execute'", 1, null],
])('a load that fails at `%s` names the line', async (line, message, offset, fix) => {
  expect(await diagnose(pythonModel('m', `${line}\n${DOUBLE}`))).toMatchObject([
    {
      message: expect.stringContaining(message),
      file: 'm/1/model.py',
      line: FIRST_LINE + offset,
      fix: fix && expect.stringMatching(fix),
    },
  ]);
});

test.each([
  ['class Model: pass', 'model.py has no class named TritonPythonModel'],
  ['import os; os._exit(7)', 'the Python process exited with status 7 during the import'],
])('a model.py of `%s` fails to load', async (source, message) => {
  const diagnostics = await diagnose({ ...pythonModel('m', 'pass'), 'm/1/model.py': source });
  expect(diagnostics).toMatchObject([{ message: expect.stringContaining(message), file: 'm/1/model.py' }]);
});

describe('custom metrics', () => {
  test('are shared between models, and last as long as one holds them', async () => {
    const body = `
      def initialize(self, args):
          Family = pb.MetricFamily
          self.total = Family("rows_total", "Rows,\\nwith a \\\\.", Family.COUNTER).Metric({"kind": 'a "b"'})
          self.last = Family(name="llm:last", description="The last.", kind=Family.GAUGE).Metric()
          self.sizes = Family("size", "Sizes.", Family.HISTOGRAM).Metric(labels={"m": args["model_name"]}, buckets=[1, 5])
      def execute(self, requests):
          [value] = x(requests[0])
          self.total.increment(value); self.last.set(value); self.sizes.observe(value)
          return [y(self.total.value())]`;
    const { server, metricsUrl } = await serve({ ...pythonModel('a', body), ...pythonModel('b', body) });
    expect([await run(server, 'a', 1), await run(server, 'b', 2), await run(server, 'a', 9)]).toEqual([[1], [3], [12]]);
    await expect(run(server, 'a', -1)).rejects.toThrow('a counter can only rise');
    const metric = await scrape(metricsUrl);
    expect(metric.text).toContain('# HELP rows_total Rows,\\nwith a \\\\.\n# TYPE rows_total counter\n');
    expect(metric.text).toContain('\nllm:last 9\n');
    expect(metric('rows_total', { kind: 'a "b"' })).toBe(12);
    expect(['1', '5', '+Inf'].map((le) => metric('size_bucket', { m: 'a', le }))).toEqual([1, 1, 2]);
    expect(metric('size_sum')).toBe(12);

    await server.unload('a');
    expect(await scrape(metricsUrl).then((left) => [left('rows_total'), left('size_count')])).toEqual([12, 1]);
    await server.unload('b');
    expect((await scrape(metricsUrl)).text).not.toContain('rows_total');
  });

  test.each([
    ['F("two words", "", F.GAUGE)', 'is no name for a metric'],
    ['F("nv_inference_count", "", F.COUNTER)', "are the server's"],
    ['F("a", "", F.HISTOGRAM), F("a_sum", "", F.COUNTER)', "clashes with the histogram 'a'"],
    ['F("a", "", F.HISTOGRAM).Metric({"le": "1"}, [1])', 'is no name for a label'],
    ['F("a", "", F.HISTOGRAM).Metric({}, [2, 1])', 'must rise'],
    ['F("a", "", F.COUNTER).Metric().set(1)', 'a counter has no `set`'],
  ])('refuse %s, which would spoil the page', async (line, message) => {
    const [{ message: said }] = await diagnose(pythonModel('m', `F = pb.MetricFamily\nheld = ${line}`));
    expect(said).toContain(message);
  });
});

test('instances divide the cores between their thread pools', async () => {
  const body = 'def execute(self, requests): return [y(int(os.environ["OMP_NUM_THREADS"])) for _ in requests]';
  const { server } = await serve(pythonModel('m', body, `${X_TO_Y} instance_group { kind: KIND_CPU count: 2 }`));
  const [threads] = await run(server, 'm', 0);
  expect(threads).toBeGreaterThanOrEqual(1);
  expect(threads).toBeLessThanOrEqual(Math.max(1, availableParallelism() / 2));
});
