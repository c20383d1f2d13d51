/** Keeps a loaded ONNX model's external weights safe from later writes to their files. */

import { constants, copyFile, mkdir } from 'node:fs/promises';
import { dirname, join, relative } from 'node:path';
import type { ModelSource } from '../native/addon.js';
import { type Place, temporaryPlace, withScratch } from '../scratch.js';
import type { OpenRequest } from './backends/backend.js';

export const MAP_WEIGHTS = 'nereid.map_weights';

export function privatePlace(): Place {
  const { parent, elsewhere } = temporaryPlace();
  return { parent, elsewhere: `${elsewhere}, or set the parameter ${MAP_WEIGHTS} to "true"` };
}

/**
 * ONNX Runtime maps external weights, so it would follow a file that is overwritten, and get SIGBUS from one that
 * shrinks. Handing it the bytes instead leaves those of subgraphs mapped. So `open` is given copies, which are unlinked
 * once it has mapped them.
 */
export async function withPrivateWeights<T>(
  { source, files }: Pick<OpenRequest, 'source' | 'files'>,
  open: (source: ModelSource) => Promise<T>,
): Promise<T> {
  const external = new Map(files.flatMap(({ path, weights = [] }) => (weights.length > 0 ? [[path, weights]] : [])));
  if (external.size === 0) return open(source);
  return withScratch(privatePlace(), async (scratch) => {
    const copies = new Map<string, string>();
    for (const [path, weights] of external) {
      const folder = join(scratch.path, String(copies.size));
      const copyOf = (file: string) => join(folder, relative(dirname(path), file));
      for (const file of new Set([path, ...weights])) {
        await mkdir(dirname(copyOf(file)), { recursive: true });
        await copyFile(file, copyOf(file), constants.COPYFILE_FICLONE);
      }
      copies.set(path, copyOf(path));
    }
    const instances = source.instances.map((it) => ({ ...it, file: copies.get(it.file) ?? it.file }));
    return open({ ...source, instances }).catch((error: Error) => {
      for (const [path, copy] of copies) error.message = error.message.split(dirname(copy)).join(dirname(path));
      throw error;
    });
  });
}
