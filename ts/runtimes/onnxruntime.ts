import { realpath } from 'node:fs/promises';
import { basename, dirname, join } from 'node:path';
import { kindOf, list } from '../files.js';
import type { RuntimeInfo } from '../native/addon.js';
import type { Runtime } from './runtime.js';

const LIBRARY = /^libonnxruntime(\.so[.\d]*|[.\d]*\.dylib)$/;

/** What the CUDA provider links to, each after those that it needs itself. */
const CUDA_LIBRARIES = ['cudart', 'nvJitLink', 'nvrtc', 'cublasLt', 'cublas', 'curand', 'cufft', 'cudnn'];

export const onnxruntime: Runtime = {
  name: 'onnxruntime',
  title: 'ONNX Runtime',
  gpuPackage: 'onnxruntime-gpu',

  async find(place) {
    const library = await findLibrary(place);
    if (!library) return undefined;
    const provider = join(dirname(library), 'libonnxruntime_providers_cuda.so');
    return { library: await realpath(library), hasCuda: (await kindOf(provider)) === 'file' };
  },

  async load(engine, { library, hasCuda }, { hasGpu }) {
    const dependencies = hasCuda && hasGpu ? await pipCudaLibraries(join(library, '../../../nvidia')) : [];
    const info = await engine.result<RuntimeInfo>(engine.port.loadOnnxRuntime(library, dependencies));
    // The packaged library lists CUDA among its providers, but comes without the file that implements it.
    return { ...info, hasCuda: info.hasCuda && hasCuda };
  },
};

async function findLibrary(place: string): Promise<string | undefined> {
  if ((await kindOf(place)) === 'file') return place;
  for (const folder of ['.', 'lib', 'capi', 'onnxruntime/capi'].map((inner) => join(place, inner))) {
    const name = (await list(folder)).find((file) => LIBRARY.test(file));
    if (name) return join(folder, name);
  }
  return undefined;
}

/** pip puts NVIDIA's libraries in `nvidia/PACKAGE/lib`, where the dynamic linker does not look. */
async function pipCudaLibraries(nvidia: string): Promise<string[]> {
  const folders = (await list(nvidia)).map((name) => join(nvidia, name, 'lib'));
  const files = await Promise.all(
    folders.map(async (folder) => (await list(folder)).map((name) => join(folder, name))),
  );
  return CUDA_LIBRARIES.flatMap((name) => files.flat().filter((file) => basename(file).startsWith(`lib${name}.so.`)));
}
