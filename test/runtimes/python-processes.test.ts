/** Which Python runs a model, and how its processes start, restart and end. */

import { execFileSync } from 'node:child_process';
import { existsSync, readdirSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, onTestFinished, test, vi } from 'vitest';
import { launch, NEREID, script, startCommand } from '../support/process.js';
import { everywhere, inferEverywhere, scalars } from '../support/protocols.js';
import { isRunning, PATIENTLY, pythonModel, run, vector, X_TO_Y } from '../support/python-models.js';
import { readinessDuring } from '../support/readiness.js';
import { diagnose, folder, memoryLog, parameter, serve } from '../support/repository.js';
import { useSimulatedGpu } from '../support/simulated-gpu.js';
import { ISOLATED } from '../support/workers.js';

const ENVIRONMENT = process.env.VIRTUAL_ENV;

/** It gives its process id, unless `x` says to crash or hang. While a file `broken` is beside it, it cannot start. */
const FRAGILE = `
  def initialize(self, args):
      assert not os.path.exists(os.path.join(pb.get_model_dir(), "broken")), "still broken"
  def execute(self, requests):
      import ctypes, subprocess
      [what] = x(requests[0])
      if what == 1: ctypes.string_at(0)
      if what == 2:
          print("stuck", os.getpid(), subprocess.Popen(["sleep", "1000"]).pid)
          while True: ctypes.PyDLL(None).sleep(1000)
      return [y(os.getpid())]
  def finalize(self):
      print("finalized")`;

const body = (value: number) => ({ inputs: [{ name: 'x', datatype: 'FP32', shape: [1], data: [value] }] });

describe('a worker that dies', () => {
  test('fails its request with the cause, and is restarted for the next', async () => {
    const { logger, log } = memoryLog();
    const { server } = await serve(pythonModel('m', FRAGILE), { logger });
    const [first] = await run(server, 'm', 0);
    await expect(run(server, 'm', 1)).rejects.toThrow('Python process was killed by SIGSEGV');
    expect(log()).toMatch(/model\.py", line \d+ in execute/);
    const [second] = await run(server, 'm', 0);

    process.kill(second, 'SIGKILL');
    await expect.poll(log, PATIENTLY).toContain('killed by SIGKILL');
    expect(new Set([first, second, ...(await run(server, 'm', 0))]).size).toBe(3);
  });

  test('is tried again with back-off, and until then the model says why it is not ready', async () => {
    const { logger, log } = memoryLog();
    const { server, root, get } = await serve(pythonModel('m', FRAGILE), { logger });
    writeFileSync(join(root, 'm/1/broken'), '');
    await expect(run(server, 'm', 1)).rejects.toThrow('SIGSEGV');
    await expect(run(server, 'm', 0)).rejects.toMatchObject({
      code: 'UNAVAILABLE',
      message: expect.stringContaining('still broken'),
    });
    expect((await get('/v2/models/m/ready')).error).toContain('still broken');
    await expect
      .poll(
        () =>
          log()
            .match(/(?<=restarting it in )\w+/g)
            .slice(0, 3),
        PATIENTLY,
      )
      .toEqual(['100ms', '200ms', '400ms']);

    rmSync(join(root, 'm/1/broken'));
    await expect.poll(() => get('/v2/models/m/ready'), PATIENTLY).toMatchObject({ ready: true });
    expect(await run(server, 'm', 0)).toHaveLength(1);
  });

  test('of one request after another is restarted as quickly each time', async () => {
    const { logger, log } = memoryLog();
    const { server } = await serve(pythonModel('m', FRAGILE), { logger });
    for (let round = 0; round < 3; round++) await expect(run(server, 'm', 1)).rejects.toThrow('SIGSEGV');
    await expect.poll(() => log().match(/(?<=restarting it in )\w+/g), PATIENTLY).toEqual(Array(3).fill('100ms'));
  });

  test('leaves its traffic to the other instances', async () => {
    const { server, root } = await serve(pythonModel('m', FRAGILE, `${X_TO_Y} instance_group { count: 2 }`));
    writeFileSync(join(root, 'm/1/broken'), '');
    await expect(run(server, 'm', 1)).rejects.toThrow('SIGSEGV');
    const answers = await Promise.all(Array.from({ length: 50 }, () => run(server, 'm', 0)));
    expect(new Set(answers.flat()).size).toBe(1);
  });

  test('finds its files again, if they came with the load request', async () => {
    const { logger, log } = memoryLog();
    const { server } = await serve({}, { modelControlMode: 'explicit', logger });
    const source = pythonModel('m', `${FRAGILE}\n  print("living in", pb.get_model_dir())`)['m/1/model.py'];
    const tensor = (name: string) => [{ name, data_type: 'TYPE_FP32', dims: [-1] }];
    const config = JSON.stringify({ backend: 'python', input: tensor('x'), output: tensor('y') });
    await server.load('m', { config, files: { '1/model.py': Buffer.from(source) } });
    await expect(run(server, 'm', 1)).rejects.toThrow('SIGSEGV');
    expect(await run(server, 'm', 0)).toHaveLength(1);
    const [, home] = /living in (.*)/.exec(log());
    expect(existsSync(home)).toBe(true);
    await server.unload('m');
    expect(existsSync(home)).toBe(false);
  });
});

test('an `execute` that hangs is killed at the limit, so an unload ends', async () => {
  const config = X_TO_Y + ISOLATED + parameter('nereid.hang_timeout_seconds', 1);
  const { server } = await serve(pythonModel('m', FRAGILE, config));
  const stuck = run(server, 'm', 2).catch(({ message }) => message);
  await server.unload('m');
  expect(await stuck).toContain('Python process was killed as hung (nereid.hang_timeout_seconds is 1)');
});

test('an `execute` that hangs fails its caller on every protocol', async () => {
  const served = await serve(pythonModel('m', FRAGILE, X_TO_Y + parameter('nereid.hang_timeout_seconds', 1)));
  const errors = await inferEverywhere(served, 'm', scalars('FP32', { x: 2 }));
  expect(errors).toEqual(everywhere(expect.stringContaining('Python process was killed as hung')));
});

test('an `execute` that sleeps is logged, and its model is not ready until it is replaced', async () => {
  const { logger, log } = memoryLog();
  const config = X_TO_Y + parameter('nereid.hang_timeout_seconds', 4);
  const { server, get } = await serve(pythonModel('m', FRAGILE, config), { logger });
  const stuck = run(server, 'm', 2).catch(({ message }) => message);
  expect(await readinessDuring(get, stuck)).toContain('no instance of the model has answered');
  expect(log()).toMatch(/m:1: an instance has not answered for [\d.]+ s, and may be hung/);
  expect(await run(server, 'm', 0)).toHaveLength(1);
  expect(await get('/v2/models/m/ready')).toMatchObject({ ready: true });
});

test('instances are processes that run at the same time', async () => {
  const meeting = folder();
  const meet = `
    def execute(self, requests):
        open(f"${meeting}/{os.getpid()}", "w").close()
        while len(os.listdir("${meeting}")) < 2: time.sleep(0.01)
        return [y(os.getpid())]`;
  const { server } = await serve(pythonModel('m', meet, `${X_TO_Y} instance_group { count: 2 }`));
  const [[a], [b]] = await Promise.all([run(server, 'm', 0), run(server, 'm', 0)]);
  expect(a).not.toBe(b);
});

describe('with two GPUs', () => {
  const { start } = useSimulatedGpu();

  test('a model gets an instance for each, and is told which', async () => {
    const tell =
      'def initialize(self, args): print("on", args["model_instance_kind"], args["model_instance_device_id"])';
    const { printed, get } = await start(pythonModel('m', tell), [`--runtime-path=python=${ENVIRONMENT}`]);
    expect((await get('/v2/models/m/config')).instance_group).toMatchObject([{ kind: 'KIND_GPU', gpus: [0, 1] }]);
    await Promise.all([printed(/#0: on GPU 0/), printed(/#1: on GPU 1/)]);
  });
});

test('a model with only passive instances is refused', async () => {
  const diagnostics = await diagnose(pythonModel('m', FRAGILE, `${X_TO_Y} instance_group { passive: true }`));
  expect(diagnostics.at(-1).message).toContain('every instance group is passive');
});

test('an unload finalizes the model, and ends its process', async () => {
  const { logger, log } = memoryLog();
  const { server } = await serve(pythonModel('m', FRAGILE), { logger });
  const [pid] = await run(server, 'm', 0);
  await server.unload('m');
  expect([log().includes('m:1: finalized'), isRunning(pid)]).toEqual([true, false]);
  expect(log()).not.toContain('restarting');
});

test('a `finalize` that hangs is cut short', async () => {
  const { logger, log } = memoryLog();
  const files = pythonModel('m', `${FRAGILE}; time.sleep(10_000)`);
  const { server } = await serve(files, { logger, backendConfig: { python: { 'stub-timeout-seconds': '1' } } });
  const [pid] = await run(server, 'm', 0);
  await server.unload('m');
  expect([log().includes('`finalize` did not end within 1s'), isRunning(pid)]).toEqual([true, false]);
});

test('when one instance fails to initialize, the others are finalized', async () => {
  const picky = `
    def initialize(self, args): assert args["model_instance_name"] != "m_0_1"
    def finalize(self): print("finalized")`;
  const { logger, log } = memoryLog();
  const diagnostics = await diagnose(pythonModel('m', picky, `${X_TO_Y} instance_group { count: 3 }`), { logger });
  expect(diagnostics).toMatchObject([{ message: 'initialize failed: AssertionError' }]);
  expect(log().match(/#\d(?=: finalized)/g)).toEqual(['#0', '#2']);
});

test("a model's own child processes work, and log", async () => {
  const forking = `
    def execute(self, requests):
        import multiprocessing
        for method in ["fork", "spawn"]:
            with multiprocessing.get_context(method).Pool(1) as pool:
                pool.map(pb.Logger.log_info, ["from " + method])
        return [y(1)]`;
  const { logger, log } = memoryLog();
  const { server } = await serve(pythonModel('m', forking), { logger });
  await run(server, 'm', 0);
  await expect.poll(log, PATIENTLY).toMatch(/from fork\n.*from spawn/s);
});

describe('when the server ends', () => {
  const start = (files) => startCommand([...NEREID, `--model-repository=${folder(files)}`]);

  test('by SIGKILL, no process is left, whether idle, stuck in C with the GIL, or started by the model', async () => {
    const { child, post, printed } = await start({ ...pythonModel('idle', FRAGILE), ...pythonModel('stuck', FRAGILE) });
    const [idle] = (await (await post('idle', body(0))).json()).outputs[0].data;
    post('stuck', body(2)).catch(() => {});
    const pids = [idle, ...(await printed(/stuck (\d+) (\d+)\n/)).slice(1).map(Number)];
    expect(pids.map(isRunning)).toEqual([true, true, true]);
    child.kill('SIGKILL');
    await expect.poll(() => pids.filter(isRunning), PATIENTLY).toEqual([]);
  });

  test('by a signal to every process, as from systemd, requests in flight still finish', async () => {
    const gate = join(folder(), 'gate');
    const slow = `
      def execute(self, requests):
          print("running", os.getpid(), os.getpgrp())
          while not os.path.exists("${gate}"): time.sleep(0.01)
          return [y(5)]
      def finalize(self): print("finalized")`;
    const { child, post, printed, ended } = await start(pythonModel('m', slow));
    const answer = post('m', body(0));
    const [, pid, group] = await printed(/running (\d+) (\d+)\n/);
    expect(group).toBe(pid);
    for (const target of [Number(pid), child.pid]) process.kill(target, 'SIGTERM');
    writeFileSync(gate, '');
    expect((await (await answer).json()).outputs[0].data).toEqual([5]);
    expect(await ended).toMatchObject({ code: 0, output: expect.stringContaining('finalized') });
  });

  test('by a `close` that runs out of time, a stuck worker is killed', async () => {
    const { logger, log } = memoryLog();
    const { server } = await serve(pythonModel('m', FRAGILE), { logger });
    const stuck = server.infer('m', vector(2)).catch((error) => error);
    await expect.poll(log, PATIENTLY).toMatch(/stuck \d+ \d+/);
    await server.close({ timeoutMs: 0 });
    expect(await stuck).toBeInstanceOf(Error);
    const pids = /stuck (\d+) (\d+)/.exec(log()).slice(1).map(Number);
    await expect.poll(() => pids.filter(isRunning), PATIENTLY).toEqual([]);
  });

  test('as a library with no logger, nothing was printed', async () => {
    const root = folder(pythonModel('m', `print("noise"); print("noise", file=sys.stderr)`));
    const program = `await (await createServer({ modelRepository: ${JSON.stringify(root)} })).close();`;
    expect(await launch(script(program)).ended).toMatchObject({ code: 0, output: '' });
  });
});

describe('the Python that runs a model', () => {
  const TELL = 'print("prefix", sys.prefix, os.environ["PATH"].split(":")[0])';

  /** It borrows numpy from the tests' own environment, unless it is to be bare. */
  function makeEnvironment({ isBare = false } = {}): string {
    const [root, python] = [folder(), join(ENVIRONMENT, 'bin/python')];
    execFileSync(python, ['-m', 'venv', '--without-pip', root]);
    const packages = join('lib', readdirSync(join(root, 'lib'))[0], 'site-packages');
    if (!isBare) writeFileSync(join(root, packages, 'borrowed.pth'), join(ENVIRONMENT, packages));
    return root;
  }

  async function logOf(files, options = {}): Promise<string> {
    const { logger, log } = memoryLog();
    expect(await diagnose(files, { ...options, logger })).toEqual([]);
    return log();
  }

  test('is the active environment, unless --runtime-path or the model names another', async () => {
    const [servers, own] = [makeEnvironment(), makeEnvironment()];
    const runtimePaths = { python: servers };
    expect(await logOf(pythonModel('m', TELL))).toContain(`prefix ${ENVIRONMENT} ${ENVIRONMENT}/bin`);
    expect(await logOf(pythonModel('m', TELL), { runtimePaths })).toContain(`prefix ${servers} ${servers}/bin`);
    const files = pythonModel('m', TELL, X_TO_Y + parameter('EXECUTION_ENV_PATH', own));
    expect(await logOf(files, { runtimePaths })).toContain(`prefix ${own} ${own}/bin`);
  });

  test("has the server's variables, but not its keys", async () => {
    for (const name of ['NEREID_API_KEYS', 'NEREID_CONTROL_KEYS', 'NEREID_OTHER']) vi.stubEnv(name, 'secret');
    onTestFinished(() => void vi.unstubAllEnvs());
    const tell = 'print([name for name, value in os.environ.items() if value == "secret"])';
    expect(await logOf(pythonModel('m', tell))).toContain("['NEREID_OTHER']");
  });

  test('may come in an archive, which is unpacked once, into the cache', async () => {
    const cache = folder();
    vi.stubEnv('NEREID_CACHE_DIR', cache);
    onTestFinished(() => void vi.unstubAllEnvs());
    const files = {
      ...pythonModel('m', TELL, X_TO_Y + parameter('EXECUTION_ENV_PATH', '$$TRITON_MODEL_DIRECTORY/env.tar.gz')),
      'm/env.tar.gz': execFileSync('tar', ['-czf', '-', '-C', makeEnvironment(), '.']),
    };
    expect(await logOf(files)).toMatch(new RegExp(`unpacking .*prefix ${cache}/v1/environments/\\w+ `, 's'));
    expect(await logOf(files)).not.toContain('unpacking');
    expect(await diagnose({ ...files, 'm/env.tar.gz': 'not an archive' })).toMatchObject([
      { message: expect.stringContaining('cannot be unpacked'), file: 'm/config.pbtxt' },
    ]);
    expect(readdirSync(join(cache, 'v1/environments'))).toHaveLength(1);
  });

  test('is named, with the fix, if it is missing or lacks numpy', async () => {
    const [bare, why] = [
      makeEnvironment({ isBare: true }),
      (python) => diagnose(pythonModel('m', TELL), { runtimePaths: { python } }),
    ];
    expect(await why(bare)).toMatchObject([
      {
        code: 'missing-runtime',
        message: expect.stringContaining("cannot import numpy (No module named 'numpy')"),
        fix: expect.stringContaining(`${bare}/bin/python3 -m pip install numpy`),
      },
    ]);
    expect(await why(join(bare, 'absent'))).toMatchObject([
      {
        code: 'missing-runtime',
        message: expect.stringContaining('No such file'),
        fix: expect.stringMatching(/^install Python/),
      },
    ]);
  });
});

test('a restart ends the sequences whose state it lost', async () => {
  const body = `
    def execute(self, requests):
        if x(requests[0])[0] == 13:
            os._exit(1)
        return [y(1)]`;
  const config = `${X_TO_Y} sequence_batching { max_sequence_idle_microseconds: 600000000 }`;
  const { server } = await serve(pythonModel('m', body, config));
  const send = (value: number, start = false) =>
    server.infer('m', { ...vector(value), sequence: { id: 1, start } }).then(
      () => 'answered',
      ({ message }) => message,
    );
  await send(13, true);
  await expect.poll(() => send(1), PATIENTLY).toContain('must specify the START flag');
  expect([await send(1, true), await send(1)]).toEqual(['answered', 'answered']);
});
