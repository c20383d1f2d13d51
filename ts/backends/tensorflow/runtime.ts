import { readFile } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { runtimeTitle } from '../../options/backend-table.js';
import { findLibrary } from '../discovery/library.js';
import type { RuntimeDescriptor } from '../discovery/runtime.js';

/** The C library, or the wheel's C++ one, which has the C API too. */
const LIBRARY = /^libtensorflow(_cc)?(\.so[.\d]*|[.\d]*\.dylib)$/;

export const tensorflow: RuntimeDescriptor = {
  name: 'tensorflow',
  title: runtimeTitle('tensorflow'),
  gpuPackage: 'tensorflow-gpu',

  async find(place) {
    const library = await findLibrary(place, ['.', 'lib', 'tensorflow'], LIBRARY);
    if (!library) return undefined;
    // Only a wheel says whether it has CUDA before it is loaded.
    const build = await readFile(join(dirname(library), 'python/platform/build_info.py'), 'utf8').catch(() => '');
    return { library, hasCuda: /'is_cuda_build', True/.test(build) };
  },

  load: (engine, { library }) => engine.runtimes.loadRuntime('tensorflow', library),
};
