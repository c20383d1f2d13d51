import { dirname, join } from 'node:path';
import { kindOf, list } from '../../base/files.js';
import type { Logger } from '../../base/logger.js';
import { runtimeTitle } from '../../options/backend-table.js';
import { buildBridge } from '../discovery/bridge.js';
import { findLibrary } from '../discovery/library.js';
import type { RuntimeDescriptor, RuntimeInstallation } from '../discovery/runtime.js';
import { installedParts, LLAMA_VERSION } from './release.js';

const LIBRARY = /^libllama(\.[\w.]+)?\.(so|dylib)$/;
const GGML_LIBRARY = /^libggml(-base)?(\.[\w.]+)?\.(so|dylib)$/;

/** Where the library is in an install of ours, in a prefix, and in a checkout that has been built. */
const FOLDERS = ['llama/lib', '.', 'lib', 'lib64', 'bin', 'build/bin'];

export const llamaCpp: RuntimeDescriptor = {
  name: 'llama',
  title: runtimeTitle('llama'),
  gpuPackage: 'llama-cuda',

  async find(place) {
    const library = await findLibrary(place, FOLDERS, LIBRARY);
    if (!library) return undefined;
    return { library, hasCuda: (await list(dirname(library))).some((name) => name.startsWith('libggml-cuda.')) };
  },

  async load(engine, installation, logger) {
    return engine.runtimes.loadRuntime('llama', await buildLlamaBridge(installation, logger));
  },
};

async function buildLlamaBridge({ library }: RuntimeInstallation, logger: Logger): Promise<string> {
  const folder = dirname(library);
  const own = await findHeaders(['../source', '..', '../..'].map((root) => join(folder, root)));
  const root = own ?? (await findHeaders([installedParts().source]));
  if (!root) throw new Error('its headers (include/llama.h) are missing; name a checkout that was built, or a prefix');
  const flags = [
    ...['include', 'ggml/include'].map((include) => `-I${join(root, include)}`),
    // Its structs change between versions, so the bridge refuses a library that these headers are not for.
    ...(own ? [] : [`-DHEADERS_VERSION="${LLAMA_VERSION}"`]),
    library,
    ...(await list(folder)).filter((name) => GGML_LIBRARY.test(name)).map((name) => join(folder, name)),
    ...['-Xlinker', '-rpath', '-Xlinker', folder],
  ];
  const headers = [join(root, 'include/llama.h')];
  return buildBridge({ name: 'llama', sources: 'crates/backend-llama/bridge', library, headers, flags }, logger);
}

/** The first of `roots` that has llama.cpp's headers. */
async function findHeaders(roots: string[]): Promise<string | undefined> {
  for (const root of roots) if ((await kindOf(join(root, 'include/llama.h'))) === 'file') return root;
  return undefined;
}
