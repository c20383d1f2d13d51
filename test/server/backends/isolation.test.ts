/** Models in worker processes: that they answer alike, and what happens when those crash, hang or are left behind. */

import { symlinkSync, truncateSync } from 'node:fs';
import { join } from 'node:path';
import { beforeEach, describe, expect, onTestFinished, test, vi } from 'vitest';
import { LOOKUP, onnx, scale } from '../../support/onnx.js';
import { plan } from '../../support/plans.js';
import { launch, NEREID, script, startCommand } from '../../support/process.js';
import { isRunning, PATIENTLY } from '../../support/python-models.js';
import {
  batchesOf,
  collect,
  diagnose,
  echo,
  ensemble,
  folder,
  memoryLog,
  model,
  parameter,
  REPEAT,
  repeating,
  row,
  rowJson,
  serve,
  settled,
  write,
} from '../../support/repository.js';
import { useSimulatedGpu } from '../../support/simulated-gpu.js';
import { tokenizerJson } from '../../support/text.js';
import { childrenOf, ISOLATED, readProc, workersOf } from '../../support/workers.js';

const ALL_ISOLATED = { backendConfig: { '*': { 'nereid.isolation': 'process' } } };
const ALONE = `${ISOLATED} instance_group { count: 1 }`;
const IMPATIENT = parameter('nereid.hang_timeout_seconds', 1);
const HUNG = 'worker process was killed as hung (nereid.hang_timeout_seconds is 1)';

function javascript(members: string, config = '', before = '') {
  const tensors = { inputs: { x: { datatype: 'FP32', dims: [-1] } }, outputs: { y: { datatype: 'FP64', dims: [1] } } };
  return {
    'm/1/model.js': `${before}\nexport default { ...${JSON.stringify(tensors)}, maxBatchSize: 4, ${members} };`,
    'm/config.pbtxt': ISOLATED + config,
  };
}

/** It gives its process id for 0, and else its input. 13 crashes it, and 99 hangs it. */
const FRAGILE = `execute({ x }) {
  if (x.data.includes(13)) process.kill(process.pid, 'SIGKILL');
  while (x.data.includes(99));
  return { y: [...x.data].map((value) => value || process.pid) };
}`;

const y = async (server, ...x: number[]) => [...(await server.infer('m', row(...x))).outputs.y.data];
const outcome = (answer: Promise<unknown>) => answer.catch(({ message }) => message);

describe.runIf(process.platform === 'linux')('isolation', () => {
  // A test's server closes without waiting for its workers.
  beforeEach(() => expect.poll(() => workersOf(), PATIENTLY).toEqual([]));

  describe('changes no answer', () => {
    test('of any kind of model, as a default for all', async () => {
      const files = {
        ...model('double', scale(2), 'instance_group { count: 1 }'),
        ...model('lookup', LOOKUP, 'instance_group { count: 1 }'),
        ...echo('echo', { config: 'max_batch_size: 4' }),
        ...ensemble('chain', ['x'], ['y'], [['echo', { x: 'x' }, { y: 'y' }]], 'max_batch_size: 4'),
        ...REPEAT,
        'words/1/tokenizer.json': tokenizerJson(),
      };
      const large = { inputs: { x: { data: Float32Array.from({ length: 1e5 }, (_, at) => at), shape: [1, 1e5] } } };
      const askAll = async ({ server, get }) => [
        ...server.models.map(({ state, diagnostics }) => [state, diagnostics.map(({ message }) => message)]),
        await get('/v2/models/double/config'),
        await server.infer('double', row(1, 2)),
        await server.infer('chain', row(3)),
        Buffer.from((await server.infer('echo', large)).outputs.y.data.buffer).toString('base64'),
        await server.infer('words', { inputs: { text: { data: ['good adam'], shape: [1, 1] } } }),
        await server.infer('lookup', { inputs: { x: { data: [7], shape: [1, 1] } } }).catch(({ code }) => code),
        await collect(server.stream('repeat', repeating([4, 5, 6]))),
      ];
      const expected = await askAll(await serve(files));
      expect(workersOf()).toEqual([]);
      expect(await askAll(await serve(files, ALL_ISOLATED))).toEqual(expected);
      expect(workersOf()).toHaveLength(5);
    });

    test('of a JavaScript model, which says how many processes it wants, logs, and calls other models', async () => {
      const calling = `instances: 2, async execute({ x }, { infer, stream, log }) {
        const { outputs, modelVersion } = await infer('double', { inputs: { x: { data: [x.data[0], 0], shape: [1, 2] } } });
        const one = (data) => ({ data, shape: [data.length] });
        let sum = outputs.y.data[0];
        for await (const part of stream('repeat', { inputs: { IN: one([100, 200]), DELAY: one([0, 0]), WAIT: one([0]) } }))
          sum += part.outputs.OUT.data[0];
        log.warn('version ' + modelVersion + ', ' + await infer('absent', { inputs: {} }).catch(({ code }) => code));
        return { y: [sum] };
      }`;
      const { logger, log } = memoryLog();
      const { server } = await serve({ ...javascript(calling), ...model('double', scale(2)), ...REPEAT }, { logger });
      expect([await y(server, 4), workersOf().length]).toEqual([[308], 2]);
      await expect.poll(log, PATIENTLY).toMatch(/^m:1( #\d)?: version 1, NOT_FOUND$/m);
    });

    test('of a stream, which waits for its reader and ends when that leaves', async () => {
      const endless = `*stream(_, { log }) {
        try { for (let n = 0; ; n++) { log.info('sent'); yield { y: [n] }; } } finally { log.info('ended'); }
      }`;
      const { logger, log } = memoryLog();
      const { server } = await serve(javascript(endless), { logger });
      const responses = server.stream('m', row(0));
      await responses.next();
      expect(await settled(() => log().split('sent').length)).toBeLessThan(40);
      for (let n = 1; n < 100; n++) expect((await responses.next()).value.outputs.y.data[0]).toBe(n);
      await responses.return();
      await expect.poll(log, PATIENTLY).toContain('m:1: ended');
    });
  });

  describe('a crash', () => {
    test.each(['SIGKILL', 'SIGSEGV'])('by %s is followed by a restart', async (signal) => {
      const { logger, log } = memoryLog();
      const { server } = await serve(model('m', scale(2), ALONE), { logger });
      process.kill(workersOf()[0], signal);
      await expect.poll(log, PATIENTLY).toContain(`m:1: the worker process was killed by ${signal}`);
      expect(await y(server, 1, 2)).toEqual([2, 4]);
    });

    test.each([1, 2])('fails only the request that caused it, with %i instances', async (count) => {
      const { server, batches } = await serve(javascript(`instances: ${count}, ${FRAGILE}`, batchesOf(4)));
      expect(await Promise.all([1, 13, 2, 3].map((x) => outcome(y(server, x))))).toEqual([
        [1],
        expect.stringContaining("model 'm': the model's worker process was killed by SIGKILL"),
        [2],
        [3],
      ]);
      expect(await batches('m')).toEqual({ 1: 3 });
    });

    test('ends the sequences whose state it lost', async () => {
      const { server } = await serve(
        javascript(FRAGILE, 'sequence_batching { max_sequence_idle_microseconds: 600000000 }'),
      );
      const send = (x: number, start = false) =>
        outcome(server.infer('m', { ...row(x), sequence: { id: 1, start } }).then(() => 'answered'));
      expect(await send(1, true)).toBe('answered');
      process.kill(workersOf()[0], 'SIGKILL');
      await expect.poll(() => send(1), PATIENTLY).toContain('must specify the START flag');
      await expect.poll(() => send(1, true), PATIENTLY).toBe('answered');
    });

    test('from weights that were cut off leaves the model unready until they are back', async () => {
      const weighted = onnx({
        inputs: { x: ['FP32', ['batch', 2]] },
        outputs: { y: ['FP32', ['batch', 2]] },
        nodes: [['y', 'Mul', ['x', 'factor']]],
        external: { factor: { location: 'weights' } },
      });
      const weights = { 'm/1/weights': new Uint8Array(Float32Array.of(3).buffer) };
      const { logger, log } = memoryLog();
      const mapped = model('m', weighted, ALONE + parameter('nereid.map_weights', 'true'));
      const { server, root, get } = await serve({ ...mapped, ...weights }, { logger });
      truncateSync(join(root, 'm/1/weights'));
      await expect(y(server, 1, 2)).rejects.toThrow('SIGBUS');
      await expect(y(server, 1, 2)).rejects.toMatchObject({ code: 'UNAVAILABLE' });
      expect((await get('/v2/models/m/ready')).error).toContain('has failed to restart');

      write(root, weights);
      await expect.poll(() => get('/v2/models/m/ready'), PATIENTLY).toMatchObject({ ready: true });
      expect(await y(server, 1, 2)).toEqual([3, 6]);
      expect(log()).toContain('m:1: its files have changed');
    });

    test('serves the file that was loaded', async () => {
      const { logger, log } = memoryLog();
      const root = folder(model('m', scale(2), ALONE));
      symlinkSync('nowhere', join(root, 'm/1/old.onnx'));
      const { server } = await serve(root, { logger });
      write(root, model('m', scale(5)));
      process.kill(workersOf()[0], 'SIGKILL');
      await expect.poll(log, PATIENTLY).toContain('restarting');
      expect(await y(server, 1, 2)).toEqual([2, 4]);
      await server.load('m');
      expect(await y(server, 1, 2)).toEqual([5, 10]);
    });

    test('is not a way for a file with other tensors to serve', async () => {
      const inPlace = ALONE + parameter('nereid.map_weights', 'true');
      const { server, root, get } = await serve(model('m', scale(2), inPlace));
      write(root, model('m', scale(5, ['batch', 'any'])));
      process.kill(workersOf()[0], 'SIGKILL');
      const whyNotReady = async () => (await get('/v2/models/m/ready')).error;
      await expect.poll(whyNotReady, PATIENTLY).toMatch('its files now declare other tensors');
      await server.load('m');
      expect([await y(server, 1, 2, 3), await whyNotReady()]).toEqual([[5, 10, 15], undefined]);
    });

    test('finds the files that came with the load request', async () => {
      const { logger, log } = memoryLog();
      const { server } = await serve({}, { ...ALL_ISOLATED, modelControlMode: 'explicit', logger });
      const config = JSON.stringify({ backend: 'onnxruntime', instance_group: [{ count: 1 }] });
      await server.load('m', { config, files: { '1/model.onnx': scale(2) } });
      process.kill(workersOf()[0], 'SIGKILL');
      await expect.poll(log, PATIENTLY).toContain('restarting');
      expect(await y(server, 1, 2)).toEqual([2, 4]);
    });

    describe('on a GPU', () => {
      const { start } = useSimulatedGpu();

      test('after a fatal CUDA error costs a restart of the worker, and not of the server', async () => {
        const config = `backend: "tensorrt" instance_group { gpus: 1 } ${ISOLATED}`;
        const { child, get, post } = await start({ 'm/1/model.plan': plan(), 'm/config.pbtxt': config });
        const poison = '{"inputs": [{"name": "x", "datatype": "FP32", "shape": [1, 2], "data": [NaN, 0]}]}';
        expect((await (await post('m', poison)).json()).error).toMatch(/was killed, since.*an illegal memory access/);
        expect((await (await post('m', rowJson(1, 2))).json()).outputs[0].data).toEqual([2, 4]);
        expect(await get('/v2/health/live')).toEqual({ live: true });
        expect(readProc(child.pid, 'maps')).not.toContain('libnvinfer');
        // It compiles TensorRT's bridge.
      }, 300_000);
    });
  });

  describe('a hang', () => {
    test('of the whole process ends at the limit, and a new one serves', async () => {
      const { server } = await serve(echo('m', { config: `max_batch_size: 1 ${ISOLATED} ${IMPATIENT}` }));
      const [pid] = workersOf();
      process.kill(pid, 'SIGSTOP');
      // Its other threads run on until one has taken the signal.
      await expect.poll(() => readProc(pid, 'status'), PATIENTLY).toMatch(/^State:\tT/m);
      await expect(y(server, 1)).rejects.toThrow(HUNG);
      await expect.poll(() => outcome(y(server, 2)), PATIENTLY).toEqual([2]);
    });

    test('of one call among several does not hold up an unload', async () => {
      const { server } = await serve(javascript(`concurrency: 8, ${FRAGILE}`, IMPATIENT));
      const stuck = outcome(y(server, 99));
      await server.unload('m');
      expect([await stuck, workersOf()]).toEqual([expect.stringContaining(HUNG), []]);
    });

    test('is cut short by a `close` that runs out of time', async () => {
      const { logger, log } = memoryLog();
      const { server } = await serve(javascript("execute() { console.log('stuck'); for (;;); }"), { logger });
      const [pid] = workersOf();
      const stuck = y(server, 1).catch((error) => error);
      await expect.poll(log, PATIENTLY).toContain('m:1: stuck');
      await server.close({ timeoutMs: 0 });
      expect(await stuck).toBeInstanceOf(Error);
      await expect.poll(() => isRunning(pid), PATIENTLY).toBe(false);
    });
  });

  describe('a load', () => {
    const errors = async (files, options = {}) =>
      (await diagnose(files, options)).filter(({ severity }) => severity === 'error');

    test('fails with the diagnostics that it would have in the server', async () => {
      const files = {
        ...model('newer', onnx({ inputs: {}, outputs: {}, nodes: [], irVersion: 99 })),
        ...model('misnamed', scale(2), 'instance_group { count: 1 } input { name: "z" }'),
        'throws/1/model.js': 'throw new Error("no luck");',
        'unbound/1/': '',
        'unbound/config.pbtxt': echo('m')['m/config.pbtxt'].toString().replace('FP32', 'INT8'),
      };
      const expected = await errors(files);
      expect(new Set(expected.map(({ file }) => file.split('/')[0])).size).toBe(4);
      expect([await errors(files, ALL_ISOLATED), workersOf()]).toEqual([expected, []]);
    });

    test('that crashes is a diagnostic too', async () => {
      expect(await errors(javascript(FRAGILE, '', "process.kill(process.pid, 'SIGKILL');"))).toMatchObject([
        {
          code: 'load-failed',
          message: expect.stringMatching(/^the worker process was killed by SIGKILL.* during the load$/),
        },
      ]);
    });

    test('says where the parameters cannot work', async () => {
      const files = {
        ...echo('wrong', { config: parameter('nereid.isolation', 'thread') }),
        ...echo('plain'),
        ...ensemble('chain', ['x'], ['y'], [['plain', { x: 'x' }, { y: 'y' }]], ISOLATED),
        ...ensemble('other', ['x'], ['y'], [['plain', { x: 'x' }, { y: 'y' }]], IMPATIENT),
      };
      expect((await diagnose(files)).map(({ severity, message }) => `${severity}: ${message}`)).toEqual([
        "error: model 'chain' is an ensemble, which has no code of its own to isolate",
        "warning: nereid.hang_timeout_seconds has no effect on model 'other', which is an ensemble",
        'error: parameter \'nereid.isolation\' takes process or none, got "thread"',
      ]);
      const { server } = await serve({}, { ...ALL_ISOLATED, modelControlMode: 'explicit' });
      const outputs = { y: { datatype: 'FP32', dims: [1] } };
      const { diagnostics } = await server.register('m', { inputs: outputs, outputs, execute: (given) => given });
      expect(diagnostics).toMatchObject([{ severity: 'warning', message: expect.stringContaining('is not isolated') }]);
    });

    test("keeps the server's keys from the worker", async () => {
      for (const name of ['NEREID_API_KEYS', 'NEREID_CONTROL_KEYS', 'NEREID_OTHER'])
        vi.stubEnv(name, 'a-secret-of-the-test');
      onTestFinished(() => void vi.unstubAllEnvs());
      await serve(echo('m', { config: ISOLATED }));
      expect(readProc(workersOf()[0], 'environ').match(/\w+(?==a-secret)/g)).toEqual(['NEREID_OTHER']);
    });
  });

  describe('no worker is left', () => {
    test('by a reload or an unload, which tear the model down first', async () => {
      const { logger, log } = memoryLog();
      const files = javascript(`${FRAGILE}, teardown() { console.log('torn down', process.pid); }`);
      const { server, root } = await serve(files, { logger });
      const [first] = await y(server, 0);
      write(root, files);
      await server.load('m');
      const [second] = await y(server, 0);
      expect([workersOf(), isRunning(first)]).toEqual([[second], false]);
      await server.unload('m');
      expect(childrenOf(process.pid)).toEqual([]);
      await expect.poll(() => log().match(/(?<=torn down )\d+/g), PATIENTLY).toEqual([first, second].map(String));
      expect(log()).not.toContain('restarting');
    });

    test('by `close`, nor a thread or a descriptor, and nothing was printed', async () => {
      const root = folder(javascript(FRAGILE, '', 'console.log("noise");'));
      const program = `
        import { readdirSync } from 'node:fs';
        import { setTimeout } from 'node:timers/promises';
        const count = () => ['task', 'fd'].map((kind) => readdirSync('/proc/self/' + kind).length);
        const open = (models) => createServer({ modelRepository: ${JSON.stringify(root)}, models });
        await (await open([])).close();
        const before = count();
        const server = await open(['m']);
        for (const x of [13, 1]) await server.infer('m', { inputs: { x: { data: [x], shape: [1, 1] } } }).catch(() => {});
        await server.close();
        while (count().some((now, at) => now > before[at])) await setTimeout(20);`;
      expect(await launch(script(program)).ended).toMatchObject({ code: 0, output: '' });
    });

    test('by a server that is killed, which never held the runtime', async () => {
      const root = folder(model('m', scale(2), ISOLATED));
      const { child } = await startCommand([...NEREID, `--model-repository=${root}`]);
      const workers = workersOf(child.pid);
      const holdsRuntime = (pid: number) => readProc(pid, 'maps').includes('libonnxruntime');
      expect([child.pid, ...workers].map(holdsRuntime)).toEqual([false, true, true]);
      const all = childrenOf(child.pid);
      process.kill(workers[0], 'SIGSTOP');
      child.kill('SIGKILL');
      await expect.poll(() => all.filter(isRunning), PATIENTLY).toEqual([]);
    });

    test('by a signal to every process, before which requests in flight finish', async () => {
      const gate = join(folder(), 'gate');
      const slow = `execute() { console.log('running'); while (!existsSync('${gate}')); return { y: [5] }; }`;
      const root = folder(javascript(slow, '', "import { existsSync } from 'node:fs';"));
      const { child, post, printed, ended } = await startCommand([...NEREID, `--model-repository=${root}`]);
      const [answer, [worker]] = [post('m', rowJson(1)), workersOf(child.pid)];
      await printed(/running/);
      for (const pid of [worker, child.pid]) process.kill(pid, 'SIGTERM');
      write(join(gate, '..'), { gate: '' });
      expect((await (await answer).json()).outputs[0].data).toEqual([5]);
      expect([(await ended).code, isRunning(worker)]).toEqual([0, false]);
    });
  });
});
