/** Finds a Python that has the packages to run or convert a model, or sets one up in the cache. */

import { execFile } from 'node:child_process';
import { createHash } from 'node:crypto';
import { dirname, join } from 'node:path';
import { promisify } from 'node:util';
import { pythonCommand } from '../backends/discovery/python-packages.js';
import { ONLY_WHEELS } from '../backends/install-recipe.js';
import { installPackages } from '../backends/pip.js';
import { cachePath, cachePlace } from '../base/cache-folder.js';
import { NereidError } from '../base/errors.js';
import { run } from '../base/subprocess.js';
import { withScratch } from '../repository/scratch.js';

/** The oldest version of each package that will do. That one is installed, since it is the one that is tested. */
const VERSIONS = {
  torch: '2.11',
  transformers: '5.27',
  pillow: '13.0',
  'sentence-transformers': '6.3',
  sentencepiece: '0.2',
  timm: '1.0',
  torchvision: '0.26',
  onnx: '1.24',
  onnxscript: '0.7',
  onnxruntime: '1.31',
  tensorflow: '2.22',
  tf2onnx: '1.17',
  treelite: '4.8',
};
const MIN_PYTHON = '3.11';

export type PythonPackage = keyof typeof VERSIONS;

/** A virtual environment that can be set up in the cache. */
interface CachedEnvironment {
  name: string;
  packages: PythonPackage[];
  size: string;
}

export const ONNX_TOOLS: PythonPackage[] = ['onnx', 'onnxscript', 'onnxruntime'];

/** The smallest first. */
const ENVIRONMENTS: CachedEnvironment[] = [
  { name: 'onnx', packages: ONNX_TOOLS, size: 'about 300 MB on disk' },
  { name: 'trees', packages: ['treelite', ...ONNX_TOOLS], size: 'about 450 MB on disk' },
  { name: 'tensorflow', packages: ['tensorflow', 'tf2onnx', ...ONNX_TOOLS], size: 'about 2.5 GB on disk' },
  {
    name: 'torch',
    packages: [
      'torch',
      'transformers',
      'pillow',
      'sentence-transformers',
      'sentencepiece',
      'timm',
      'torchvision',
      ...ONNX_TOOLS,
    ],
    // On Linux, PyPI's torch brings NVIDIA's libraries.
    size: process.platform === 'linux' ? 'about 3 GB to download and 5 GB on disk' : 'about 1 GB',
  },
];

/** Prints the versions of Python and of the packages that its arguments name, without importing any. */
const PRINT_VERSIONS = `
import json, platform, sys
from importlib.metadata import distributions
builds = lambda name: [each for suffix in ("", "-cpu", "-gpu") for each in distributions(name=name + suffix)]
found = {name: each.version for name in sys.argv[1:] for each in builds(name)[:1]}
print(json.dumps({"python": platform.python_version(), **found}))`;

type Versions = Record<string, string | undefined>;

/** The user's Python if it has `packages`, or else one in the cache that does. */
export async function findPython(packages: PythonPackage[]): Promise<string | undefined> {
  for (const python of [pythonCommand(), ...ENVIRONMENTS.map(pythonOf)]) {
    const versions = await readVersions(python);
    if (versions && findMissing(versions, packages).length === 0) return python;
  }
  return undefined;
}

/** Sets up a Python with `packages` in the cache, having said what that takes. */
export async function installPython(
  packages: PythonPackage[],
  { signal, inform }: { signal: AbortSignal; inform(message: string): void },
): Promise<string> {
  const base = pythonCommand();
  const versions = await readVersions(base);
  if (!versions || !isAtLeast(versions.python, MIN_PYTHON)) {
    const found = versions ? `${base} is ${versions.python}` : `${base} does not run`;
    const problem = `converting a model takes Python ${MIN_PYTHON} or later, and ${found}`;
    throw new NereidError('UNAVAILABLE', `${problem}; install one, or activate its environment`);
  }
  const environment = ENVIRONMENTS.find((each) => packages.every((name) => each.packages.includes(name)));
  if (!environment) throw new Error(`no environment has ${packages.join(', ')}`);
  const folder = folderOf(environment);
  const requirements = requirementsOf(environment);
  const missing = findMissing(versions, packages).join(', ');
  inform(
    `this model must be converted or run in Python, and ${base} lacks ${missing}, so Nereid sets up its own, once`,
  );
  inform(`installing ${requirements.join(' ')} in ${folder}: ${environment.size}. Serving does not need it`);
  await withScratch(cachePlace(dirname(folder)), async (scratch) => {
    const fresh = join(scratch.path, 'new');
    await run(base, ['-m', 'venv', fresh], { signal, purpose: 'converting a model needs Python with its venv module' });
    await installPackages(join(fresh, 'bin/python'), [ONLY_WHEELS, ...requirements], scratch.path, signal);
    // Another command may have finished first, and be using its own. A venv's `python` still works once it is moved.
    if (!(await findPython(environment.packages))) scratch.replace(folder, fresh);
  });
  return (await findPython(packages)) ?? pythonOf(environment);
}

function requirementsOf({ packages }: CachedEnvironment): string[] {
  return packages.map((name) => `${name}==${VERSIONS[name]}.*`);
}

/** Named for what it holds, so that a release which needs other versions makes its own. */
function folderOf(environment: CachedEnvironment): string {
  const hash = createHash('sha256').update(requirementsOf(environment).join()).digest('hex');
  return cachePath('environments', `${environment.name}-${hash.slice(0, 8)}`);
}

function pythonOf(environment: CachedEnvironment): string {
  return join(folderOf(environment), 'bin/python');
}

/** Undefined if `python` does not run. */
function readVersions(python: string): Promise<Versions | undefined> {
  const args = ['-c', PRINT_VERSIONS, ...Object.keys(VERSIONS)];
  // Run outside the user's folder, where a json.py of theirs would be imported.
  return promisify(execFile)(python, args, { cwd: '/' })
    .then(({ stdout }): Versions => JSON.parse(stdout))
    .catch(() => undefined);
}

function findMissing(versions: Versions, packages: PythonPackage[]): string[] {
  const least: [string, string][] = [
    ['python', MIN_PYTHON],
    ...packages.map((name): [string, string] => [name, VERSIONS[name]]),
  ];
  return least.filter(([name, version]) => !isAtLeast(versions[name], version)).map((each) => each.join('>='));
}

function isAtLeast(version: string | undefined, least: string): boolean {
  return version !== undefined && version.localeCompare(least, 'en', { numeric: true }) >= 0;
}
