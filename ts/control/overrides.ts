/** Configs and files that come with a load request, in place of the repository's. */

import { mkdir, mkdtemp, rm, writeFile } from 'node:fs/promises';
import { dirname, join, normalize } from 'node:path';
import { invalid, messageOf } from '../errors.js';
import { uploadPrefix } from '../repository/uploads.js';
import { isRecord, show } from '../rules.js';

export interface Overrides {
  /** JSON. */
  config?: string | undefined;
  files?: Readonly<Record<string, Uint8Array>> | undefined;
}

/** From the `parameters` of the load API, where files are base64 unless they came over gRPC. */
export function readOverrides(parameters: unknown): Overrides {
  if (!isRecord(parameters)) throw invalid(`'parameters' must be an object, got ${show(parameters)}`);
  const files: Record<string, Uint8Array> = Object.create(null);
  for (const [key, value] of Object.entries(parameters)) {
    if (key !== 'config' && !key.startsWith('file:'))
      throw invalid(`unknown load parameter ${show(key)}; expected config, or file:PATH`);
    if (key !== 'config' && value instanceof ArrayBuffer) {
      files[key.slice('file:'.length)] = new Uint8Array(value);
      continue;
    }
    if (typeof value !== 'string')
      throw invalid(`load parameter ${show(key)} must be a string of ${key === 'config' ? 'JSON' : 'base64'}`);
    if (key === 'config') continue;
    // Node's decoder would skip what is not base64.
    if (/[^\w+/=\s-]/.test(value)) throw invalid(`load parameter ${show(key)} is not base64`);
    files[key.slice('file:'.length)] = Buffer.from(value, 'base64');
  }
  return { config: (parameters.config as string | undefined) || undefined, files };
}

/** Runs `use` with a private folder of the files. The runtimes have what they need of it once a model has loaded. */
export async function withFolder<T>(
  files: Record<string, Uint8Array>,
  use: (folder: string) => Promise<T>,
): Promise<T> {
  for (const path of Object.keys(files)) {
    if (/^(\/|\.\.?(\/|$))|\/$|\0/.test(normalize(path)))
      throw invalid(`file ${show(path)} must be a path within the model's folder, such as 1/model.onnx`);
  }
  const folder = await mkdtemp(uploadPrefix());
  try {
    for (const [path, bytes] of Object.entries(files)) {
      await mkdir(dirname(join(folder, path)), { recursive: true })
        .then(() => writeFile(join(folder, path), bytes))
        .catch((error) => Promise.reject(invalid(`file ${show(path)} cannot be stored: ${messageOf(error)}`)));
    }
    return await use(folder);
  } finally {
    await rm(folder, { recursive: true, force: true });
  }
}
