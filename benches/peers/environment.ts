/** A virtual environment for each peer, since their requirements conflict. */

import { readFile, rm, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { sitePackagesOf } from '../../ts/backends/discovery/python-packages.js';
import { messageOf } from '../../ts/base/errors.js';
import { CACHE } from '../download.js';
import { pythonOf, runPython, script } from '../python.js';
import { Unavailable } from '../suite.js';

/** Installs `NAME.txt` once, and gives the environment. It sees the packages of `base` after its own, for torch. */
export async function peerEnvironment(name: string, base: string): Promise<string> {
  const environment = join(CACHE, 'peers', name);
  const requirements = script(`peers/${name}.txt`);
  const stamp = join(environment, 'installed');
  const wanted = `${base}\n${await readFile(requirements, 'utf8')}`;
  if ((await readFile(stamp, 'utf8').catch(() => '')) === wanted) return environment;

  console.error(`installing ${name} in ${environment}`);
  await rm(environment, { recursive: true, force: true });
  try {
    await runPython(pythonOf(base), '-m', 'venv', environment);
    const install = ['-m', 'pip', 'install', '--quiet', '--no-deps', '--requirement', requirements];
    await runPython(pythonOf(environment), ...install);
  } catch (error) {
    throw new Unavailable(`it could not be installed: ${messageOf(error).trim()}`);
  }
  const [own = ''] = await sitePackagesOf(environment);
  await writeFile(join(own, 'base.pth'), `${(await sitePackagesOf(base)).join('\n')}\n`);
  await writeFile(stamp, wanted);
  return environment;
}
