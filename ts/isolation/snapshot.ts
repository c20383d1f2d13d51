/** A private copy of a version's folder, so that a worker that restarts serves the files that were loaded. */

import { constants, cp } from 'node:fs/promises';
import { join } from 'node:path';
import { kindOf } from '../files.js';
import type { OpenRequest } from '../models/backends/backend.js';
import { privatePlace } from '../models/private-weights.js';
import { Scratch } from '../scratch.js';

type Files = Pick<OpenRequest, 'source' | 'files'>;

export interface Snapshot {
  scratch: Scratch;
  /** The request's, in the copy. */
  files: Files;
  /** Makes JSON name the user's files again. */
  relabel(json: string): string;
}

export async function takeSnapshot({ folder, version, source, files }: OpenRequest): Promise<Snapshot> {
  const original = join(folder, version);
  const scratch = await Scratch.create(privatePlace());
  const copy = join(scratch.path, version);
  // Only ONNX names the other files that it needs. A broken link is no file.
  const needed =
    files.every(({ weights }) => weights) && files.flatMap(({ path, onnx, weights = [] }) => [path, onnx, ...weights]);
  const filter = async (path: string) => {
    const kind = await kindOf(path);
    return kind === 'folder' || (kind === 'file' && (!needed || needed.includes(path)));
  };
  try {
    await cp(original, copy, { recursive: true, dereference: true, filter, mode: constants.COPYFILE_FICLONE });
  } catch (error) {
    await scratch.remove();
    throw scratch.explain(error);
  }
  const move = (path: string) => copy + path.slice(original.length);
  const escaped = (path: string) => JSON.stringify(path).slice(1, -1);
  return {
    scratch,
    files: {
      source: { ...source, instances: source.instances.map((it) => ({ ...it, file: move(it.file) })) },
      files: files.map((it) => ({
        ...it,
        path: move(it.path),
        onnx: it.onnx && move(it.onnx),
        weights: it.weights?.map(move),
      })),
    },
    relabel: (json) => json.split(escaped(copy)).join(escaped(original)),
  };
}
