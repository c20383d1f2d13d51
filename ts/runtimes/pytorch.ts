import { readFile, realpath } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { kindOf } from '../files.js';
import type { Logger } from '../logger.js';
import { buildBridge } from './bridge.js';
import type { Installation, Runtime } from './runtime.js';

const SUFFIX = process.platform === 'darwin' ? 'dylib' : 'so';

export const pytorch: Runtime = {
  name: 'pytorch',
  title: 'PyTorch',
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
    return engine.result(engine.port.loadTorch(await buildTorchBridge(installation, logger)));
  },
};

export async function buildTorchBridge({ library }: Installation, logger: Logger): Promise<string> {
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
    ...['-ltorch', '-ltorch_cpu', '-lc10'],
  ];
  return buildBridge({ name: 'torch', sources: 'crates/backend-torch/bridge', library, flags }, logger);
}

/** Beside `lib`, or on Debian one level further up. */
async function findHeaders(libraries: string): Promise<string> {
  for (const include of [join(libraries, '../include'), join(libraries, '../../include')]) {
    if ((await kindOf(join(include, 'torch/script.h'))) === 'file') return include;
  }
  throw new Error('its C++ headers (include/torch/script.h) are missing');
}
