/** Finds a version's model file, and checks what it really is before a runtime sees a byte. */

import { stat } from 'node:fs/promises';
import { basename, dirname, join, parse } from 'node:path';
import type { DiagnosticCollector, Location } from '../base/diagnostic.js';
import { NereidError } from '../base/errors.js';
import { kindOf, list, staysWithin } from '../base/files.js';
import { DEFAULT_FILES } from '../config/platforms.js';
import type { Inspection, OnnxInspection, Signature } from '../native/addon.js';
import type { Engine } from '../native/engine.js';
import { findFile } from '../repository/files.js';
import { findStrays, moveFix } from '../repository/layout.js';
import { isPickleName, PICKLE_DESCRIPTION, PICKLE_FIX } from '../repository/pickles.js';
import { findProblem, type ModelFileFormat, type ModelFileProblem, wrongKind } from './formats.js';

export interface InspectedModelFile {
  path: string;
  inspection: Inspection;
  /** The path of an ONNX file that TensorRT can build from: this file itself, or one beside it. */
  onnx?: string | undefined;
  /** The signature of an ONNX file. */
  signature?: Signature | undefined;
  /** The paths of an ONNX file's external weights. */
  weights?: string[] | undefined;
  /** An operator in an ONNX file that request data can make crash the process, such as an integer division. */
  trap?: string | undefined;
}

export interface ModelFileQuery {
  folder: string;
  name: string;
  /** Where the config names the file. */
  place: Location | undefined;
  /** The kinds of file that the backend serves. With `unknown`, an unrecognized file is left to its runtime. */
  kinds: readonly [ModelFileFormat, ...ModelFileFormat[]];
}

export function inspectFile(engine: Engine, path: string): Promise<Inspection> {
  return engine.inspection.inspect(path);
}

/** What the inspection of an ONNX file found in its graph. Throws if the graph could not be read. */
export function onnxGraphOf({ onnx }: Inspection): OnnxInspection {
  if (onnx) return onnx;
  throw new NereidError('INVALID_ARG', 'its graph is damaged, and cannot be read', { reason: 'graph-damaged' });
}

/** An inspected ONNX model's tensors, the paths of its external weights, and what is wrong with those. */
export async function checkOnnx(
  inspection: Inspection,
  path: string,
): Promise<{ signature: Signature; weights: string[]; problems: ModelFileProblem[]; trap: string | undefined }> {
  const { signature, externalFiles, trap } = onnxGraphOf(inspection);
  const names = Object.keys(externalFiles).sort();
  const problems: ModelFileProblem[] = [];
  for (const name of names) {
    // Not every runtime checks this. It comes before `stat`, so that an uploader cannot learn other files' sizes.
    if (!staysWithin(name)) {
      const fix = 'export it again, with its weights beside it';
      problems.push({ message: `its weights are in ${name}, which is outside its folder`, fix });
      continue;
    }
    const found = await stat(join(dirname(path), name)).catch(() => undefined);
    const needed = externalFiles[name] ?? 0;
    if (found && found.size >= needed) continue;
    const fault = found ? `is cut off: it has ${found.size} of ${needed} bytes` : 'is not beside it';
    // Match only the exact name, since another model's weights might load without an error.
    const strays = found ? [] : await findStrays(dirname(path), [(other) => other === basename(name)]);
    problems.push({
      message: `its weights are in ${name}, which ${fault}`,
      fix: (await moveFix(strays, () => join(dirname(path), name))) ?? 'copy that file along with the model',
    });
  }
  return { signature, weights: names.map((name) => join(dirname(path), name)), problems, trap };
}

export async function findModelFile(
  engine: Engine,
  request: ModelFileQuery,
  report: DiagnosticCollector,
): Promise<InspectedModelFile | undefined> {
  const { folder, name, place, kinds } = request;
  const names = await list(folder);
  const buildsFromOnnx = kinds[0] === 'tensorrt_plan';
  const beside = buildsFromOnnx
    ? [`${parse(name).name}.onnx`, 'model.onnx'].find((other) => names.includes(other))
    : undefined;
  const otherModel = DEFAULT_FILES.find((other) => names.includes(other));
  const isAbsent = (await kindOf(join(folder, name))) === 'missing';

  if (isAbsent && !beside && otherModel && otherModel !== name) {
    const inspection = await inspectFile(engine, await withinFolder(join(folder, otherModel))).catch(() => undefined);
    if (inspection && !kinds.includes(inspection.kind) && !findProblem(inspection, otherModel)) {
      const { message, fix } = wrongKind(inspection, otherModel, kinds[0]);
      return report.error(
        'wrong-format',
        { file: join(folder, otherModel) },
        `there is no ${name}, and ${message}`,
        fix,
      );
    }
  }
  const pickle = isAbsent && !beside && !otherModel && names.find(isPickleName);
  if (pickle) {
    const problem = `there is no ${name}, and ${pickle} is ${PICKLE_DESCRIPTION}`;
    return report.error('wrong-format', { file: join(folder, pickle) }, problem, PICKLE_FIX);
  }
  const chosen = isAbsent ? (beside ?? name) : name;
  const found = await findFile(folder, chosen, place, report);
  const inner = found && (await withinFolder(found));
  const path = inner && (await findFile(dirname(inner), basename(inner), place, report));
  if (!path) return undefined;
  const inspection = await inspectFile(engine, path);
  const onnx = inspection.kind === 'onnx' ? path : beside && (await withinFolder(join(folder, beside)));
  if (kinds.includes(inspection.kind) && !inspection.damage) {
    // If the graph cannot be read here, the runtime will report why.
    const contents = inspection.onnx && (await checkOnnx(inspection, path));
    for (const { message, fix } of contents?.problems ?? []) report.error('missing-file', { file: path }, message, fix);
    return { path, inspection, onnx, signature: contents?.signature, weights: contents?.weights, trap: contents?.trap };
  }

  const { message, fix } = findProblem(inspection, chosen) ?? wrongKind(inspection, chosen, kinds[0]);
  if (!beside || beside === chosen) return report.error('wrong-format', { file: path }, message, fix);
  report.warning(
    'stale-plan',
    { file: path },
    `${message}, so an engine is built from ${beside}`,
    'replace or remove it',
  );
  return findModelFile(engine, { ...request, name: beside }, report);
}

/** The main file of a model that is a folder, as a SavedModel is and an ONNX model with external weights may be. */
export async function withinFolder(path: string): Promise<string> {
  if ((await kindOf(path)) !== 'folder') return path;
  const isSavedModel = /saved_?model\/*$/.test(path) || (await list(path)).includes('saved_model.pb');
  return join(path, isSavedModel ? 'saved_model.pb' : 'model.onnx');
}
