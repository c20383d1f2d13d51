import { homedir } from 'node:os';
import { join } from 'node:path';
import type { Place } from './files.js';

/** The version of the cache's layout. It is part of every path, so releases with other layouts never meet. */
const FORMAT = 'v1';

export function cachePath(
  kind: 'runtimes' | 'bridges' | 'headers' | 'engines' | 'environments' | 'storage',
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

/** For writing entries of `folder`, which is in the cache. */
export function cachePlace(folder: string): Place {
  return { parent: folder, elsewhere: 'set NEREID_CACHE_DIR to another folder' };
}
