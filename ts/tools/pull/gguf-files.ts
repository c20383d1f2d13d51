/** Chooses which of a source's GGUF files to pull. */

import { posix } from 'node:path';
import { ggufParts } from '../../backends/llama/gguf.js';
import { invalid, NereidError } from '../../base/errors.js';
import type { ModelSource, SourceFile } from './source.js';

export interface GgufChoice {
  file?: string | undefined;
  quantization?: string | undefined;
}

/** The most precise first, as for a conversion, and then what most publishers recommend. */
const DEFAULT_QUANTIZATIONS = ['BF16', 'F16', 'Q8_0', 'Q4_K_M'];

/** The first file of each GGUF model in `source`. Projectors for images and importance matrices are no models. */
export function listGgufModels(source: ModelSource): string[] {
  const isModel = (path: string) => path.endsWith('.gguf') && !/mmproj|imatrix\.gguf$/i.test(posix.basename(path));
  return [...source.files.keys()].filter((path) => isModel(path) && ggufParts(path)[0] === path);
}

/** The paths among `models` whose names have the quantization as a word, as `Qwen3-Q4_K_M.gguf` does. */
export function withQuantization(models: string[], quantization: string): string[] {
  const words = (path: string) => path.toUpperCase().split(/[-./]/);
  return models.filter((path) => words(path).includes(quantization.toUpperCase()));
}

/** Returns the chosen model's files, from its first part. */
export function chooseGguf(source: ModelSource, { file, quantization }: GgufChoice): SourceFile[] {
  const { id, files } = source;
  const models = listGgufModels(source);
  const named = [...files.keys()].filter((path) => path === file || posix.basename(path) === file);
  const byDefault = DEFAULT_QUANTIZATIONS.map((name) => withQuantization(models, name)).find(
    ({ length }) => length > 0,
  );
  const [chosen, another] = file
    ? named
    : quantization
      ? withQuantization(models, quantization)
      : (byDefault ?? models);
  if (!chosen || another) {
    const problem = chosen ? 'has several GGUF files that would do' : `has no GGUF file for ${file ?? quantization}`;
    throw invalid(`${id} ${problem}; pass --file with one of ${models.join(', ')}`);
  }
  return ggufParts(chosen).map((path) => {
    const part = files.get(path);
    if (part) return part;
    throw new NereidError('NOT_FOUND', `${id} lacks ${path}, a part of ${chosen}; pull a complete copy`);
  });
}
