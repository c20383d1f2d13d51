/** Finds the operators of torchvision and torchaudio, which pip installs beside PyTorch. */

import { readFile } from 'node:fs/promises';
import { join } from 'node:path';
import { NereidError } from '../../base/errors.js';
import { list } from '../../base/files.js';
import type { LoadedRuntimeInfo } from '../discovery/runtime.js';

/** Where the operators of one namespace are defined. */
interface OperatorLibrary {
  pipPackage: string;
  folder: string;
  name: RegExp;
}

const LIBRARIES = new Map<string, OperatorLibrary>([
  ['torchvision', { pipPackage: 'torchvision', folder: 'torchvision', name: /^_C(_stable)?(\.abi3)?\.so$/ }],
  ['image', { pipPackage: 'torchvision', folder: 'torchvision', name: /^image(_stable)?(\.abi3)?\.so$/ }],
  ['torchaudio', { pipPackage: 'torchaudio', folder: 'torchaudio/lib', name: /^libtorchaudio(\.abi3)?\.so$/ }],
]);

/**
 * The libraries for the operator that a failed load's `message` names, or none if it is not one of these packages'.
 * Throws if its package is missing, or is for another PyTorch.
 */
export async function findOperatorLibraries(message: string, pytorch: LoadedRuntimeInfo): Promise<string[]> {
  const [, operator, namespace = ''] =
    /(?:Unknown builtin op:|Could not find schema for) ((\w+)::\w+)/.exec(message) ?? [];
  const wanted = LIBRARIES.get(namespace);
  if (!wanted) return [];
  const { pipPackage, folder, name } = wanted;
  const packages = join(pytorch.library, '../../..');
  const unusable = (cause: string) =>
    new NereidError('UNAVAILABLE', `the model uses ${operator}, and ${cause}`, {
      help: `run \`pip install ${pipPackage}\` in that PyTorch's environment, or \`nereid install ${pipPackage}\` to get both`,
    });
  const files = (await list(join(packages, folder))).filter((file) => name.test(file));
  if (files.length === 0) throw unusable(`there is no ${pipPackage} beside the PyTorch at ${pytorch.library}`);
  // A library for another release may call a function that is gone, which would end the process.
  const needed = await requiredPyTorch(packages, pipPackage);
  if (needed && !pytorch.version.startsWith(`${needed}.`))
    throw unusable(`the ${pipPackage} in ${packages} is for PyTorch ${needed}, not ${pytorch.version}`);
  return files.map((file) => join(packages, folder, file));
}

/** The major and minor version that a package pins PyTorch to, if it does. */
async function requiredPyTorch(packages: string, pipPackage: string): Promise<string | undefined> {
  const record = (await list(packages)).find(
    (name) => name.startsWith(`${pipPackage}-`) && name.endsWith('.dist-info'),
  );
  const metadata = record ? await readFile(join(packages, record, 'METADATA'), 'utf8').catch(() => '') : '';
  return /^Requires-Dist: torch *\(?==(\d+\.\d+)/m.exec(metadata)?.[1];
}
