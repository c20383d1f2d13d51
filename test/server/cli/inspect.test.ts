import { join } from 'node:path';
import { gzipSync } from 'node:zlib';
import { describe, expect, test } from 'vitest';
import { gguf } from '../../support/gguf.js';
import { onnx, scale } from '../../support/onnx.js';
import { plan, TORCH_TENSORRT, TORCHSCRIPT, withJsonPrefix, zip } from '../../support/plans.js';
import { launch, NEREID } from '../../support/process.js';
import { diagnose, folder, model } from '../../support/repository.js';

function inspect(content: Uint8Array | string, ...flags: string[]) {
  return launch([...NEREID, 'inspect', 'file', ...flags], { cwd: folder({ file: content }) }).ended;
}

const LFS = 'version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 90387606\n';

const IR = '<?xml version="1.0"?><net name="m" version="11"><layers/></net>';

/** Each with its kind, and words of its fix. */
const UNSERVABLE = [
  ['git_lfs_pointer', LFS, 'git lfs pull'],
  ['html', '<!DOCTYPE html><title>Sign in</title>', 'direct link'],
  ['torch_checkpoint', zip({ 'archive/data.pkl': '' }), 'export it'],
  ['torch_export', zip({ 'm/archive_format': 'pt2', 'm/models/model.json': '' }), 'aoti_compile_and_package'],
  ['safetensors', Buffer.from('\x02\0\0\0\0\0\0\0{"a":1}', 'latin1'), 'export the model'],
  ['keras', Buffer.from('\x89HDF\r\n', 'latin1'), 'make a SavedModel'],
  ['openvino_ir', IR.slice(0, -3), 'again'],
  ['archive', gzipSync(plan()), 'unpack it'],
  ['archive', TORCHSCRIPT.subarray(0, 60), 'again'],
  ['empty', '', 'again'],
  ['gguf', gguf({}).subarray(0, -1), 'again'],
  ['gguf', gguf({ 'general.name': 'a' }).subarray(0, 40), 'again'],
  ['tensorrt_plan', plan().subarray(0, 100), 'again'],
  ['onnx', scale(1).subarray(0, 50), 'again'],
] as const;

describe('nereid inspect', () => {
  test("a GGUF file's model, and the size of its cache", async () => {
    const sizes = { context_length: 1000, block_count: 10, embedding_length: 512, 'attention.head_count': 8 };
    const own = Object.entries({ ...sizes, 'attention.head_count_kv': [0, 4] }).map(([key, value]) => [
      `x.${key}`,
      value,
    ]);
    const { code, output } = await inspect(
      gguf({ 'general.architecture': 'x', 'general.file_type': 7, ...Object.fromEntries(own) }),
    );
    // 1000 tokens, 5 layers with 4 heads of 64, keys and values, in 2 bytes.
    expect([code, output]).toEqual([
      0,
      expect.stringMatching(/128 weights in Q8_0.*1000 tokens.* 5\.1 MB.*no chat template/s),
    ]);
  });

  test.each([
    [
      plan(undefined, { version: [10, 5, 0, 18] }),
      { kind: 'tensorrt_plan', builder_version: '10.5.0.18', compute_capability: '9.0' },
    ],
    [withJsonPrefix(plan()), { kind: 'tensorrt_plan', builder_version: '10.16.0.72', prefix_size: 41 }],
    [TORCH_TENSORRT, { kind: 'torchscript', builder_version: null }],
    [scale(1), { kind: 'onnx', inputs: [{ name: 'x', datatype: 'FP32', shape: [-1, 2] }], outputs: [{ name: 'y' }] }],
  ])('%#: a sound file has no problems', async (content, expected) => {
    const { code, stdout } = await inspect(content, '--json');
    expect({ code, ...JSON.parse(stdout) }).toMatchObject({ code: 0, problems: [], ...expected });
  });

  test.each(UNSERVABLE)('%s has a problem and a fix', async (kind, content, fix) => {
    const { code, stdout } = await inspect(content, '--json');
    expect({ code, ...JSON.parse(stdout) }).toMatchObject({
      code: 1,
      kind,
      problems: [{ fix: expect.stringContaining(fix) }],
    });
  });

  test.each([
    [{}, ['its weights are in w.bin, which is not beside it']],
    [{ 'w.bin': '12' }, ['its weights are in w.bin, which is cut off: it has 2 of 4 bytes']],
    [{ 'w.bin': '1234' }, []],
  ])('%#: checks external weights', async (weights, messages) => {
    const file = onnx({
      inputs: {},
      outputs: { y: ['FP32', [1]] },
      nodes: [['y', 'Identity', ['w']]],
      external: { w: { location: 'w.bin', length: '4' } },
    });
    const { stdout } = await launch([...NEREID, 'inspect', 'file', '--json'], { cwd: folder({ file, ...weights }) })
      .ended;
    expect(JSON.parse(stdout).problems.map(({ message }) => message)).toEqual(messages);
  });

  test('prints for people too', async () => {
    expect((await inspect(scale(1))).stdout).toMatch(
      /^file \(\d+ bytes\) is an ONNX model\n {2}input {3}x {2}FP32 {2}\[-1, 2\]\n/,
    );
    expect((await inspect(plan().subarray(0, 100))).stdout).toMatch(
      /error: the file is damaged: it is cut off: its header states \d+ bytes, and it has 100\nhelp: /,
    );
  });

  test.each([
    [[], 'name one file'],
    [['absent.plan'], 'absent.plan does not exist'],
    [[join('model_repository', 'iris')], 'is a folder'],
  ])('refuses %j', async (args, words) => {
    expect(await launch([...NEREID, 'inspect', ...args]).ended).toMatchObject({
      code: 1,
      output: expect.stringContaining(words),
    });
  });
});

describe('a load checks the file before any runtime', () => {
  test.each(UNSERVABLE)('%s in place of a plan', async (_, content, fix) => {
    expect(await diagnose({ 'm/1/model.plan': content })).toMatchObject([
      { code: 'wrong-format', file: 'm/1/model.plan', fix: expect.stringContaining(fix) },
    ]);
  });

  test('a plan or TorchScript in place of ONNX', async () => {
    expect(await diagnose({ ...model('a', plan()), ...model('b', TORCHSCRIPT) })).toMatchObject([
      { message: 'model.onnx is a plan from TensorRT 10.16.0.72, for compute capability 9.0, not an ONNX model' },
      { fix: expect.stringContaining('name it model.pt, and write `platform: "pytorch_libtorch"`') },
    ]);
  });

  test.each([
    [{}, 'mv m/1/yolo.engine m/1/model.plan'],
    [{ 'm/config.pbtxt': 'platform: "tensorrt_plan"' }, 'mv m/1/yolo.engine m/1/model.plan'],
  ])('%#: a plan under the name of its exporter', async (config, fix) => {
    expect(await diagnose({ 'm/1/yolo.engine': plan(), ...config })).toMatchObject([
      { fix: expect.stringContaining(fix) },
    ]);
  });

  test('an IR in place of ONNX', async () => {
    expect(await diagnose(model('m', Buffer.from(IR)))).toMatchObject([
      { fix: expect.stringContaining('name it model.xml, and write `backend: "openvino"`') },
    ]);
  });

  test.each([
    ['openvino', { 'm/1/model.xml': IR }],
    ['tensorflow', { 'm/1/model.graphdef': '\n\x10\n\x01x\x12\x0bPlaceholder' }],
  ])('a sound file only lacks %s', async (name, files) => {
    expect(await diagnose(files, { runtimePaths: { [name]: folder() } })).toMatchObject([
      { code: 'missing-runtime', fix: expect.stringContaining(`nereid install ${name}`) },
    ]);
  });

  test('a sound plan only lacks a GPU', async () => {
    expect(await diagnose({ 'm/1/model.plan': plan() })).toMatchObject([
      { code: 'missing-runtime', message: expect.stringContaining('needs a GPU') },
    ]);
  });
});
