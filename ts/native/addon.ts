/** The one place that loads the addon. */

import { existsSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { isMainThread } from 'node:worker_threads';
import type * as Binding from '#binding';
import { messageOf, NereidError } from '../base/errors.js';
import { MANIFEST, PACKAGE_ROOT, require } from '../base/package.js';

export type * from '#binding';

const ADDON = 'nereid.node';

/** As napi-rs names them. A release depends on one for each platform, and npm installs the one that fits. */
const PLATFORM = `${process.platform}-${process.arch}${process.platform === 'linux' ? '-gnu' : ''}`;
const PLATFORM_PACKAGE = `nereid-server-${PLATFORM}`;

/** Holds the addon, and the runtimes that came with the package. */
export const NATIVE_FOLDER = findNativeFolder();

let loaded: typeof Binding | undefined;

/** Loaded on first use, so that importing the package, or asking for `--help`, cannot fail. */
export function addon(): typeof Binding {
  loaded ??= load();
  return loaded;
}

/** A clone, a bundle and the archive from `npm pack` have their own. */
function findNativeFolder(): string {
  const own = join(PACKAGE_ROOT, 'native');
  if (existsSync(join(own, ADDON))) return own;
  try {
    return dirname(require.resolve(PLATFORM_PACKAGE));
  } catch {
    return own;
  }
}

function load(): typeof Binding {
  const file = join(NATIVE_FOLDER, ADDON);
  try {
    const binding: typeof Binding = require(file);
    if (isMainThread) process.once('exit', (code) => binding.prepareExit(Number(code)));
    binding.watchThread();
    return binding;
  } catch (cause) {
    const exists = existsSync(file);
    const problem = exists
      ? `does not load on this ${process.platform}-${process.arch} machine: ${messageOf(cause)}`
      : 'is missing';
    const fix =
      !exists && PLATFORM_PACKAGE in MANIFEST.optionalDependencies
        ? `it comes in ${PLATFORM_PACKAGE}, which needs ${process.platform === 'linux' ? 'glibc and ' : ''}an install on this platform without --omit=optional`
        : 'build it here with `npm run build` in a clone, or install from the git repository, which needs Rust';
    throw new NereidError('UNAVAILABLE', `Nereid's native addon ${problem}; ${fix}`, { cause });
  }
}
