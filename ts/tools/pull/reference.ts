/** Decides whether a model is run in its own library, and with which Python and weights. */

import { join } from 'node:path';
import { codeOf, invalid, messageOf } from '../../base/errors.js';
import { STEP_FILES } from '../../config/platforms.js';
import { findPython, installPython, type PythonPackage } from '../python-environment.js';
import { type LibraryRun, type Reference, refuseRemoteCode, runLibrary, transformerFolder } from './library.js';
import { mustExportPooling } from './read-spec.js';
import type { Survey } from './survey.js';
import { findTokenizerSettings, usesTimm } from './transformers.js';

export const COMPARE_MODES = ['auto', 'always', 'never'] as const;

export interface ReferenceOptions extends Pick<LibraryRun, 'signal' | 'step'> {
  /** With `auto`, a model's own ONNX file is compared only if that takes no install and no other repository. */
  compare?: (typeof COMPARE_MODES)[number];
  trustRemoteCode?: boolean;
  inform(message: string): void;
}

/** The library's answers, or why there are none. */
export type ReferenceResult = Reference | { skipped: string };

/** Gets the library's answers. A model without an ONNX file is also exported, to `exported`. */
export async function obtainReference(
  survey: Survey,
  options: ReferenceOptions,
  { work, exported }: { work: string; exported: string },
): Promise<ReferenceResult> {
  const { id, onnx, kind, task, config, modules, configFinder } = survey;
  const { compare = 'auto', trustRemoteCode = false, signal, step } = options;
  if (onnx && compare === 'never') return { skipped: '--compare=never was passed' };
  const isRequired = !onnx || compare === 'always';
  const skip = (reason: string) => {
    if (isRequired) throw invalid(`${id} cannot be compared, since ${reason}; leave out --compare=always`);
    return { skipped: reason };
  };
  if (!kind || (onnx && task === 'raw')) return skip('its outputs are raw tensors');

  const folder = transformerFolder(modules);
  const hasWeights = survey.source.findWeights(folder) !== undefined;
  const source = hasWeights ? survey.source : await configFinder.original();
  if (!source?.findWeights(folder)) return skip('it has no PyTorch weights');
  if (!hasWeights && !isRequired) return skip(`that takes the weights of ${source.id}; pass --compare=always for it`);

  try {
    if (!trustRemoteCode) {
      const preprocessor = survey.isImage ? STEP_FILES.image : 'tokenizer_config.json';
      refuseRemoteCode(source.id, [config, await configFinder.readObject(preprocessor)], modules);
    }
    const uses: PythonPackage[] = ['torch', 'transformers', 'pillow'];
    if (!onnx) uses.push('onnx', 'onnxscript');
    if (task !== 'raw' && (kind === 'embedding' || kind === 'cross-encoder')) uses.push('sentence-transformers');
    if (usesTimm(config)) uses.push('timm', 'torchvision');
    const python = (await findPython(uses)) ?? (isRequired ? await installPython(uses, options) : undefined);
    if (!python) return skip('no Python here has that library; pass --compare=always to install it');
    return await runLibrary({
      python,
      source,
      modules,
      kind,
      isRaw: task === 'raw',
      exportsPooling: await mustExportPooling(survey),
      positions: findTokenizerSettings(config, {}, {}).maxLength,
      trustRemoteCode,
      folder: join(work, 'model'),
      output: onnx ? undefined : exported,
      signal,
      step,
    });
  } catch (error) {
    // An ONNX file may serve well though its library cannot run the weights beside it.
    if (isRequired || codeOf(error) !== 'UNSUPPORTED') throw error;
    return { skipped: messageOf(error) };
  }
}
