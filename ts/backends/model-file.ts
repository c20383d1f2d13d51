/** Finds a version's model file, and checks what it really is before a runtime sees a byte. */

import { stat } from 'node:fs/promises';
import { basename, dirname, join, parse } from 'node:path';
import type { Location, Report } from '../base/diagnostic.js';
import { kindOf, list, staysWithin } from '../base/files.js';
import { DEFAULT_FILES } from '../config/platforms.js';
import type { Inspection, Signature } from '../native/addon.js';
import type { Engine } from '../native/engine.js';
import { findFile } from '../repository/files.js';
import { findStrays, moveFix } from '../repository/layout.js';
import { type FileKind, findProblem, type Problem, wrongKind } from './formats.js';

export interface ModelFile {
  path: string;
  inspection: Inspection;
  /** ONNX to build it from: the file itself, or one beside it. */
  onnx?: string | undefined;
  /** Of a file that is ONNX. */
  signature?: Signature | undefined;
  /** The paths of an ONNX file's external weights. */
  weights?: string[] | undefined;
  /** An operator of such a file that a caller's values can make trap. */
  trap?: string | undefined;
}

export interface FileRequest {
  folder: string;
  name: string;
  /** Where the config names the file. */
  place: Location | undefined;
  /** What the backend serves. Files of no known kind are left to its runtime if `unknown` is among them. */
  kinds: readonly [FileKind, ...FileKind[]];
}

export function inspectFile(engine: Engine, path: string): Promise<Inspection> {
  return engine.inspection.inspect(path);
}

/** An ONNX model's tensors, the paths of its external weights, and what is wrong with those. */
export async function readOnnx(
  engine: Engine,
  path: string,
): Promise<{ signature: Signature; weights: string[]; problems: Problem[]; trap: string | undefined }> {
  const { signature, externalFiles, trap } = await engine.inspection.readOnnx(path);
  const names = Object.keys(externalFiles).sort();
  const problems: Problem[] = [];
  for (const name of names) {
    // Not every runtime checks this, and the file's size is not for the model's sender to learn.
    if (!staysWithin(name)) {
      const fix = 'export it again, with its weights beside it';
      problems.push({ message: `its weights are in ${name}, which is outside its folder`, fix });
      continue;
    }
    const [found, needed = 0] = [await stat(join(dirname(path), name)).catch(() => undefined), externalFiles[name]];
    if (found && found.size >= needed) continue;
    const fault = found ? `is cut off: it has ${found.size} of ${needed} bytes` : 'is not beside it';
    // By their very name, since another model's weights might load too.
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
  request: FileRequest,
  report: Report,
): Promise<ModelFile | undefined> {
  const { folder, name, place, kinds } = request;
  const names = await list(folder);
  const buildsFromOnnx = kinds[0] === 'tensorrt_plan';
  const beside = buildsFromOnnx
    ? [`${parse(name).name}.onnx`, 'model.onnx'].find((other) => names.includes(other))
    : undefined;
  const stranger = DEFAULT_FILES.find((other) => names.includes(other));
  const isAbsent = (await kindOf(join(folder, name))) === 'missing';

  if (isAbsent && !beside && stranger && stranger !== name) {
    const inspection = await inspectFile(engine, await withinFolder(join(folder, stranger))).catch(() => undefined);
    if (inspection && !kinds.includes(inspection.kind) && !findProblem(inspection, stranger)) {
      const { message, fix } = wrongKind(inspection, stranger, kinds[0]);
      return report.error('wrong-format', { file: join(folder, stranger) }, `there is no ${name}, and ${message}`, fix);
    }
  }
  const chosen = isAbsent ? (beside ?? name) : name;
  const found = await findFile(folder, chosen, place, report);
  const inner = found && (await withinFolder(found));
  const path = inner && (await findFile(dirname(inner), basename(inner), place, report));
  if (!path) return undefined;
  const inspection = await inspectFile(engine, path);
  const onnx = inspection.kind === 'onnx' ? path : beside && (await withinFolder(join(folder, beside)));
  if (kinds.includes(inspection.kind) && !inspection.damage) {
    // What this cannot read, the runtime will explain.
    const contents = inspection.kind === 'onnx' ? await readOnnx(engine, path).catch(() => undefined) : undefined;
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

/** A SavedModel is a folder, and an ONNX model with external weights may be. */
export async function withinFolder(path: string): Promise<string> {
  if ((await kindOf(path)) !== 'folder') return path;
  const isSavedModel = /saved_?model\/*$/.test(path) || (await list(path)).includes('saved_model.pb');
  return join(path, isSavedModel ? 'saved_model.pb' : 'model.onnx');
}
