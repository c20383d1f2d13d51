/** Finds a Python that can run and export a model, or sets one up in the cache. */

import { execFile } from 'node:child_process';
import { createHash } from 'node:crypto';
import { dirname, join } from 'node:path';
import { promisify } from 'node:util';
import { pythonCommand } from '../../backends/discovery/python-packages.js';
import { ONLY_WHEELS } from '../../backends/install-recipe.js';
import { installPackages } from '../../backends/pip.js';
import { cachePath, cachePlace } from '../../base/cache-folder.js';
import { NereidError } from '../../base/errors.js';
import { run } from '../../base/subprocess.js';
import { withScratch } from '../../repository/scratch.js';

/** What a run of python/export_model.py is for, beyond running a model in transformers. */
export type PythonUse = 'export' | 'sentence-transformers';

/** The oldest version of each package that will do. That one is installed, since it is the one that is tested. */
const PACKAGES: { name: string; version: string; use?: PythonUse }[] = [
  { name: 'torch', version: '2.11' },
  { name: 'transformers', version: '5.27' },
  { name: 'pillow', version: '13.0' },
  { name: 'sentence-transformers', version: '6.3', use: 'sentence-transformers' },
  { name: 'onnx', version: '1.24', use: 'export' },
  { name: 'onnxscript', version: '0.7', use: 'export' },
];
const MIN_PYTHON = '3.11';

const REQUIREMENTS = PACKAGES.map(({ name, version }) => `${name}==${version}.*`);

/** On Linux, PyPI's torch brings NVIDIA's libraries. */
const SIZE = process.platform === 'linux' ? 'about 3 GB to download and 5 GB on disk' : 'about 1 GB';

/** Prints the versions of Python and of the packages that its arguments name, without importing any. */
const PRINT_VERSIONS = `
import json, platform, sys
from importlib.metadata import distributions
found = {name: each.version for name in sys.argv[1:] for each in list(distributions(name=name))[:1]}
print(json.dumps({"python": platform.python_version(), **found}))`;

type Versions = Record<string, string | undefined>;

/** The user's Python if it has what `uses` need, or else the cache's if that is set up. */
export async function findPython(uses: PythonUse[]): Promise<string | undefined> {
  for (const python of [pythonCommand(), cachedPython()]) {
    const versions = await readVersions(python);
    if (versions && findMissing(versions, uses).length === 0) return python;
  }
  return undefined;
}

/** Sets up the cache's Python, having said what that takes. */
export async function installPython(
  uses: PythonUse[],
  { signal, inform }: { signal: AbortSignal; inform(message: string): void },
): Promise<string> {
  const base = pythonCommand();
  const versions = await readVersions(base);
  if (!versions || !isAtLeast(versions.python, MIN_PYTHON)) {
    const found = versions ? `${base} is ${versions.python}` : `${base} does not run`;
    const problem = `running and exporting a PyTorch model takes Python ${MIN_PYTHON} or later, and ${found}`;
    throw new NereidError('UNAVAILABLE', `${problem}; install one or activate its environment, or pull an ONNX model`);
  }
  const folder = environmentFolder();
  inform(`${base} lacks ${findMissing(versions, uses).join(', ')}, so pull sets up its own Python, once`);
  inform(`installing ${REQUIREMENTS.join(' ')} in ${folder}: ${SIZE}. Serving does not need it`);
  await withScratch(cachePlace(dirname(folder)), async (scratch) => {
    const fresh = join(scratch.path, 'new');
    await run(base, ['-m', 'venv', fresh], { signal, purpose: 'an export needs Python with its venv module' });
    await installPackages(join(fresh, 'bin/python'), [ONLY_WHEELS, ...REQUIREMENTS], scratch.path, signal);
    // Another pull may have finished first, and be using its own. A venv's `python` still works once it is moved.
    if (!(await findPython(uses))) scratch.replace(folder, fresh);
  });
  return cachedPython();
}

/** Named for what it holds, so that a release which needs other versions makes its own. */
function environmentFolder(): string {
  return cachePath(
    'environments',
    `pull-${createHash('sha256').update(REQUIREMENTS.join()).digest('hex').slice(0, 8)}`,
  );
}

function cachedPython(): string {
  return join(environmentFolder(), 'bin/python');
}

/** Undefined if `python` does not run. */
function readVersions(python: string): Promise<Versions | undefined> {
  const args = ['-c', PRINT_VERSIONS, ...PACKAGES.map(({ name }) => name)];
  // Run outside the user's folder, where a json.py of theirs would be imported.
  return promisify(execFile)(python, args, { cwd: '/' })
    .then(({ stdout }): Versions => JSON.parse(stdout))
    .catch(() => undefined);
}

function findMissing(versions: Versions, uses: PythonUse[]): string[] {
  return [{ name: 'python', version: MIN_PYTHON, use: undefined }, ...PACKAGES]
    .filter(({ name, version, use }) => (!use || uses.includes(use)) && !isAtLeast(versions[name], version))
    .map(({ name, version }) => `${name}>=${version}`);
}

function isAtLeast(version: string | undefined, least: string): boolean {
  return version !== undefined && version.localeCompare(least, 'en', { numeric: true }) >= 0;
}
