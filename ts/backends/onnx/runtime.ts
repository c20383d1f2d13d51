import { dirname, join } from 'node:path';
import { kindOf } from '../../base/files.js';
import { runtimeTitle } from '../../options/backend-table.js';
import { findLibrary } from '../discovery/library.js';
import type { RuntimeDescriptor } from '../discovery/runtime.js';

const LIBRARY = /^libonnxruntime(\.so[.\d]*|[.\d]*\.dylib)$/;

export const onnxruntime: RuntimeDescriptor = {
  name: 'onnxruntime',
  title: runtimeTitle('onnxruntime'),
  gpuPackage: 'onnxruntime-gpu',

  async find(place) {
    const library = await findLibrary(place, ['.', 'lib', 'capi', 'onnxruntime/capi'], LIBRARY);
    if (!library) return undefined;
    const provider = join(dirname(library), 'libonnxruntime_providers_cuda.so');
    return { library, hasCuda: (await kindOf(provider)) === 'file' };
  },

  async load(engine, { library, hasCuda }) {
    const info = await engine.runtimes.loadRuntime('onnxruntime', library);
    // The packaged library lists CUDA among its providers, but comes without the file that implements it.
    return { ...info, hasCuda: info.hasCuda && hasCuda };
  },
};
