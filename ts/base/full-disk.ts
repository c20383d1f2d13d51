/** Recognizes full-disk errors by their messages, whether they come from Node, Rust, tar or a compiler. */

import { writeFile } from 'node:fs/promises';
import { messageOf, NereidError } from './errors.js';

const CAUSES: [sign: RegExp, cause: string][] = [
  [/no space left on device|wrote only \d+ of/i, 'its disk is full'],
  // Node 20 has no name for EDQUOT, and reports its number.
  [/quota exceeded|system error -122/i, 'the disk quota is used up'],
  [/file too large|file size limit exceeded/i, 'a file is larger than its file system or `ulimit -f` allows'],
];

/** Says why a write ran out of space, or returns undefined if the error is of another kind. */
export function lackOfRoom(error: unknown): string | undefined {
  return CAUSES.find(([sign]) => sign.test(messageOf(error)))?.[1];
}

/** Rewords a full-disk error, and returns any other unchanged. `elsewhere` says how to put `path` on another disk. */
export function explainFullDisk(error: unknown, path: string, elsewhere: string): unknown {
  const cause = lackOfRoom(error);
  const message = `cannot write to ${path}: ${cause}; make room there, or ${elsewhere}`;
  return cause ? new NereidError('UNAVAILABLE', message, { cause: error }) : error;
}

/** Writes the output file that `flag` names. It is written in place, since it may be a device or a link. */
export async function writeOutput(file: string, text: string, flag: string): Promise<void> {
  await writeFile(file, text).catch((error) => Promise.reject(explainFullDisk(error, file, `pass another ${flag}`)));
}
