/** File locks and object storage. Neither needs an engine. */

import type { StoreCall } from './addon.js';
import { addon, addonFunction } from './loader.js';

export const tryLock = addonFunction('tryLock');

/** Makes a cancellable call to an object store. */
export function createStoreCall(): StoreCall {
  return new (addon().StoreCall)();
}

/** The modification time that every downloaded file is given, in seconds since the epoch. */
export function downloadMtime(): number {
  return addon().DOWNLOAD_MTIME;
}
