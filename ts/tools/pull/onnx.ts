/** The ONNX file of a repository on the hub: which one, and fetching it with its external weights. */

import { join, posix } from 'node:path';
import { findProblem, wrongKind } from '../../backends/formats.js';
import { inspectFile, onnxGraphOf } from '../../backends/model-file.js';
import { invalid, NereidError } from '../../base/errors.js';
import { staysWithin } from '../../base/files.js';
import type { Signature } from '../../native/addon.js';
import { resolveOptions } from '../../options/options.js';
import { withEngine } from '../../server/create.js';
import type { RemoteFile } from './download.js';
import type { DownloadProgressCallback, Snapshot } from './snapshot.js';

const USUAL_PATHS = ['onnx/model.onnx', 'model.onnx'];

/** Chooses the ONNX file to pull. `wanted` is a path, or a name that only one file has. */
export function chooseOnnx({ id, files }: Snapshot, wanted: string | undefined): RemoteFile {
  const all = [...files.values()].filter(({ path }) => path.endsWith('.onnx'));
  if (all.length === 0) {
    const name = posix.basename(id);
    const fix = `look for a conversion of it, such as onnx-community/${name}-ONNX or Xenova/${name}`;
    throw new NereidError('NOT_FOUND', `${id} has no ONNX file; ${fix}`);
  }
  const exact = (wanted ? [wanted] : USUAL_PATHS).flatMap((path) => all.filter((file) => file.path === path));
  const loose = wanted ? all.filter(({ path }) => posix.basename(path) === wanted) : all;
  const chosen = exact[0] ?? (loose.length === 1 ? loose[0] : undefined);
  if (chosen) return chosen;
  const problem = wanted && loose.length === 0 ? `has no ${wanted}` : 'has several ONNX files';
  throw invalid(`${id} ${problem}; pass --file with one of: ${all.map(({ path }) => path).join(', ')}`);
}

/** Saves the file as model.onnx in `folder`, with its external weights, and returns its tensors. */
export async function fetchOnnx(
  snapshot: Snapshot,
  file: RemoteFile,
  folder: string,
  progress: DownloadProgressCallback,
): Promise<Signature> {
  const path = join(folder, 'model.onnx');
  await snapshot.save(file, path, progress);
  const { signature, externalFiles } = await withEngine(resolveOptions({}), async (engine) => {
    const inspection = await inspectFile(engine, path);
    if (inspection.kind === 'onnx' && !inspection.damage) return onnxGraphOf(inspection);
    const { message } = findProblem(inspection, file.path) ?? wrongKind(inspection, file.path, 'onnx');
    throw invalid(`${message}; pull another --file or --revision`);
  });
  for (const name of new Set(Object.keys(externalFiles).map((written) => posix.normalize(written)))) {
    if (!staysWithin(name) || name === 'model.onnx')
      throw invalid(`${file.path} keeps its weights in '${name}', which cannot go in its folder; pull another --file`);
    const weights = snapshot.files.get(posix.join(posix.dirname(file.path), name));
    if (!weights)
      throw invalid(`${file.path} keeps its weights in ${name}, which ${snapshot.id} lacks; pull another --file`);
    await snapshot.save(weights, join(folder, name), progress);
  }
  return signature;
}
