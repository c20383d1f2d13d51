/** Gives a runtime a private copy of a model's files, so that later writes to them change nothing. */

import { constants, copyFile, cp, mkdir } from 'node:fs/promises';
import { dirname, join, relative } from 'node:path';
import { kindOf } from '../base/files.js';
import type { InstanceFilesAndDevices } from '../native/addon.js';
import { ScratchFolder, temporaryPlace } from '../repository/scratch.js';
import type { OpenModelRequest } from './backend.js';

export const MAP_WEIGHTS = 'nereid.map_weights';

/** A private copy of a model's files. */
export interface ModelFilesSnapshot {
  scratch: ScratchFolder;
  /** The request's `source` and `files`, with their paths in the copy. */
  files: Pick<OpenModelRequest, 'source' | 'files'>;
  /** Replaces the copy's paths in a JSON text with the paths of the user's files. */
  relabel(json: string): string;
}

export async function takeSnapshot(request: OpenModelRequest): Promise<ModelFilesSnapshot> {
  const { folder, version, source, files } = request;
  const { parent, elsewhere } = temporaryPlace();
  const scratch = await ScratchFolder.create({
    parent,
    elsewhere: `${elsewhere}, or set the parameter ${MAP_WEIGHTS} to "true"`,
  });
  const move = (path: string) => join(scratch.path, relative(folder, path));
  try {
    await copyFiles(request, move);
  } catch (error) {
    await scratch.remove();
    throw scratch.explain(error);
  }
  const original = join(folder, version);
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
    relabel: (json) => json.split(escaped(move(original))).join(escaped(original)),
  };
}

async function copyFiles({ folder, version, files }: OpenModelRequest, move: (path: string) => string): Promise<void> {
  const original = join(folder, version);
  const mode = constants.COPYFILE_FICLONE;
  // Only ONNX lists the other files that it needs, so for any other format the whole version folder is copied.
  if (files.some(({ weights }) => !weights)) {
    // Skip broken links.
    const filter = async (path: string) => (await kindOf(path)) !== 'missing';
    return cp(original, move(original), { recursive: true, dereference: true, filter, mode });
  }
  for (const file of new Set(files.flatMap(({ path, onnx = path, weights = [] }) => [path, onnx, ...weights]))) {
    await mkdir(dirname(move(file)), { recursive: true });
    await copyFile(file, move(file), mode);
  }
}

/**
 * ONNX Runtime maps external weights, so it would follow a file that is overwritten, and get SIGBUS from one that
 * shrinks. Handing it the bytes instead leaves those of subgraphs mapped. So `open` is given copies, which are unlinked
 * once it has mapped them.
 */
export async function withPrivateWeights<T>(
  request: OpenModelRequest,
  open: (source: InstanceFilesAndDevices) => Promise<T>,
): Promise<T> {
  if (request.isPrivate || !request.files.some(({ weights }) => weights?.length)) return open(request.source);
  const { scratch, files, relabel } = await takeSnapshot(request);
  try {
    return await open(files.source);
  } catch (error) {
    if (error instanceof Error) error.message = JSON.parse(relabel(JSON.stringify(error.message)));
    throw error;
  } finally {
    await scratch.remove();
  }
}
