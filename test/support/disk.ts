/** Writes that fail, or are cut short. */

import { chmodSync } from 'node:fs';
import { join } from 'node:path';
import { folder } from './repository.js';

/** Limits the size of a command's files, which simulates a full disk. A block is 512 or 1,024 bytes, by shell. */
export function withFileLimit(command: string[], blocks = 8): string[] {
  return ['sh', '-c', `ulimit -f ${blocks} && exec "$@"`, 'sh', ...command];
}

/** The error that names the place, the cause, and the setting that gives another place. */
export function noRoom(path: string, setting: string): RegExp {
  return new RegExp(`cannot write to \\S*${path}: a file is larger than .*; make room there, or .*${setting}`);
}

/** Gives a folder with a shell script in it, which stands in for a tool. */
export function tool(name: string, body: string): string {
  const root = folder({ [name]: `#!/bin/sh\n${body}\n` });
  chmodSync(join(root, name), 0o755);
  return root;
}
