/** The one place that loads the addon. */

import { existsSync } from 'node:fs';
import { join } from 'node:path';
import { isMainThread } from 'node:worker_threads';
import type * as Binding from '#binding';
import { messageOf, NereidError } from '../errors.js';
import { PACKAGE_ROOT, require } from '../package.js';

export type * from '#binding';

/** Holds the addon, and the runtimes that came with the package. */
export const NATIVE_FOLDER = join(PACKAGE_ROOT, 'native');

let loaded: typeof Binding | undefined;

/** Loaded on first use, so that importing the package, or asking for `--help`, cannot fail. */
export function addon(): typeof Binding {
  loaded ??= load();
  return loaded;
}

function load(): typeof Binding {
  const file = join(NATIVE_FOLDER, 'nereid.node');
  try {
    const binding: typeof Binding = require(file);
    if (isMainThread) process.once('exit', (code) => binding.prepareExit(Number(code)));
    return binding;
  } catch (cause) {
    const problem = existsSync(file)
      ? `does not load on this ${process.platform}-${process.arch} machine: ${messageOf(cause)}`
      : 'is missing';
    const fix = 'build it here with `npm run build` in a clone, or install from the git repository, which needs Rust';
    throw new NereidError('UNAVAILABLE', `Nereid's native addon ${problem}; ${fix}`, { cause });
  }
}
