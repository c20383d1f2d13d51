/** Caches what a Python script prints and writes, since importing torch or TensorFlow alone takes seconds. */

import { createHash } from 'node:crypto';
import { existsSync } from 'node:fs';
import { cp, mkdir, mkdtemp, readdir, readFile, rename, rm, stat, writeFile } from 'node:fs/promises';
import { cpus } from 'node:os';
import { basename, dirname, join } from 'node:path';
import { CACHE } from './download.js';
import { runPython } from './python.js';

/** The files in which the project's install scripts record what each Python environment holds. */
const REQUIREMENT_FILES = new Map([
  [join(CACHE, 'venv/bin/python'), join(CACHE, 'venv/requirements.installed')],
  [join(CACHE, 'frameworks/bin/python'), join(CACHE, 'frameworks/installed')],
]);

/**
 * Runs a script and returns what it printed, or repeats an earlier run from the cache. The script may write only in
 * `folder`, and a file that it reads from anywhere else must never change. Only the project's own environments are
 * cached, since another's packages are not known.
 */
export async function runPythonCached(
  python: string,
  script: string,
  args: (string | number)[],
  folder?: string,
): Promise<string> {
  const requirements = REQUIREMENT_FILES.get(python);
  if (!requirements) return runPython(python, script, ...args);

  const portableArgs = args.map((arg) => (folder ? String(arg).replaceAll(folder, '<folder>') : arg));
  // AOTInductor compiles for the processor that it runs on.
  const key = createHash('sha256').update(JSON.stringify([portableArgs, cpus()[0]?.model]));
  for (const file of [requirements, ...(await withLocalImports(script))]) key.update(await readFile(file));
  if (folder) {
    for (const path of await filesIn(folder)) key.update(path).update(await readFile(join(folder, path)));
  }
  const entry = join(CACHE, 'generated/v1', `${basename(script, '.py')}-${key.digest('hex').slice(0, 16)}`);

  if (existsSync(entry)) {
    if (folder) await cp(join(entry, 'files'), folder, { recursive: true });
    return readFile(join(entry, 'stdout'), 'utf8');
  }
  const stdout = await runPython(python, script, ...args);
  await store(entry, stdout, folder);
  return stdout;
}

/** The script, and the modules in its folder that it imports. */
async function withLocalImports(script: string): Promise<string[]> {
  const imports = (await readFile(script, 'utf8')).matchAll(/^(?:from|import) (\w+)/gm);
  const modules = [...imports].map(([, name]) => join(dirname(script), `${name}.py`));
  return [script, ...modules.filter((file) => existsSync(file))];
}

export async function filesIn(folder: string): Promise<string[]> {
  const files: string[] = [];
  for (const path of await readdir(folder, { recursive: true })) {
    if ((await stat(join(folder, path))).isFile()) files.push(path);
  }
  return files.sort();
}

/** An entry appears whole or not at all. If another process has stored it first, that one stays. */
async function store(entry: string, stdout: string, folder?: string): Promise<void> {
  await mkdir(dirname(entry), { recursive: true });
  const partial = await mkdtemp(`${entry}.`);
  try {
    await writeFile(join(partial, 'stdout'), stdout);
    if (folder) await cp(folder, join(partial, 'files'), { recursive: true });
    await rename(partial, entry);
  } catch (error) {
    if (!existsSync(entry)) throw error;
  } finally {
    await rm(partial, { recursive: true, force: true });
  }
}
