/** File locks and object storage. Neither needs an engine. */

import type { StoreCallHandle } from './addon.js';
import { addon, addonFunction } from './loader.js';

export const tryLock = addonFunction('tryLock');

/** Makes a cancellable call to an object store. */
export function createStoreCall(): StoreCallHandle {
  return new (addon().StoreCallHandle)();
}

/** The modification time that every downloaded file is given, in seconds since the epoch. */
export function downloadMtime(): number {
  return addon().DOWNLOAD_MTIME;
}
