/** Fetches a runtime's own Python package into the cache. */

import { dirname, join } from 'node:path';
import { cachePath, cachePlace } from '../base/cache-folder.js';
import { invalid, NereidError } from '../base/errors.js';
import { suggest } from '../base/suggest.js';
import { withScratch } from '../repository/scratch.js';
import { pythonCommand } from './discovery/python-packages.js';
import type { RuntimeDescriptor } from './discovery/runtime.js';
import type { InstallOptionsWithEngine, InstallTargetHelp, RequestedPackage } from './install-recipe.js';
import { installPackages } from './pip.js';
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
  if (extra && version) throw invalid(`${name} comes in one version, so leave out '${version}'`);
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
    const pip = ['--target', fresh, ...pipFlags];
    if (indexUrl) pip.push('--index-url', indexUrl);
    const pinned = requirement + (version ? `==${version}${/^[\d.]+$/.test(version) ? '.*' : ''}` : bound);
    await installPackages(pythonCommand(), [...pip, pinned], scratch.path);
    if (!(await runtime.find(fresh))) {
      throw new NereidError(
        'UNAVAILABLE',
        `the package ${pinned} has no ${runtime.title} library; try a later version`,
      );
    }
    scratch.replace(target, fresh);
  });
}
