/** The language model that the benchmarks, the soak and the tests generate with. */

import { execFile } from 'node:child_process';
import { existsSync } from 'node:fs';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { installFolder } from '../ts/backends/llama/release.js';
import { NEREID_MAIN } from './command.js';
import { CACHE } from './download.js';
import { torchEnvironment } from './python.js';

const CHAT_MODEL = 'HuggingFaceTB/SmolLM2-135M-Instruct';

/**
 * The path of the model's GGUF file, which `nereid pull` makes once. Without `quantization`, it has 16 bits. llama.cpp is
 * installed too.
 */
export async function chatModelFile(quantization?: string): Promise<string> {
  const nereid = (args: string[], env = {}) =>
    promisify(execFile)(process.execPath, [NEREID_MAIN, ...args], { env: { ...process.env, ...env } });
  const repository = join(CACHE, 'models/gguf');
  const name = `smol-${quantization ?? '16'}`;
  const file = join(repository, name, '1/model.gguf');
  if (!existsSync(installFolder())) await nereid(['install', 'llama']);
  if (existsSync(file)) return file;
  const flags = [
    `--model-repository=${repository}`,
    `--name=${name}`,
    ...(quantization ? [`--quantization=${quantization}`] : []),
  ];
  await nereid(['pull', CHAT_MODEL, ...flags], { VIRTUAL_ENV: await torchEnvironment() });
  return file;
}
