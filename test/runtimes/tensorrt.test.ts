/** All that the real TensorRT libraries can do without a GPU. Nothing here deserializes or runs an engine. */

import { mkdtempSync, readdirSync, readFileSync, rmSync, truncateSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { beforeAll, describe, expect, test } from 'vitest';
import { exportNetwork } from '../../benches/networks.js';
import { onnx, scale } from '../support/onnx.js';
import { optimize } from '../support/optimize.js';
import { plan } from '../support/plans.js';
import { CACHED_COMPILER, launch, NEREID, ROOT, succeed } from '../support/process.js';
import { folder, model, parameter } from '../support/repository.js';
import { useSimulatedGpu } from '../support/simulated-gpu.js';

const simulated = useSimulatedGpu();
const ONE_LINE = 'backend: "tensorrt"\n';

describe('TensorRT for RTX', () => {
  const env = { NEREID_CACHE_DIR: mkdtempSync(join(tmpdir(), 'nereid-test-')) };
  const engines = join(env.NEREID_CACHE_DIR, 'v1/engines');
  const nereid = (args: string[], more = {}) => launch([...NEREID, ...args], { env: { ...env, ...more } }).ended;
  const build = (repository: string) =>
    nereid(['build', `--model-repository=${repository}`, '--log-verbose=1'], CACHED_COMPILER);
  const pathIn = (output: string) => /\/\S+\.plan/.exec(output)[0];

  beforeAll(() => () => rmSync(env.NEREID_CACHE_DIR, { recursive: true }));

  test('is installed with its headers, and its bridge compiles and links', async () => {
    const { output } = await nereid(['install', 'tensorrt-rtx@1.7.1.116']);
    expect(output).toContain('TensorRT for RTX 1.7.1.116 is ready, with the headers of 1.7');
  });

  test('builds an engine on a CPU, with progress, caches it, and rebuilds it when damaged', async () => {
    const repository = folder(model('iris', readFileSync(join(ROOT, 'model_repository/iris/1/model.onnx')), ONE_LINE));
    const first = await build(repository);
    expect(first).toMatchObject({
      code: 0,
      output: expect.stringMatching(
        /building: .*step \d+ of \d+.*TensorRT: Engine generation completed.*iris:1: built/s,
      ),
    });
    const engine = pathIn(first.output);
    const inspected = JSON.parse((await nereid(['inspect', engine, '--json'])).stdout);
    expect(inspected).toMatchObject({
      kind: 'tensorrt_plan',
      generation: 'rtx',
      builder_version: '1.7.1.116',
      problems: [],
    });

    expect((await build(repository)).output).toContain(`using the cached engine ${engine}`);
    truncateSync(engine, 1000);
    expect((await build(repository)).output).toMatch(/is damaged.*iris:1: built/s);
    expect(readdirSync(engines)).toHaveLength(1);
  });

  test("names the parser's header if that is missing, and builds once its advice is followed", async () => {
    const repository = folder(model('m', scale(3), ONE_LINE));
    rmSync(join(env.NEREID_CACHE_DIR, 'v1/runtimes/tensorrt/include/NvOnnxParser.h'));
    const [, command] = /lack NvOnnxParser.h.*help: run `nereid (.+?)`/s.exec((await build(repository)).output);
    expect(await nereid(command.split(' '))).toMatchObject({ code: 0 });
    expect((await build(repository)).output).toContain('m:1: built');
  });

  test('builds the candidates of `optimize`, in each precision', async () => {
    const { outcomes } = await optimize(['one-row.onnx', '--candidates=tensorrt'], { ...env, ...CACHED_COMPILER });
    const built = 'its engine builds, but running it takes a GPU';
    expect(outcomes).toEqual({
      original: 'accepted',
      'tensorrt-fp32': built,
      'tensorrt-fp16': built,
      'tensorrt-int8': built,
    });
  });

  test('builds ResNet-50', async () => {
    const repository = folder();
    await exportNetwork({
      repository,
      model: 'resnet50',
      file: 'model.onnx',
      device: 'cpu',
      precision: 'FP32',
      rows: 2,
      instances: 1,
      config: ONE_LINE,
    });
    const { code, output } = await build(repository);
    expect(code).toBe(0);
    expect(readFileSync(pathIn(output)).length).toBeGreaterThan(25_000_000 * 4);
  });

  test('builds dynamic shapes with two profiles, and a shape tensor', async () => {
    const reshape = onnx({
      inputs: { x: ['FP32', ['n', 6]], shape: ['INT64', [3]] },
      outputs: { y: ['FP32', ['a', 'b', 'c']] },
      nodes: [['y', 'Reshape', ['x', 'shape']]],
    });
    const shapes = (values: Record<string, string>) =>
      Object.entries(values)
        .map(([which, text]) => parameter(`trt_profile_${which}_shapes`, text))
        .join('');
    const { code, output } = await build(
      folder({
        ...model('text', scale(2, ['batch', 'tokens']), ONE_LINE + shapes({ max: 'x:4x64,x:2x512' })),
        ...model(
          'reshape',
          reshape,
          ONE_LINE + shapes({ min: 'x:1x6,shape:1x2x3', opt: 'x:2x6,shape:2x2x3', max: 'x:4x6,shape:4x2x3' }),
        ),
      }),
    );
    expect({ code, output }).toMatchObject({ code: 0, output: expect.stringContaining('engines in the cache: 2') });
  });

  test("builds for a shape tensor that holds Reshape's -1", async () => {
    const reshape = onnx({
      inputs: { x: ['FP32', [2, 6]], shape: ['INT64', [2]] },
      outputs: { y: ['FP32', ['a', 'b']] },
      nodes: [['y', 'Reshape', ['x', 'shape']]],
    });
    const config = ONE_LINE + parameter('trt_profile_max_shapes', 'shape:-1x3');
    expect((await build(folder(model('m', reshape, config)))).output).toContain('m:1: built');
  });

  test("builds for a sequence's controls and state", async () => {
    const rows: [string, (string | number)[]] = ['FP32', ['batch', 1]];
    const accumulate = onnx({
      inputs: { x: rows, start: rows, before: rows },
      outputs: { y: rows, after: rows },
      nodes: [
        ['after', 'Add', ['x', 'before']],
        ['y', 'Add', ['after', 'start']],
      ],
    });
    const config = `${ONE_LINE} max_batch_size: 4
    input { name: "x" data_type: TYPE_FP32 dims: [1] }
    output { name: "y" data_type: TYPE_FP32 dims: [1] }
    sequence_batching {
      control_input { name: "start" control { kind: CONTROL_SEQUENCE_START fp32_false_true: [0, 1] } }
      state { input_name: "before" output_name: "after" data_type: TYPE_FP32 dims: [1] }
    }`;
    const flags = [`--model-repository=${folder(model('m', accumulate, config))}`, '--disable-auto-complete-config'];
    expect((await nereid(['build', ...flags])).output).toContain('m:1: built');
  });

  test('builds for a ragged input and its batch input, whose lengths are not the batch size', async () => {
    const ragged = onnx({
      inputs: { x: ['FP32', ['elements']], counts: ['FP32', ['requests']] },
      outputs: { y: ['FP32', ['requests']] },
      nodes: [
        ['sum', 'ReduceSum', ['x']],
        ['y', 'Add', ['counts', 'sum']],
      ],
    });
    const config = `${ONE_LINE} max_batch_size: 4
      input { name: "x" data_type: TYPE_FP32 dims: [-1] allow_ragged_batch: true }
      batch_input { kind: BATCH_ELEMENT_COUNT target_name: "counts" data_type: TYPE_FP32 source_input: "x" }`;
    expect((await build(folder(model('m', ragged, config)))).output).toMatch(
      /m:1: built.*input 'x' .* the engine takes 1 to 512/s,
    );
  });

  test('names an operator that it lacks, and a precision that it cannot lower', async () => {
    const unknown = onnx({
      inputs: { x: ['FP32', [1]] },
      outputs: { y: ['FP32', [1]] },
      nodes: [['y', 'MyOperator', ['x']]],
    });
    const { code, output } = await build(folder(model('m', unknown, ONE_LINE + parameter('precision_mode', 'FP16'))));
    expect(code).toBe(1);
    expect(output).toMatch(
      /precision_mode FP16 has no effect.*cannot build an engine from this model: operator MyOperator.*help: if it needs a plugin/s,
    );
  });

  test('has its refusal passed on in its own words', async () => {
    // The simulated driver gives Nereid a GPU to try, and is no driver at all to TensorRT.
    const repository = folder({ 'm/1/model.plan': plan(), 'm/config.pbtxt': 'instance_group { gpus: 0 }' });
    const { code, output } = await nereid([`--model-repository=${repository}`], {
      LD_LIBRARY_PATH: simulated.env.LD_LIBRARY_PATH,
    });
    expect(code).toBe(1);
    expect(output).toMatch(
      /TensorRT for RTX 1.7.1.116 refused a plan from TensorRT 10.16.0.72.*on: GPU 0.*it said: .*Error Code/s,
    );
  });
});

test.each([
  ['10.16.1.11', '10.16'],
  ['11.4.0.106', '11.4'],
])('the bridge compiles against the headers of TensorRT %s, and links its lean runtime', async (version, headers) => {
  const env = { NEREID_CACHE_DIR: folder() };
  expect(await succeed([...NEREID, 'install', `tensorrt-lean@${version}`], { env })).toContain(
    `TensorRT ${version} is ready, with the headers of ${headers}`,
  );
  // What a ready plan needs is all in NVIDIA's `include`, which before 10.14 has no header for the parser.
  rmSync(join(env.NEREID_CACHE_DIR, 'v1/runtimes/tensorrt/include/NvOnnxParser.h'));
  const { output } = await launch(
    [...NEREID, 'build', `--model-repository=${folder(model('m', scale(2), ONE_LINE))}`],
    { env },
  ).ended;
  expect(output).toMatch(/compiling the bridge.*using TensorRT.*has no ONNX parser, so it cannot build engines/s);
});
