import { existsSync } from 'node:fs';
import { mkdir, rename, writeFile } from 'node:fs/promises';
import { homedir } from 'node:os';
import { dirname, join } from 'node:path';

/** The folder, outside the checkout, that caches whatever is slow to fetch or build. */
export const CACHE = join(process.env.XDG_CACHE_HOME || join(homedir(), '.cache'), 'nereid-dev');

/** The local path of a file of a Hugging Face model, which is fetched once. */
export async function download(model: string, file: string): Promise<string> {
  const path = join(CACHE, 'models', model, file);
  if (existsSync(path)) return path;
  const url = `${process.env.HF_ENDPOINT || 'https://huggingface.co'}/${model}/resolve/main/${file}`;
  const response = await fetch(url);
  if (!response.ok) throw new Error(`${url} answered ${response.status}`);
  await mkdir(dirname(path), { recursive: true });
  await writeFile(`${path}.${process.pid}`, new Uint8Array(await response.arrayBuffer()));
  await rename(`${path}.${process.pid}`, path);
  return path;
}
