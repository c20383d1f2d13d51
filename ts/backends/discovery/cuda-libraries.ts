import { basename, join } from 'node:path';
import { list } from '../../base/files.js';

/** NVIDIA's libraries, in dependency order. NVRTC opens its builtins by bare name when it first compiles a kernel. */
const NAMES = ['cudart', 'nvJitLink', 'nvrtc-builtins', 'nvrtc', 'cublasLt', 'cublas', 'curand', 'cufft', 'cudnn'];

/**
 * pip puts NVIDIA's libraries in `nvidia/PACKAGE/lib`, where the dynamic linker does not look, and counts on Python to
 * open them first. `library` is a runtime's, at `PACKAGE/FOLDER/FILE`.
 */
export async function pipCudaLibraries(library: string): Promise<string[]> {
  const nvidia = join(library, '../../../nvidia');
  const folders = (await list(nvidia)).map((name) => join(nvidia, name, 'lib'));
  const files = await Promise.all(
    folders.map(async (folder) => (await list(folder)).map((name) => join(folder, name))),
  );
  return NAMES.flatMap((name) => files.flat().filter((file) => basename(file).startsWith(`lib${name}.so.`)));
}
