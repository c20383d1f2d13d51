import { cpus } from 'node:os';
import { addon } from './addon.js';

/** The cores that this process may use, if they are fewer than the host's, which is what runtimes count. */
export function coreLimit(): number | undefined {
  const cores = addon().coreCount();
  return cores < cpus().length ? cores : undefined;
}
