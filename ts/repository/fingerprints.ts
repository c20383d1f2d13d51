/** A folder's fingerprint has two halves, so that an edit of its config can be told from a change to its other files. */

import { createHash } from 'node:crypto';

/** A config, or an editor's backup of one. */
const CONFIG_PATH = /^(\.?config|configs\/[^/]+)\.pbtxt[^/]*$/;

/** `path` is within the folder, and `state` is any text that changes when the file does. */
export function fingerprintOfFiles(folder: string, files: readonly { path: string; state: string }[]): string {
  const [others, configs] = [createHash('sha256').update(folder), createHash('sha256')];
  for (const { path, state } of files) (CONFIG_PATH.test(path) ? configs : others).update(`\0${path}\0${state}`);
  return `${others.digest('hex')}:${configs.digest('hex')}`;
}

export function differOnlyInConfigs(before: string | undefined, after: string | undefined): boolean {
  return before !== after && before?.split(':')[0] === after?.split(':')[0];
}
