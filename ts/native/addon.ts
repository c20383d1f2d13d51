/** The addon's generated types, and where its files are. Importing this does not load it. */

import { existsSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { PACKAGE_ROOT, require } from '../base/package.js';

export type * from '#binding';

export const ADDON_FILE = 'nereid.node';

/** This machine's platform, as napi-rs names it. */
const PLATFORM = `${process.platform}-${process.arch}${process.platform === 'linux' ? '-gnu' : ''}`;
/** The npm package with this platform's addon. A release depends on one for each, and npm installs the one that fits. */
export const PLATFORM_PACKAGE = `nereid-server-${PLATFORM}`;

/** The folder that holds the addon, and the runtimes that came with the package. */
export const NATIVE_FOLDER = findNativeFolder();

/** A clone, a bundle and the archive from `npm pack` have the addon inside them. A release has it in a dependency. */
function findNativeFolder(): string {
  const own = join(PACKAGE_ROOT, 'native');
  if (existsSync(join(own, ADDON_FILE))) return own;
  try {
    return dirname(require.resolve(PLATFORM_PACKAGE));
  } catch {
    return own;
  }
}
