/** Reads and stores the config and files that are uploaded with a load request. */

import { mkdir, writeFile } from 'node:fs/promises';
import { dirname, join, normalize } from 'node:path';
import { failedToPoll, invalid, messageOf, NereidError } from '../../base/errors.js';
import { staysWithin } from '../../base/files.js';
import { lackOfRoom } from '../../base/full-disk.js';
import { isRecord, show } from '../../base/rules.js';
import { ScratchFolder, temporaryPlace } from '../../repository/scratch.js';
import type { TemporaryFolder } from '../../repository/storage/folder.js';

/** A config and files that come with a load request, and replace the repository's. */
export interface LoadOverrides {
  /** The model's config, in JSON. */
  config?: string | undefined;
  files?: Readonly<Record<string, Uint8Array>> | undefined;
}

/** Reads the `parameters` of a load request, in which files are base64 unless they came over gRPC. */
export function readOverrides(parameters: unknown): LoadOverrides {
  if (!isRecord(parameters)) throw invalid(`'parameters' must be an object, got ${show(parameters)}`);
  const files: Record<string, Uint8Array> = Object.create(null);
  for (const [key, value] of Object.entries(parameters)) {
    if (key !== 'config' && !key.startsWith('file:'))
      throw invalid(`unknown load parameter ${show(key)}; expected config, or file:PATH`);
    // As in Triton, `file:/1/model.py` is within the model's folder too.
    const path = key.replace(/^file:\/?/, '');
    if (key !== 'config' && value instanceof ArrayBuffer) {
      files[path] = new Uint8Array(value);
      continue;
    }
    if (typeof value !== 'string')
      throw invalid(`load parameter ${show(key)} must be a string of ${key === 'config' ? 'JSON' : 'base64'}`);
    if (key === 'config') continue;
    // Node's decoder would silently skip the characters that are not base64.
    if (/[^\w+/=\s-]/.test(value)) throw invalid(`load parameter ${show(key)} is not base64`);
    files[path] = Buffer.from(value, 'base64');
  }
  return { config: (parameters.config as string | undefined) || undefined, files };
}

/**
 * Writes uploaded files to a private folder. Keep it while the model serves, since its code may read it or be
 * restarted.
 */
export async function storeFiles(model: string, files: Readonly<Record<string, Uint8Array>>): Promise<TemporaryFolder> {
  for (const name of Object.keys(files)) {
    if (!staysWithin(name) || /^\.$|\/$/.test(normalize(name)))
      throw invalid(`file ${show(name)} must be a path within the model's folder, such as 1/model.onnx`);
  }
  const scratch = await ScratchFolder.create(temporaryPlace());
  const path = join(scratch.path, 'model');
  for (const [name, bytes] of Object.entries(files)) {
    try {
      await mkdir(dirname(join(path, name)), { recursive: true });
      await writeFile(join(path, name), bytes);
    } catch (error) {
      await scratch.remove();
      if (lackOfRoom(error)) throw scratch.explain(error);
      throw new NereidError(
        'INTERNAL',
        `${failedToPoll(model)}: file ${show(name)} cannot be stored: ${messageOf(error)}`,
      );
    }
  }
  return { path, remove: () => scratch.remove() };
}
