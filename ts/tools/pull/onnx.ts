/** The ONNX file of a model: which one, and fetching it with its external weights. */

import { join, posix } from 'node:path';
import { findProblem, wrongKind } from '../../backends/formats.js';
import { inspectFile, onnxGraphOf } from '../../backends/model-file.js';
import { invalid } from '../../base/errors.js';
import { staysWithin } from '../../base/files.js';
import type { OnnxInspection } from '../../native/addon.js';
import { resolveOptions } from '../../options/options.js';
import { withEngine } from '../../server/create.js';
import type { ModelSource, SourceFile } from './source.js';

const USUAL_PATHS = ['onnx/model.onnx', 'model.onnx'];

/** Chooses the ONNX file to pull, or returns why none can be. `wanted` is a path, or a name that only one file has. */
export function chooseOnnx({ id, files }: ModelSource, wanted: string | undefined): SourceFile | Error {
  const all = [...files.values()].filter(({ path }) => path.endsWith('.onnx'));
  if (all.length === 0) return invalid(`${id} has no ONNX file; leave out --file, and one is exported`);
  const exact = (wanted ? [wanted] : USUAL_PATHS).flatMap((path) => all.filter((file) => file.path === path));
  const loose = wanted ? all.filter(({ path }) => posix.basename(path) === wanted) : all;
  const chosen = exact[0] ?? (loose.length === 1 ? loose[0] : undefined);
  if (chosen) return chosen;
  const problem = wanted && loose.length === 0 ? `has no ${wanted}` : 'has several ONNX files';
  return invalid(`${id} ${problem}; pass --file with one of: ${all.map(({ path }) => path).join(', ')}`);
}

/** Saves the file as model.onnx in `folder`, with its external weights, and returns what its graph says. */
export async function fetchOnnx(source: ModelSource, file: SourceFile, folder: string): Promise<OnnxInspection> {
  const path = join(folder, 'model.onnx');
  await source.save(file, path);
  const graph = await withEngine(resolveOptions({}), async (engine) => {
    const inspection = await inspectFile(engine, path);
    if (inspection.kind === 'onnx' && !inspection.damage) return onnxGraphOf(inspection);
    const { message } = findProblem(inspection, file.path) ?? wrongKind(inspection, file.path, 'onnx');
    throw invalid(`${message}; pull another --file or --revision`);
  });
  for (const name of new Set(Object.keys(graph.externalFiles).map((written) => posix.normalize(written)))) {
    if (!staysWithin(name) || name === 'model.onnx')
      throw invalid(`${file.path} keeps its weights in '${name}', which cannot go in its folder; pull another --file`);
    const weights = source.files.get(posix.join(posix.dirname(file.path), name));
    if (!weights)
      throw invalid(`${file.path} keeps its weights in ${name}, which ${source.id} lacks; pull another --file`);
    await source.save(weights, join(folder, name));
  }
  return graph;
}
