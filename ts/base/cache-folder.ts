import { homedir } from 'node:os';
import { join } from 'node:path';
import type { ScratchParentFolder } from './files.js';

/** The version of the cache's layout. It is part of every path, so releases with different layouts share no files. */
const FORMAT = 'v1';

/** The path of the cache's folder for `kind`, or of the entry `name` in it. */
export function cachePath(
  kind: 'runtimes' | 'bridges' | 'headers' | 'engines' | 'environments' | 'storage' | 'downloads',
  name = '',
  root?: string,
): string {
  const { NEREID_CACHE_DIR, XDG_CACHE_HOME } = process.env;
  return join(
    root || NEREID_CACHE_DIR || join(XDG_CACHE_HOME || join(homedir(), '.cache'), 'nereid'),
    FORMAT,
    kind,
    name,
  );
}

/** Where to make the scratch folder in which an entry of the cache folder `folder` is written. */
export function cachePlace(folder: string): ScratchParentFolder {
  return { parent: folder, elsewhere: 'set NEREID_CACHE_DIR to another folder' };
}
