/** The file in a pulled entry's folder that records where it came from, and which models are its members. */

import { writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { NereidError } from '../../base/errors.js';
import { kindOf, readText } from '../../base/files.js';
import { PULL_RECORD_FILE as FILE } from '../../repository/layout.js';

const FORMAT = 1;

export interface PullRecord {
  /** The model's name on the hub, or its folder. */
  model: string;
  /** The ONNX or GGUF file, or the weights that one was made from. */
  file: string;
  /** Each repository that a file was taken from, with its commit. */
  commits: Record<string, string>;
  members: string[];
}

export function writeRecord(folder: string, record: PullRecord): Promise<void> {
  return writeFile(join(folder, FILE), `${JSON.stringify({ format: FORMAT, ...record }, null, 2)}\n`);
}

/** The members of the entry that an earlier pull wrote, or none if there is no such entry. */
export async function readMembers(repository: string, entry: string): Promise<string[]> {
  const file = join(repository, entry, FILE);
  if ((await kindOf(file)) !== 'file') return [];
  const { format, members } = await readText(file)
    .then((text) => ({ ...JSON.parse(text) }))
    .catch(() => ({}));
  if (format === FORMAT && Array.isArray(members))
    return members.filter((name) => String(name).startsWith(`${entry}-`) && !/[/\\]/.test(name));
  const cause = format > FORMAT ? `has format ${format}, from a later release` : 'is damaged';
  throw new NereidError('UNSUPPORTED', `${file} ${cause}; remove '${entry}' and its members, and pull again`);
}
