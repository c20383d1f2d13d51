/** Getting a TensorRT and its headers by following Nereid's own advice, against the stand-ins. */

import { appendFileSync, cpSync, readdirSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { tool } from '../../support/disk.js';
import { scale } from '../../support/onnx.js';
import { plan } from '../../support/plans.js';
import { launch, NEREID, startCommand, succeed } from '../../support/process.js';
import { folder, model } from '../../support/repository.js';
import { useSimulatedGpu } from '../../support/simulated-gpu.js';

const simulated = useSimulatedGpu({ emptyCache: true });
const PARSER_HEADER = 'NvOnnxParser.h';

/** TensorRT 10.12 as pip leaves it, with no headers. No package has those, and NVIDIA's `include` lacks the parser's. */
async function installOlderRelease() {
  const root = folder({
    'github/NvInferVersion.h': '#define NV_TENSORRT_MAJOR 10\n#define NV_TENSORRT_MINOR 12\n',
    'site/tensorrt_libs/version.cc': 'extern "C" int getInferLibVersion() { return 101200; }',
  });
  const [github, libs] = [join(root, 'github'), join(root, 'site/tensorrt_libs')];
  cpSync(simulated.headers, github, { recursive: true, force: false });
  rmSync(join(github, PARSER_HEADER));
  const standIn = join(simulated.env.LD_LIBRARY_PATH, 'libnvonnxparser.so.10');
  cpSync(standIn, join(libs, 'libnvonnxparser.so.10'));
  const linking = ['-Wl,--no-as-needed', standIn, '-o', join(libs, 'libnvinfer.so.10')];
  await succeed(['c++', '-shared', '-fPIC', join(libs, 'version.cc'), ...linking]);

  const options = { env: { ...simulated.env, NEREID_CACHE_DIR: join(root, 'cache') } };
  const command = (...args: string[]) => [...NEREID, ...args, `--runtime-path=tensorrt=${libs}`];
  return {
    root,
    github,
    run: (...args: string[]) => launch(command(...args), options).ended,
    start: (...args: string[]) => startCommand(command(...args), options),
  };
}

const ON_GPU_0 = 'backend: "tensorrt" instance_group { gpus: 0 }';
const fromPlan = () => `--model-repository=${folder({ 'm/1/model.plan': plan(), 'm/config.pbtxt': ON_GPU_0 })}`;
const fromOnnx = () => `--model-repository=${folder(model('m', scale(2), ON_GPU_0))}`;

describe.runIf(process.platform === 'linux')("TensorRT's headers", { timeout: 180_000 }, () => {
  test("serve a plan without the parser's, and build from ONNX once that is copied too", async () => {
    const { github, run, start } = await installOlderRelease();
    const advice = /copy the contents of `include` .* branch release\/10\.12 of NVIDIA\/TensorRT on GitHub, into (\S+)/;
    cpSync(github, advice.exec((await run(fromPlan())).output)[1], { recursive: true });
    const { post } = await start(fromPlan());
    const reply = await post('m', { inputs: [{ name: 'x', datatype: 'FP32', shape: [1, 2], data: [1, 2] }] });
    expect((await reply.json()).outputs[0].data).toEqual([2, 4]);

    const more =
      /lack NvOnnxParser.h.*copy `NvOnnxParser.h` .*`parsers\/onnx` of branch release\/10\.12 .* into ([^\s,]+)/s;
    expect(await run('install', 'tensorrt-headers')).toMatchObject({ code: 0, output: expect.stringMatching(more) });
    const [, target] = more.exec((await run('build', fromOnnx())).output);
    cpSync(join(simulated.headers, PARSER_HEADER), join(target, PARSER_HEADER));
    expect((await run('build', fromOnnx())).output).toContain('engines in the cache: 1');
  });

  test("beside the library are completed by the parser's in the cache, and a change to one is noticed", async () => {
    const { root, github, run } = await installOlderRelease();
    const beside = join(root, 'site/include');
    cpSync(github, beside, { recursive: true });
    cpSync(
      join(simulated.headers, PARSER_HEADER),
      join(root, 'cache/v1/headers/tensorrt-enterprise-10.12', PARSER_HEADER),
    );
    expect((await run('build', fromOnnx())).output).toContain('engines in the cache: 1');
    expect(readdirSync(beside)).not.toContain(PARSER_HEADER);

    appendFileSync(join(beside, 'NvInferRuntime.h'), '#error changed since');
    expect((await run('build', fromOnnx())).output).toContain('changed since');
  });
});

test.runIf(process.platform === 'linux')(
  "another release's plugins and parser in its folder are left alone",
  async () => {
    const shared = folder({
      'lib/libnvinfer_plugin.so.8': 'not loadable',
      'lib/libnvonnxparser.so.11': 'not loadable',
    });
    cpSync(simulated.env.LD_LIBRARY_PATH, join(shared, 'lib'), { recursive: true, dereference: true });
    cpSync(simulated.headers, join(shared, 'include'), { recursive: true });
    const command = [...NEREID, 'build', fromOnnx(), `--runtime-path=tensorrt=${shared}`];
    expect(await succeed(command, { env: simulated.env })).toContain('engines in the cache: 1');
  },
);

// The packages and versions are as PyPI lists them.
test.each([
  ['tensorrt@10.5.0.18', 'tensorrt-cu12-libs==10.5.0.*'],
  ['tensorrt@10.7.0.post1', 'tensorrt-cu12-libs==10.7.0.post1'],
  ['tensorrt@10.8.0.43', 'tensorrt-cu12-libs==10.8.0.43.*'],
  ['tensorrt-lean@10.13.0.35', 'tensorrt-lean-cu12-libs==10.13.0.35.*'],
  ['tensorrt@10.13.2.6', 'tensorrt-cu13-libs==10.13.2.6.*'],
  ['tensorrt@10', 'tensorrt-cu13-libs==10.*'],
  ['tensorrt-rtx@1.4.0.76', 'tensorrt-rtx-cu13-libs==1.4.0.76.*'],
])('`nereid install %s` asks pip for %s', async (wanted, requirement) => {
  const python = tool('python3', 'printf "%s\\n" "$@"; exit 1');
  const env = { PATH: `${python}:${process.env.PATH}`, NEREID_CACHE_DIR: folder() };
  const { output } = await launch([...NEREID, 'install', wanted], { env }).ended;
  expect(output.split('\n')).toContain(requirement);
});
