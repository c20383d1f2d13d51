/** What the addon knows of the machine, and does to this process. None of it needs an engine. */

import { cpus } from 'node:os';
import type { CrashBlameMarker } from './addon.js';
import { addon, addonFunction } from './loader.js';

export const coreCount = addonFunction('coreCount');
export const cudaVersion = addonFunction('cudaVersion');
export const duplicateDescriptor = addonFunction('duplicateDescriptor');
export const reapChildren = addonFunction('reapChildren');
export const reportCrashes = addonFunction('reportCrashes');
export const setRestart = addonFunction('setRestart');

/** The cores that this process may use, if they are fewer than the host's, which is what runtimes count. */
export function coreLimit(): number | undefined {
  const cores = coreCount();
  return cores < cpus().length ? cores : undefined;
}

/** Names `model` in the report of a crash on this thread, until the result is cleared. */
export function suspectOnThisThread(model: string): CrashBlameMarker {
  return addon().CrashBlameMarker.onThisThread(model);
}

/** Names `model` in the report of a crash on a thread that belongs to no model, until the result is cleared. */
export function suspectOnSharedThreads(model: string): CrashBlameMarker {
  return addon().CrashBlameMarker.onSharedThreads(model);
}
