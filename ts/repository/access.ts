/** Diagnostics for files that are listed but cannot be read: missing permissions and broken links. */

import { constants } from 'node:fs';
import { access, readlink } from 'node:fs/promises';
import { userInfo } from 'node:os';
import { dirname } from 'node:path';
import type { DiagnosticCode } from '../base/codes.js';
import type { DiagnosticCollector } from '../base/diagnostic.js';
import { messageOf } from '../base/errors.js';
import { shellWord } from '../base/shell.js';

/**
 * Reports a thrown error: a denied permission as `no-permission` with its fix, and any other under the code
 * `otherwise`.
 */
export async function reportThrown(
  error: unknown,
  otherwise: DiagnosticCode,
  report: DiagnosticCollector,
): Promise<undefined> {
  const { code, path } = error as NodeJS.ErrnoException;
  if (code !== 'EACCES' || !path) return report.error(otherwise, path ? { file: path } : undefined, messageOf(error));
  const file = await outermostDenied(path);
  const fix = `as its owner, run \`chmod -R a+rX ${shellWord(file)}\``;
  return report.error('no-permission', { file }, `permission denied: ${currentUser()} may not read this`, fix);
}

/** The path whose permissions are at fault: `path` itself, or the outermost folder above it that cannot be entered. */
async function outermostDenied(path: string): Promise<string> {
  const parent = dirname(path);
  const canEnter = await access(parent, constants.X_OK).then(
    () => true,
    () => false,
  );
  return canEnter || parent === path ? path : outermostDenied(parent);
}

function currentUser(): string {
  try {
    return `user ${userInfo().username}`;
  } catch {
    // A container's user often has no name.
    return `user ${process.getuid?.()}`;
  }
}

/** Reports `file` as a symbolic link to a missing target. It does nothing if `file` is not a link. */
export async function reportBrokenLink(
  file: string,
  severity: 'error' | 'warning',
  report: DiagnosticCollector,
): Promise<undefined> {
  const target = await readlink(file).catch(() => undefined);
  if (target === undefined) return undefined;
  const fix = 'put what it stands for in its place, as `cp -L` does; in a container, mount its target too';
  return report[severity]('broken-link', { file }, `this is a link to ${target}, which does not exist`, fix);
}
