/** Reads config and label files, with a warning for any encoding that Triton would refuse or misread. */

import { readFile } from 'node:fs/promises';
import type { DiagnosticCollector } from '../base/diagnostic.js';
import { decodeText } from '../base/files.js';
import { ODD_SPACE, plainSpaces, warnOfOddSpace } from '../config/pasted.js';

const SAVE_AS_UTF8 = 'save it as UTF-8, with no byte order mark';

/**
 * Reads a text file, or reports that it is not text. In a malformed file, `undecoded` finds a replacement character
 * where it would matter. `isLegacy` says that the file was read as Windows-1252.
 */
async function readTextFile(
  file: string,
  undecoded: RegExp,
  report: DiagnosticCollector,
): Promise<{ text: string; isLegacy: boolean } | undefined> {
  const { text, encoding, hasByteOrderMark, isMalformed } = decodeText(await readFile(file));
  if (text.includes('\0'))
    return report.error(
      'encoding',
      { file },
      'this file is not text, or is UTF-16 with no byte order mark',
      SAVE_AS_UTF8,
    );
  if (isMalformed && undecoded.test(text)) {
    const problem = 'this file has characters that are not in the encoding which its byte order mark names';
    return report.error('encoding', { file }, problem, `retype them, and ${SAVE_AS_UTF8}`);
  }
  if (hasByteOrderMark) {
    const form = encoding === 'utf-8' ? 'UTF-8 with a byte order mark' : 'UTF-16';
    report.warning('encoding', { file }, `this file is ${form}, which Triton cannot read`, SAVE_AS_UTF8);
  }
  return { text, isLegacy: encoding === 'windows-1252' };
}

function warnOfLegacyEncoding(file: string, report: DiagnosticCollector): void {
  report.warning('encoding', { file }, 'this file is not UTF-8, and was read as Windows-1252', SAVE_AS_UTF8);
}

export async function readConfigText(file: string, report: DiagnosticCollector): Promise<string | undefined> {
  const decoded = await readTextFile(file, /^[^#\n]*\uFFFD/m, report);
  // Triton accepts any bytes in a comment, so only other text needs the warning.
  if (decoded?.isLegacy && /^[^#\n]*[^\0-\x7f]/m.test(decoded.text)) warnOfLegacyEncoding(file, report);
  return decoded?.text;
}

/** Reads one label per line. A line's index is its class, so empty lines count, except at the end. Quotes are kept. */
export async function readLabelFile(file: string, report: DiagnosticCollector): Promise<string[] | undefined> {
  const decoded = await readTextFile(file, /\uFFFD/, report);
  if (!decoded) return undefined;
  if (decoded.isLegacy) warnOfLegacyEncoding(file, report);
  const lines = decoded.text.trimEnd().split('\n');
  const index = lines.findIndex((line) => line.search(ODD_SPACE) >= 0);
  const source = lines[index];
  if (source) warnOfOddSpace({ file, line: index + 1, column: source.search(ODD_SPACE) + 1, source }, report);
  return lines.join('') ? lines.map((line) => plainSpaces(line).trimEnd()) : [];
}
