/** Nereid's side of the TensorRT backend, against a stand-in. The real library is in test/runtimes and test/gpu. */

import { readdirSync, rmSync, truncateSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { beforeEach, describe, expect, test } from 'vitest';
import { noRoom, tool, withFileLimit } from '../../support/disk.js';
import { onnx, scale } from '../../support/onnx.js';
import { plan, tensor, withJsonPrefix, X_TO_Y } from '../../support/plans.js';
import { launch, logOf, NEREID, succeed } from '../../support/process.js';
import { batchesOf, folder, model, parameter } from '../../support/repository.js';
import { useSimulatedGpu } from '../../support/simulated-gpu.js';

const { start, run, engines, env } = useSimulatedGpu();

const ON_GPU_0 = 'instance_group { gpus: 0 }\n';
const engine = (file: Uint8Array, config = ON_GPU_0, name = 'm') => ({
  [`${name}/1/model.plan`]: file,
  [`${name}/config.pbtxt`]: config,
});
const x = (data: unknown[], shape = [data.length / 2, 2]) => ({ name: 'x', datatype: 'FP32', shape, data });
const ask = async (post, ...inputs: object[]) => (await post('m', { inputs })).json();
const y = async (post, data: number[], shape?: number[]) => (await ask(post, x(data, shape))).outputs[0].data;

describe.runIf(process.platform === 'linux')('TensorRT', () => {
  describe('a plan', () => {
    test('completes its config, is deserialized once on each GPU, and answers on all', async () => {
      const server = await start(engine(plan(), 'instance_group { count: 2 }'), ['--log-verbose=1']);
      expect(await server.get('/v2/models/m/config')).toMatchObject({
        platform: 'tensorrt_plan',
        max_batch_size: 8,
        input: [{ name: 'x', data_type: 'TYPE_FP32', dims: [2] }],
        output: [{ name: 'y', dims: [2] }],
        dynamic_batching: {},
      });
      const callers = Array.from({ length: 200 }, (_, caller) => caller);
      expect(await Promise.all(callers.map((caller) => y(server.post, [caller, 1])))).toEqual(
        callers.map((caller) => [2 * caller, 2]),
      );
      const log = await logOf(server);
      expect(log).toMatch(/2 x gpu:0, 2 x gpu:1/);
      expect(log.match(/TensorRT: deserializing on GPU \d/g)).toEqual([
        'TensorRT: deserializing on GPU 0',
        'TensorRT: deserializing on GPU 1',
      ]);
    });

    test.each([
      ["behind an exporter's prefix", withJsonPrefix(plan())],
      ['that is older but version-compatible', plan(`double compatible ${X_TO_Y}`, { version: [8, 6, 1, 6] })],
    ])('%s simply loads', async (_, file) => {
      expect(await y((await start(engine(file))).post, [1, 2])).toEqual([2, 4]);
    });

    const TWO_PROFILES = plan(
      `double ${tensor(
        'input',
        'x',
        [-1, -1],
        [
          [1, 1],
          [1, 2],
          [2, 8],
        ],
        [
          [1, 1],
          [4, 2],
          [4, 4],
        ],
      )} ${tensor('output', 'y', [-1, -1])}`,
    );

    test('runs a batch on the nearest profile, and refuses one that fits none', async () => {
      const server = await start(engine(TWO_PROFILES), ['--log-verbose=1']);
      for (const shape of [
        [1, 2],
        [4, 1],
      ])
        await y(server.post, Array(shape[0] * shape[1]).fill(1), shape);
      const refused = await server.post('m', { inputs: [x(Array(15).fill(1), [3, 5])] });
      expect([refused.status, (await refused.json()).error]).toEqual([
        400,
        expect.stringContaining("input 'x' is [3,5], outside [1,1] to [2,8]"),
      ]);
      expect((await logOf(server)).match(/enqueued .*/g)).toEqual([
        'enqueued 1 rows on profile 0',
        'enqueued 4 rows on profile 1',
      ]);
    });

    test("an instance group's profiles set the batch limit", async () => {
      const { get } = await start(engine(TWO_PROFILES, 'instance_group { gpus: 0 profile: "0" }'));
      expect((await get('/v2/models/m/config')).max_batch_size).toBe(2);
    });

    test('takes and gives shape tensors, without their batch size', async () => {
      const tensors = [
        tensor(
          'input',
          'x',
          [-1, 6],
          [
            [1, 6],
            [1, 6],
            [4, 6],
          ],
        ),
        tensor(
          'shape-input',
          'shape',
          [3],
          [
            [1, 1, 1],
            [1, 2, 3],
            [4, 6, 6],
          ],
        ),
        tensor('shape-output', 'echo', [3]),
        tensor('output', 'y', [-1, -1, -1]),
      ];
      const config = `${ON_GPU_0} max_batch_size: 4`;
      const { post, get } = await start(engine(plan(`reshape ${tensors.join(' ')}`), config));
      expect((await get('/v2/models/m')).inputs[1]).toEqual({ name: 'shape', datatype: 'INT64', shape: [2] });
      const data = Array.from({ length: 12 }, (_, index) => index);
      const reshape = (to: number[]) =>
        ask(post, x(data, [2, 6]), { name: 'shape', datatype: 'INT64', shape: [2], data: to });
      expect((await reshape([3, 2])).outputs).toMatchObject([
        { name: 'echo', data: [3, 2] },
        { name: 'y', shape: [2, 3, 2], data },
      ]);
      expect((await reshape([7, 1])).error).toContain("input 'shape' is [2,7,1], outside");
    });

    test('gives outputs whose size depends on the data, each to its own caller', async () => {
      const file = plan(`positives ${X_TO_Y.split(' output')[0]} ${tensor('output', 'y', [-1, 1])}`);
      const server = await start(engine(file, ON_GPU_0 + batchesOf(2)));
      expect(await Promise.all([y(server.post, [7, 8]), y(server.post, [0, 0])])).toEqual([[7, 8], []]);
      expect(await logOf(server)).toMatch(/runs without CUDA graphs: the size of output 'y' depends on the data/);
    });

    test('throws for the data of one request, and the others of its batch are answered', async () => {
      const { post } = await start(engine(plan(`picky ${X_TO_Y}`), ON_GPU_0 + batchesOf(3)));
      expect(await Promise.all([1, 13, 3].map((value) => ask(post, x([value, 0]))))).toMatchObject([
        { outputs: [{ data: [2, 0] }] },
        { error: expect.stringContaining('unlucky') },
        { outputs: [{ data: [6, 0] }] },
      ]);
    });

    test("is not taken from outside the model's folder for a compute capability", async () => {
      const config = `${ON_GPU_0} cc_model_filenames { key: "9.0" value: "../../model.plan" }`;
      expect((await run('serve', { 'model.plan': plan(), ...engine(plan(), config) })).output).toContain(
        '[path-escape]',
      );
    });

    test('gets the plugins and the permission that it needs', async () => {
      const library = join(
        folder({ 'plugin.cc': '#include <cstdlib>\nstatic int registered = setenv("STAND_IN_PLUGIN", "1", 1);' }),
        'plugin',
      );
      await succeed(['c++', '-shared', '-fPIC', `${library}.cc`, '-o', `${library}.so`]);
      const flags = [
        `--backend-config=tensorrt,plugins=${library}.so`,
        '--backend-config=tensorrt,version-compatible=true',
      ];
      expect(await y((await start(engine(plan(`double plugin hostcode ${X_TO_Y}`)), flags)).post, [1, 2])).toEqual([
        2, 4,
      ]);
    });

    test('is refused for a vectorized layout in any of its profiles', async () => {
      const rows = (size: number) => Array(3).fill([size, 2]);
      const tensors = `${tensor('input', 'x', [-1, 2], rows(1), rows(2))} ${tensor('output', 'y', [-1, 2])}`;
      const { get } = await start(engine(plan(`double vectorized 1 ${tensors}`)), ['--exit-on-error=false']);
      expect((await get('/v2/models/m')).error).toContain("tensor 'x' has a vectorized layout");
    });

    test('has its tensors read by `inspect`', async () => {
      const file = join(folder({ 'a.plan': plan() }), 'a.plan');
      const { stdout } = await launch([...NEREID, 'inspect', file, '--json'], { env }).ended;
      expect(JSON.parse(stdout).inputs).toEqual([{ name: 'x', datatype: 'FP32', shape: [-1, 2] }]);
    });
  });

  describe('a refusal', () => {
    test("gives both versions, the GPU, TensorRT's words and the fix", async () => {
      const { code, output } = await run('serve', engine(plan(undefined, { version: [10, 5, 0, 18] })));
      expect(code).toBe(1);
      expect(/error: TensorRT 10.*?help: .*?\n/s.exec(output)[0].replaceAll(/\/\S+\//g, '…/')).toBe(
        [
          'error: TensorRT 10.16.0.72 refused a plan from TensorRT 10.5.0.18, for compute capability 9.0 [plan-refused]',
          '  runtime: …/libnvinfer.so.10',
          '  on: GPU 0 (Simulated, compute capability 9.0, 1024 MiB)',
          '  it said: Version tag does not match',
          ' --> …/model.plan',
          'help: run `nereid install tensorrt@10.5.0.18`, or put the ONNX file beside it as model.onnx, and Nereid builds and caches an engine that fits\n',
        ].join('\n'),
      );
    });

    test.each([
      [
        plan(`double gpu 1 ${X_TO_Y}`, { capability: [7, 5] }),
        '',
        'built for compute capability 7.5, and this GPU has 9.0',
      ],
      [plan(undefined, { version: [8, 6, 1, 6] }), '', 'help: rebuild it with this TensorRT'],
      [plan(`double plugin ${X_TO_Y}`), '', 'tensorrt,plugins=PATH'],
      [plan(`double hostcode ${X_TO_Y}`), '', 'tensorrt,version-compatible=true'],
      [plan(), 'max_batch_size: 9', 'its engine takes at most 8'],
      [plan(), 'instance_group { gpus: 1 profile: "1" }', 'names profile 1, but the engine has 1'],
      [plan(), 'instance_group { kind: KIND_CPU }', 'TensorRT supports only GPU instances'],
    ])('%#: names its own fix', async (file, config, words) => {
      expect((await run('serve', engine(file, ON_GPU_0 + config))).output).toContain(words);
    });
  });

  describe('the GPU', () => {
    test('running out of memory at load fails that load alone', async () => {
      const files = { ...engine(plan(`double scratch 2000000000 ${X_TO_Y}`), ON_GPU_0, 'huge'), ...engine(plan()) };
      const { get, post } = await start(files, ['--exit-on-error=false']);
      expect((await get('/v2/models/huge')).error).toMatch(/out of memory.*nvidia-smi/);
      expect(await y(post, [1, 2])).toEqual([2, 4]);
      expect(await get('/v2/health/live')).toEqual({ live: true });
    });

    test('a fatal error turns liveness false', async () => {
      const { url, post, printed } = await start(engine(plan()));
      expect(
        (await post('m', '{"inputs": [{"name": "x", "datatype": "FP32", "shape": [1, 2], "data": [NaN, 0]}]}')).status,
      ).toBe(500);
      await printed(/GPU 0 is unusable until the process restarts/);
      for (const question of ['live', 'ready']) {
        const response = await fetch(`${url}/v2/health/${question}`);
        expect([response.status, (await response.json()).error]).toEqual([
          503,
          expect.stringContaining('an illegal memory access'),
        ]);
      }
    });
  });

  describe('ONNX', () => {
    beforeEach(() => rmSync(engines, { recursive: true, force: true }));

    const ONE_LINE = `backend: "tensorrt" ${ON_GPU_0}`;
    const accelerator = (parameters = '') =>
      `${ON_GPU_0} optimization { execution_accelerators { gpu_execution_accelerator { name: "tensorrt" ${parameters} } } }`;

    /** Starts, checks an answer, stops, and gives the log. */
    async function serveOnce(files, flags?: string[], more?: object) {
      const server = await start(files, flags, more);
      expect(await y(server.post, [1, 2])).toEqual([2, 4]);
      return logOf(server);
    }

    test('is built once, and leaves the repository as it was', async () => {
      const repository = folder(model('m', scale(2), ONE_LINE));
      expect(await serveOnce(repository)).toMatch(
        /m:1: building an engine with TensorRT 10.16.0.72 for GPU 0.*m:1: built /s,
      );
      const second = await serveOnce(repository);
      expect(second).toContain('using the cached engine');
      expect(second).not.toContain('building');
      expect(readdirSync(join(repository, 'm/1'))).toEqual(['model.onnx']);
    });

    test('is built again for another model, setting or GPU', async () => {
      const variants = [
        model('m', scale(2), ONE_LINE),
        model('m', scale(2, ['n', 2]), ONE_LINE),
        model('m', scale(2), `${ONE_LINE} max_batch_size: 16`),
        model('m', scale(2), ONE_LINE + parameter('precision_mode', 'FP16')),
        model('m', scale(2), 'backend: "tensorrt" instance_group { gpus: [0, 1] }'),
      ];
      for (const [index, files] of variants.entries()) {
        await serveOnce(files);
        expect(readdirSync(engines)).toHaveLength(index + 1);
      }
    });

    test('has no limit on its workspace for a size of 0, as in ONNX Runtime', async () => {
      await serveOnce(model('m', scale(2), ONE_LINE));
      const unlimited = model('m', scale(2), ONE_LINE + parameter('max_workspace_size_bytes', '0'));
      expect(await serveOnce(unlimited)).toContain('using the cached engine');
    });

    test('is built again if the cached engine is damaged, or does not fit', async () => {
      const repository = folder(model('m', scale(2), ONE_LINE));
      await serveOnce(repository);
      writeFileSync(join(engines, readdirSync(engines)[0]), plan('bakes'));
      expect(await serveOnce(repository)).toMatch(/is damaged, and is not used.*built/s);
      expect(await serveOnce(repository, [], { STAND_IN_REFUSES_FIRST: '1' })).toMatch(
        /does not fit, and is rebuilt.*built/s,
      );
      expect(readdirSync(engines)).toHaveLength(1);
    });

    const building = () => [
      ...NEREID,
      'build',
      `--model-repository=${folder(model('m', scale(2), ONE_LINE))}`,
      `--runtime-path=tensorrt=${env.LD_LIBRARY_PATH}`,
    ];

    test('is built again after a full disk or a kill, of which nothing stays', async () => {
      await succeed(building(), { env });
      rmSync(engines, { recursive: true });
      const { output } = await launch(withFileLimit(building(), 0), { env }).ended;
      expect([output, readdirSync(engines)]).toEqual([expect.stringMatching(noRoom(engines, 'NEREID_CACHE_DIR')), []]);

      const { child, ended, printed } = launch(building(), { env: { ...env, STAND_IN_STALLS: '1' } });
      await printed(/stalled with the plan written/);
      child.kill('SIGKILL');
      await ended;
      truncateSync(join(engines, readdirSync(engines)[0], 'engine'), 50);
      expect(await serveOnce(model('m', scale(2), ONE_LINE))).toContain('building');
      expect(readdirSync(engines)).toEqual([expect.stringMatching(/\.plan$/)]);
    });

    test('has its bridge compiled again after a full disk or a kill, of which nothing stays', async () => {
      await succeed(building(), { env });
      const NEREID_CACHE_DIR = folder();
      const bridges = join(NEREID_CACHE_DIR, 'v1/bridges');
      // To save time, the compiler copies the bridge that the other tests use.
      const compiler = (last = '') => {
        const newest = `$(ls -t ${env.NEREID_CACHE_DIR}/v1/bridges/tensorrt-*.node | head -n 1)`;
        const body = `while [ "$1" != -o ]; do shift; done; cp "${newest}" "$2" || exit; ${last}`;
        return { env: { ...env, NEREID_CACHE_DIR, CXX: join(tool('c++', body), 'c++') } };
      };
      const { output } = await launch(withFileLimit(building()), compiler()).ended;
      expect([output, readdirSync(bridges)]).toEqual([expect.stringMatching(noRoom(bridges, 'NEREID_CACHE_DIR')), []]);
      await launch(building(), compiler('echo half > "$2"; kill -9 $PPID')).ended;
      expect(readdirSync(bridges)).toHaveLength(1);
      await succeed(building(), compiler());
      expect(readdirSync(bridges)).toEqual([expect.stringMatching(/^tensorrt-\w+\.node$/)]);
    });

    test.each([
      [
        'stale',
        plan(undefined, { version: [10, 5, 0, 18] }),
        /warning: TensorRT 10.16.0.72 refused.*built from model.onnx instead/s,
      ],
      ['cut off', plan().subarray(0, 100), /warning: model.plan is damaged.*built from model.onnx/s],
    ])('replaces a plan beside it that is %s', async (_, file, warning) => {
      expect(await serveOnce({ ...model('m', scale(2)), ...engine(file) })).toMatch(warning);
    });

    test('is not built while the plan beside it loads', async () => {
      expect(await serveOnce({ ...model('m', scale(2)), ...engine(plan()) })).not.toContain('building');
    });

    test('is built ahead by `nereid build`, with the key that serving looks for', async () => {
      const repository = folder({ ...model('m', scale(2), ONE_LINE), ...model('plain', scale(1)) });
      expect(await run('build', repository)).toMatchObject({
        code: 0,
        output: expect.stringContaining('engines in the cache: 1'),
      });
      expect(await serveOnce(repository)).toContain('using the cached engine');
    });

    test("runs on TensorRT under Triton's accelerator, with its parameters", async () => {
      const log = await serveOnce(
        model('m', scale(2), accelerator('parameters { key: "precision_mode" value: "FP16" }')),
      );
      expect(log).toContain('TensorRT: building in FP16');
      expect(log).not.toContain('using ONNX Runtime');
    });

    test('falls back to ONNX Runtime under the accelerator, and fails under the backend', async () => {
      const dims = ['n', 2];
      const absolute = onnx({
        inputs: { x: ['FP32', dims] },
        outputs: { y: ['FP32', dims] },
        nodes: [
          ['a', 'Abs', ['x']],
          ['y', 'Add', ['a', 'a']],
        ],
      });
      expect(await serveOnce(model('m', absolute, accelerator()))).toMatch(
        /runs without its TensorRT accelerator.*operator Abs: no importer/,
      );
      expect(await run('serve', model('m', absolute, ONE_LINE))).toMatchObject({
        code: 1,
        output: expect.stringMatching(/from this model: operator Abs.*if it needs a plugin/s),
      });
    });

    test('takes the range of a free axis from parameters, or says what it assumed', async () => {
      const text = scale(2, ['batch', 'tokens']);
      expect(await serveOnce(model('m', text, ONE_LINE))).toContain('so the engine takes 1x1 to 4x512');
      const { post } = await start(model('m', text, ONE_LINE + parameter('trt_profile_max_shapes', 'x:4x600')));
      expect(await y(post, Array(600).fill(1), [1, 600])).toEqual(Array(600).fill(2));
      expect((await ask(post, x(Array(601).fill(1), [1, 601]))).error).toContain('outside [1,1] to [4,600]');
    });

    test.each([
      [ONE_LINE + parameter('trt_profile_max_shapes', 'xx:4x2'), 'did you mean `x`?'],
      [ONE_LINE + parameter('trt_profile_max_shapes', '4,2'), 'takes shapes such as'],
      [ONE_LINE + parameter('trt_profile_max_shapes', 'x:2'), 'with the batch first'],
      [ONE_LINE + parameter('trt_profile_max_shapes', 'x:4x3'), "does not fit the model's [-1,2]"],
      [ONE_LINE + parameter('trt_profile_max_shapes', 'x:2x2'), "gives input 'x' at most 2 rows"],
      [`${ONE_LINE} instance_group { profile: "3" }`, 'will have 1 profiles'],
      [`${ONE_LINE} instance_group { kind: KIND_CPU }`, 'supports only GPU instances'],
      [accelerator('parameters { key: "precison_mode" value: "FP16" }'), 'did you mean `precision_mode`?'],
    ])('%#: a wrong setting is named', async (config, words) => {
      for (const command of ['serve', 'build'])
        expect(await run(command, model('m', scale(2), config))).toMatchObject({
          code: 1,
          output: expect.stringContaining(words),
        });
    });
  });

  describe('CUDA graphs', () => {
    const enqueues = (log: string) => log.match(/enqueued \d+/g) ?? [];

    /** Sends 30 different requests, checks each answer, and gives the log. */
    async function exercise(operation: string, config = '', rows = () => 1) {
      const server = await start(
        engine(plan(`${operation} ${X_TO_Y}`), `instance_group { gpus: 0 count: 1 } ${config}`),
        ['--log-verbose=1'],
      );
      for (let turn = 1; turn <= 30; turn++) {
        const data = Array(2 * rows(turn)).fill(turn);
        expect(await y(server.post, data)).toEqual(data.map((value) => (operation === 'bakes' ? 3 : 2) * value));
      }
      return logOf(server);
    }

    test('replace the launches of a shape that recurs', async () => {
      const log = await exercise('double');
      expect(log).toMatch(/captured a CUDA graph for \[1,2\].*trusts a CUDA graph/s);
      // Five plain runs, two to measure a context, and one to record.
      expect(enqueues(log)).toHaveLength(8);
    });

    test.each([
      ['bakes', "runs without CUDA graphs: a graph's answer differed"],
      ['waits', 'runs without CUDA graphs: its capture failed'],
    ])('are given up, with one notice and no wrong answer, for an engine that %s', async (operation, notice) => {
      const log = await exercise(operation);
      expect(log.match(/without CUDA graphs/g)).toHaveLength(1);
      expect(log).toContain(notice);
    });

    test.each([parameter('nereid.cuda_graphs', 'off'), 'optimization { cuda { graphs: false } }'])(
      'are off with %s',
      async (config) => {
        const log = await exercise('double', config);
        expect(enqueues(log)).toHaveLength(30);
        expect(log).not.toContain('CUDA graph');
      },
    );

    test('stay within their budget', async () => {
      const log = await exercise('double', parameter('nereid.cuda_graph_bytes', 1_500_000), (turn) => 1 + (turn % 2));
      expect(log.match(/captured a CUDA graph/g)).toHaveLength(1);
      expect(log).toContain('runs further shapes without CUDA graphs: they would take more than the 1500000 bytes');
    });

    test("count their contexts' own memory against the budget", async () => {
      const config = `instance_group { gpus: 0 count: 1 } ${parameter('nereid.cuda_graph_bytes', 25e6)}`;
      const { post, gpu } = await start(engine(plan(`double persistent 10000000 ${X_TO_Y}`), config));
      const loaded = gpu.read().device_bytes;
      for (let turn = 0; turn < 80; turn++) await y(post, Array(2 + 2 * (turn % 8)).fill(turn));
      expect(gpu.read().graphs).toBe(2);
      expect(gpu.read().device_bytes - loaded).toBeLessThan(25e6);
    });

    test('do not keep a buffer that a larger batch has left', async () => {
      const most = [1, 250_000];
      const file = plan(
        `double ${tensor('input', 'x', [-1, -1], [[1, 1], most, most])} ${tensor('output', 'y', [-1, -1])}`,
      );
      const { post, gpu } = await start(engine(file, 'instance_group { gpus: 0 count: 1 }'));
      const send = (length: number, value: number) => y(post, Array(length).fill(value), [1, length]);
      // Two buffers, as a graph's check holds two answers at once.
      for (let turn = 0; turn < 5; turn++) await send(250_000, turn);
      const before = gpu.read().device_bytes;
      for (const length of [3, 2, 1]) {
        for (let turn = 0; turn < 5; turn++) await send(length, turn);
        await send(250_000, length);
      }
      expect(gpu.read().graphs).toBe(4);
      expect(gpu.read().device_bytes - before).toBeLessThan(10_000);
    });

    test('of a graph_spec are captured at load', async () => {
      const log = await exercise('double', 'optimization { cuda { graphs: true graph_spec { batch_size: 3 } } }');
      expect(log).toMatch(/captured a CUDA graph for \[3,2\].*successfully loaded/s);
    });

    test.each(['dynamic_batching { }', ''])('round 5 rows up to 6 with the config "%s"', async (config) => {
      const files = engine(plan(), `${ON_GPU_0} ${config} ${parameter('nereid.batching', 'on')}`);
      const server = await start(files, ['--log-verbose=1']);
      const data = [1, 2, 3, 4, 5, 6, 7, 8, 9, 10];
      expect(await y(server.post, data)).toEqual(data.map((value) => 2 * value));
      expect(await server.batches('m')).toEqual({ 5: 1 });
      expect(enqueues(await logOf(server))).toEqual(['enqueued 6']);
    });

    test('graph_lower_bound fills up only the sizes in its range', async () => {
      const spec = 'optimization { cuda { graph_spec { batch_size: 8 graph_lower_bound { batch_size: 6 } } } }';
      const server = await start(
        engine(plan(), `${ON_GPU_0} dynamic_batching { } ${spec} ${parameter('nereid.batching', 'on')}`),
        ['--log-verbose=1'],
      );
      const atLoad = server.gpu.read().graph_launches;
      for (const rows of [5, 7]) await y(server.post, Array(2 * rows).fill(1));
      expect(enqueues((await logOf(server)).split('successfully loaded')[1])).toEqual(['enqueued 5']);
      expect(server.gpu.read().graph_launches - atLoad).toBe(1);
    });

    test('nothing is filled up until the probe of a first batch has shown that rows stay apart', async () => {
      const config = `${ON_GPU_0} dynamic_batching { preferred_batch_size: [2, 5] max_queue_delay_microseconds: 50000000 }`;
      const server = await start(engine(plan(), config), ['--log-verbose=1']);
      await y(server.post, Array(14).fill(1));
      await Promise.all([y(server.post, [1, 1]), y(server.post, [1, 1])]);
      await y(server.post, Array(14).fill(1));
      expect(enqueues(await logOf(server)).filter((line) => /[78]$/.test(line))).toEqual(['enqueued 7', 'enqueued 8']);
    });

    test('a batch that fails only for its filler runs again without', async () => {
      const gap = `${tensor(
        'input',
        'x',
        [-1, 2],
        [
          [1, 2],
          [1, 2],
          [5, 2],
        ],
        [
          [8, 2],
          [8, 2],
          [8, 2],
        ],
      )} ${tensor('output', 'y', [-1, 2])}`;
      const { post } = await start(
        engine(plan(`double ${gap}`), `${ON_GPU_0} dynamic_batching { } ${parameter('nereid.batching', 'on')}`),
      );
      expect(await y(post, Array(10).fill(1))).toEqual(Array(10).fill(2));
    });
  });
});
