import { homedir } from 'node:os';
import { join } from 'node:path';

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
