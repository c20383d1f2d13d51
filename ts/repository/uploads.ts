/** The temporary folders of models whose files came with a load request. Each is removed when its load ends. */

import { cp, mkdtemp, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join, resolve } from 'node:path';

export function uploadPrefix(): string {
  return join(tmpdir(), 'nereid-upload-');
}

/** For a model that reads its files while it serves: a copy for the caller to remove, if `folder` will not last. */
export async function copyIfUploaded(folder: string): Promise<string | undefined> {
  if (!folder.startsWith(uploadPrefix())) return undefined;
  const copy = await mkdtemp(resolve(tmpdir(), 'nereid-model-'));
  try {
    await cp(folder, copy, { recursive: true });
    return copy;
  } catch (error) {
    await rm(copy, { recursive: true, force: true });
    throw error;
  }
}
