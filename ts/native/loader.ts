/** Loads the addon. Only this folder may import it: the rest of the code uses the typed groups beside it. */

import { existsSync } from 'node:fs';
import { join } from 'node:path';
import { isMainThread } from 'node:worker_threads';
import type * as Binding from '#binding';
import { messageOf, NereidError } from '../base/errors.js';
import { MANIFEST, PACKAGE_ROOT, require } from '../base/package.js';
import { ADDON_FILE, NATIVE_FOLDER, PLATFORM_PACKAGE } from './addon.js';
import { toError } from './errors.js';

type Addon = typeof Binding;
type AddonFunctionName = {
  [Name in keyof Addon]: Addon[Name] extends (...args: never) => unknown ? Name : never;
}[keyof Addon];

const BUILD_IT = 'build it here with `npm run build` in a clone, or install from the git repository, which needs Rust';

let loaded: Addon | undefined;

/** The addon, loaded on first use so that importing the package, or asking for `--help`, cannot fail. */
export function addon(): Addon {
  loaded ??= load();
  return loaded;
}

/** One of the addon's functions, made to load the addon when it is first called and to throw `NereidError`s. */
export function addonFunction<Name extends AddonFunctionName>(name: Name): Addon[Name] {
  let native: ((...args: unknown[]) => unknown) | undefined;
  return ((...args: unknown[]) => {
    native ??= addon()[name] as (...args: unknown[]) => unknown;
    try {
      return native(...args);
    } catch (error) {
      throw toError(error as Binding.Failure);
    }
  }) as Addon[Name];
}

function load(): Addon {
  const file = join(NATIVE_FOLDER, ADDON_FILE);
  try {
    const binding: Addon = require(file);
    if (isMainThread) process.once('exit', (code) => binding.prepareExit(Number(code)));
    binding.watchThread();
    return binding;
  } catch (cause) {
    const problem = existsSync(file)
      ? `does not load on this ${process.platform}-${process.arch} machine: ${messageOf(cause)}; ${BUILD_IT}`
      : explainMissing();
    throw new NereidError('UNAVAILABLE', `Nereid's native addon ${problem}`, { cause });
  }
}

function explainMissing(): string {
  const has = (path: string) => existsSync(join(PACKAGE_ROOT, path));
  const isRelease = PLATFORM_PACKAGE in MANIFEST.optionalDependencies;
  // A clone has the first, and an install the second. A tracer's output has neither.
  if (!has('Cargo.toml') && !has('native/binding.d.ts')) {
    const folder = `./node_modules/${isRelease ? PLATFORM_PACKAGE : 'nereid-server/native'}`;
    return `is missing, since ${PACKAGE_ROOT} is a partial copy, such as Next.js's standalone output; build the app on this platform, with '${folder}/**/*' in \`outputFileTracingIncludes\``;
  }
  if (!isRelease) return `is missing; ${BUILD_IT}`;
  return `is missing; it comes in ${PLATFORM_PACKAGE}, which needs ${process.platform === 'linux' ? 'glibc and ' : ''}an install on this platform without --omit=optional`;
}
