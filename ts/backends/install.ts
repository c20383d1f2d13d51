/** Fetches a runtime's own Python package into the cache. pip does the fetching, with the user's mirrors and proxies. */

import { statfs } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { cachePath, cachePlace } from '../base/cache-folder.js';
import { invalid, messageOf, NereidError } from '../base/errors.js';
import { showSize } from '../base/size.js';
import { run } from '../base/subprocess.js';
import { suggest } from '../base/suggest.js';
import { withScratch } from '../repository/scratch.js';
import { pythonCommand } from './discovery/python-packages.js';
import type { RuntimeDescriptor } from './discovery/runtime.js';
import type { InstallOptionsWithEngine, InstallTargetHelp, RequestedPackage } from './install-recipe.js';
import { BACKENDS } from './registry.js';

const RECIPES = [...BACKENDS.values()].flatMap(({ runtime, install }) =>
  runtime && install ? { runtime, ...install } : [],
);
const PACKAGES = RECIPES.flatMap((recipe) => recipe.packages.map((pipPackage) => ({ recipe, pipPackage })));
const EXTRAS = RECIPES.flatMap(({ extras = [] }) => extras);

/** The names that `nereid install` takes. */
export const INSTALLABLE = [...PACKAGES.map(({ pipPackage }) => pipPackage), ...EXTRAS].map(({ name }) => name);

/** The part of `nereid install --help` that lists what can be installed. */
export function describeInstallable(): string {
  const all = RECIPES.flatMap(({ packages, extras = [] }): InstallTargetHelp[] => [...packages, ...extras]);
  const width = Math.max(...all.map(({ name }) => name.length));
  return all.map(({ name, help }) => `  ${name.padEnd(width)}  ${help}`).join('\n');
}

/** `wanted` is `NAME` or `NAME@VERSION`. */
export async function installRuntime(wanted: string, context: InstallOptionsWithEngine): Promise<void> {
  const [, name = '', version] = /^(.*?)(?:(?:@|==)(.+))?$/.exec(wanted.toLowerCase()) ?? [];
  const extra = EXTRAS.find((known) => known.name === name);
  if (extra) return extra.run(context);
  const chosen = PACKAGES.find(({ pipPackage }) => pipPackage.name === name || pipPackage.aliases?.includes(name));
  if (!chosen) throw invalid(`there is no runtime '${name}' to install; ${suggest(name, INSTALLABLE)}`);

  const { runtime, resolve, finish } = chosen.recipe;
  const target = cachePath('runtimes', runtime.name);
  const release = { ...chosen.pipPackage, version };
  await fetchPackage(runtime, resolve?.(release) ?? release, target, context.indexUrl);
  context.logger.info(`installed ${runtime.title} in ${target}`);
  const installation = await runtime.find(target);
  if (installation) await finish?.(installation, target, context);
}

/** Installs a package in `target`. An earlier install stays until this one is complete. */
async function fetchPackage(
  runtime: RuntimeDescriptor,
  release: RequestedPackage,
  target: string,
  indexUrl?: string,
): Promise<void> {
  const { requirement, pipFlags, bound = '', version } = release;
  await withScratch(cachePlace(dirname(target)), async (scratch) => {
    const fresh = join(scratch.path, 'new');
    const pip = ['-m', 'pip', 'install', '--target', fresh, '--no-compile', '--progress-bar=on', ...pipFlags];
    if (indexUrl) pip.push('--index-url', indexUrl);
    const pinned = requirement + (version ? `==${version}${/^[\d.]+$/.test(version) ? '.*' : ''}` : bound);
    // TMPDIR, because /tmp is often too small for the gigabytes that pip unpacks.
    const env = { TMPDIR: scratch.path, PIP_ROOT_USER_ACTION: 'ignore' };
    const purpose = 'installing a runtime needs Python 3 with pip';
    await run(pythonCommand(), [...pip, pinned], { env, purpose }).catch(async (cause) => {
      throw new NereidError('UNAVAILABLE', `${messageOf(cause)}\n${await describeRoom(dirname(target))}`, { cause });
    });
    if (!(await runtime.find(fresh))) {
      throw new NereidError(
        'UNAVAILABLE',
        `the package ${pinned} has no ${runtime.title} library; try a later version`,
      );
    }
    scratch.replace(target, fresh);
  });
}

/** Describes the free space after pip has failed. pip has cleaned up by then, so a full disk cannot be detected. */
async function describeRoom(folder: string): Promise<string> {
  const { bavail, bsize } = await statfs(folder);
  return `${showSize(bavail * bsize)} is free in ${folder}; if that is too little, make room or set NEREID_CACHE_DIR`;
}
