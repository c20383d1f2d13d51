import { realpath } from 'node:fs/promises';
import { join } from 'node:path';
import { kindOf, list } from '../../base/files.js';

/** Finds a library: `place` itself if it is a file, or else the first match in these subfolders. Links are resolved. */
export async function findLibrary(place: string, folders: string[], name: RegExp): Promise<string | undefined> {
  if ((await kindOf(place)) === 'file') return realpath(place);
  for (const folder of folders.map((inner) => join(place, inner))) {
    const found = (await list(folder)).find((file) => name.test(file));
    if (found) return realpath(join(folder, found));
  }
  return undefined;
}
