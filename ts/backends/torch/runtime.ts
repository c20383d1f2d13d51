import { readFile, realpath } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { kindOf, list } from '../../base/files.js';
import type { Logger } from '../../base/logger.js';
import { runtimeTitle } from '../../options/backend-table.js';
import { buildBridge } from '../discovery/bridge.js';
import type { RuntimeDescriptor, RuntimeInstallation } from '../discovery/runtime.js';

const SUFFIX = process.platform === 'darwin' ? 'dylib' : 'so';

export const pytorch: RuntimeDescriptor = {
  name: 'pytorch',
  title: runtimeTitle('pytorch'),
  gpuPackage: 'pytorch',

  async find(place) {
    for (const folder of ['torch/lib', 'lib', '.']) {
      const library = place.endsWith(`.${SUFFIX}`) ? place : join(place, folder, `libtorch_cpu.${SUFFIX}`);
      if ((await kindOf(library)) !== 'file') continue;
      const hasCuda = (await kindOf(join(dirname(library), 'libtorch_cuda.so'))) === 'file';
      return { library: await realpath(library), hasCuda };
    }
    return undefined;
  },

  async load(engine, installation, logger) {
    return engine.runtimes.loadRuntime('pytorch', await buildTorchBridge(installation, logger));
  },

  async version(_, { library }) {
    const include = await findHeaders(dirname(library));
    const headers = ['torch/headeronly/version.h', 'torch/csrc/api/include/torch/version.h'];
    const texts = await Promise.all(headers.map((file) => readFile(join(include, file), 'utf8').catch(() => '')));
    return /#define TORCH_VERSION[\s\\]+"(.+)"/.exec(texts.join('\n'))?.[1] ?? 'of an unknown version';
  },
};

export async function buildTorchBridge({ library, hasCuda }: RuntimeInstallation, logger: Logger): Promise<string> {
  const folder = dirname(library);
  const include = await findHeaders(folder);
  // Wheels before 2.7 use the old libstdc++ ABI. The library's own symbols tell, with no Python to ask.
  const hasNewAbi = (await readFile(join(folder, `libc10.${SUFFIX}`))).includes('__cxx11');
  const flags = [
    `-D_GLIBCXX_USE_CXX11_ABI=${Number(hasNewAbi)}`,
    ...[include, join(include, 'torch/csrc/api/include')].map((path) => `-I${path}`),
    `-L${folder}`,
    ...['-Xlinker', '-rpath', '-Xlinker', folder],
    // No symbol of libtorch itself is used, but it is what brings in the CUDA half.
    ...(process.platform === 'linux' ? ['-Wl,--no-as-needed'] : []),
    // See python_stand_in.cc.
    ...(process.platform === 'linux' ? ['-Wl,-soname,libtorch_python.so'] : []),
    ...['-ltorch', '-ltorch_cpu', '-lc10'],
  ];
  const cuda = hasCuda ? await findCudaHeaders(library) : undefined;
  const optionalFlags = cuda ? ['-DNEREID_CUDA_HEADERS', `-I${cuda}`, '-ltorch_cuda', '-lc10_cuda'] : [];
  return buildBridge({ name: 'torch', sources: 'crates/backend-torch/bridge', library, flags, optionalFlags }, logger);
}

/**
 * Finds CUDA's headers, which CUDA graphs need. The torch wheel brings a set along, in its dependency on the Triton
 * compiler.
 */
async function findCudaHeaders(library: string): Promise<string | undefined> {
  const toolkits = [process.env.CUDA_HOME, join(library, '../../../triton/backends/nvidia'), '/usr/local/cuda', '/usr'];
  for (const include of toolkits.flatMap((toolkit) => (toolkit ? [join(toolkit, 'include')] : []))) {
    const kinds = await Promise.all(
      ['cuda_runtime_api.h', 'crt/host_defines.h'].map((file) => kindOf(join(include, file))),
    );
    if (kinds.every((kind) => kind === 'file')) return include;
  }
  return undefined;
}

/** Torch-TensorRT's runtime, if pip put it beside this PyTorch, after the libraries that it cannot find by itself. */
export async function torchTensorRtLibraries(library: string): Promise<string[]> {
  const packages = join(library, '../../..');
  const runtime = join(packages, 'torch_tensorrt/lib/libtorchtrt_runtime.so');
  if ((await kindOf(runtime)) !== 'file') return [];
  const tensorRt = (await list(join(packages, 'tensorrt_libs'))).filter((name) =>
    /^libnvinfer(_plugin)?\.so\.\d+$/.test(name),
  );
  const globals = (await list(dirname(library))).filter((name) => name === 'libtorch_global_deps.so');
  return [
    ...globals.map((name) => join(dirname(library), name)),
    ...tensorRt.map((name) => join(packages, 'tensorrt_libs', name)),
    runtime,
  ];
}

/** Finds PyTorch's `include` folder, which is beside `lib`, or on Debian one level further up. */
async function findHeaders(libraries: string): Promise<string> {
  for (const include of [join(libraries, '../include'), join(libraries, '../../include')]) {
    if ((await kindOf(join(include, 'torch/script.h'))) === 'file') return include;
  }
  throw new Error('its C++ headers (include/torch/script.h) are missing');
}
