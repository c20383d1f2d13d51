/** Runs pip, which does the fetching with the user's mirrors and proxies, and shows its own progress. */

import { statfs } from 'node:fs/promises';
import { dirname } from 'node:path';
import { messageOf, NereidError } from '../base/errors.js';
import { showSize } from '../base/size.js';
import { run } from '../base/subprocess.js';

/** Runs `pip install` with `args`. `scratch` is a scratch folder in the cache, where pip may unpack. */
export async function installPackages(
  python: string,
  args: string[],
  scratch: string,
  signal?: AbortSignal,
): Promise<void> {
  // TMPDIR, because /tmp is often too small for the gigabytes that pip unpacks.
  const env = { TMPDIR: scratch, PIP_ROOT_USER_ACTION: 'ignore' };
  const purpose = 'installing a runtime needs Python 3 with pip';
  const pip = ['-m', 'pip', 'install', '--no-compile', '--progress-bar=on', ...args];
  await run(python, pip, { env, purpose, signal }).catch(async (cause) => {
    throw new NereidError('UNAVAILABLE', `${messageOf(cause)}\n${await describeRoom(dirname(scratch))}`, { cause });
  });
}

/** Describes the free space after pip has failed. pip has cleaned up by then, so a full disk cannot be detected. */
async function describeRoom(folder: string): Promise<string> {
  const { bavail, bsize } = await statfs(folder);
  return `${showSize(bavail * bsize)} is free in ${folder}; if that is too little, make room or set NEREID_CACHE_DIR`;
}
