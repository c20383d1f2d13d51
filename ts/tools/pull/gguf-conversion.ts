/** Converts a language model's own weights to GGUF, with llama.cpp's converter. */

import { execFile } from 'node:child_process';
import { mkdir, rename, rm } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { promisify } from 'node:util';
import { installedParts } from '../../backends/llama/release.js';
import { NereidError } from '../../base/errors.js';
import { lackOfRoom } from '../../base/full-disk.js';
import type { Engine } from '../../native/engine.js';
import { findPython, installPython, type PythonPackage } from '../python-environment.js';
import { describeEnd, PYTHON_ENVIRONMENT, saveSmallFiles } from './library.js';
import type { ReferenceOptions } from './reference.js';
import type { ModelSource } from './source.js';

/** What the converter writes by itself. */
const PRECISIONS = ['F32', 'F16', 'BF16', 'Q8_0'];
/** What `quantize` in the bridge knows, besides. */
const QUANTIZED = ['Q6_K', 'Q5_K_M', 'Q5_K_S', 'Q4_K_M', 'Q4_K_S', 'Q4_0', 'Q3_K_L', 'Q3_K_M', 'Q2_K'];
export const CONVERTIBLE = [...PRECISIONS, ...QUANTIZED];

const PACKAGES: PythonPackage[] = ['torch', 'transformers', 'sentencepiece'];

export interface GgufConversion {
  source: ModelSource;
  /** One of `CONVERTIBLE`. Without it, the weights keep their own 16-bit type. */
  quantization: string | undefined;
  /** An engine in which llama.cpp is loaded. */
  engine: Engine;
  /** A folder for files that are not kept. */
  work: string;
  target: string;
}

export function converterPath(): string {
  return join(installedParts().source, 'convert_hf_to_gguf.py');
}

export async function convertToGguf(conversion: GgufConversion, options: ReferenceOptions): Promise<void> {
  const { source, quantization, engine, work, target } = conversion;
  const { signal, step, trustRemoteCode = false } = options;
  const python = (await findPython(PACKAGES)) ?? (await installPython(PACKAGES, options));
  const folder = join(work, 'model');
  const converted = join(work, 'converted.gguf');
  await saveSmallFiles(source, ['.'], folder, trustRemoteCode);
  for (const file of await source.listWeights('.')) await source.save(file, join(folder, file.path));

  step('converting the weights to GGUF');
  const isDirect = quantization !== undefined && PRECISIONS.includes(quantization);
  const type = isDirect ? quantization.toLowerCase() : 'auto';
  const args = ['-B', converterPath(), folder, `--outfile=${converted}`, `--outtype=${type}`];
  const env = { ...process.env, ...PYTHON_ENVIRONMENT, HF_MODULES_CACHE: join(folder, '.modules'), TMPDIR: work };
  await promisify(execFile)(python, args, { env, signal, maxBuffer: 256 << 20 }).catch((error) => {
    const log = String(error.stderr)
      .replaceAll(folder, source.id)
      .replaceAll(/^INFO:.*\n/gm, '');
    const ended = describeEnd(error.signal ?? `status ${error.code}`, log);
    // The scratch folder's owner words the error for a full disk.
    if (signal.aborted || lackOfRoom(log)) throw error;
    throw new NereidError('UNSUPPORTED', `llama.cpp cannot convert ${source.id}: its converter ${ended}`, {
      help: 'pull a GGUF repository of this model instead',
    });
  });
  await rm(folder, { recursive: true });
  await mkdir(dirname(target), { recursive: true });
  if (isDirect || !quantization) return rename(converted, target);
  step(`quantizing to ${quantization}`);
  await engine.runtimes.quantizeGguf(converted, target, quantization);
}
