/** Configs and labels as people save them. Whatever Triton would refuse or misread gets a warning. */

import { readFile } from 'node:fs/promises';
import type { Report } from '../base/diagnostic.js';
import { decodeText } from '../base/files.js';
import { ODD_SPACE, plainSpaces, warnOfOddSpace } from '../config/pasted.js';

const SAVE_AS_UTF8 = 'save it as UTF-8, with no byte order mark';

async function readSaved(file: string, report: Report): Promise<{ text: string; isGuess: boolean } | undefined> {
  const { text, encoding } = decodeText(await readFile(file));
  if (text.includes('\0'))
    return report.error(
      'encoding',
      { file },
      'this file is not text, or is UTF-16 with no byte order mark',
      SAVE_AS_UTF8,
    );
  const isGuess = encoding === 'Windows-1252';
  if (encoding !== 'UTF-8' && !isGuess)
    report.warning('encoding', { file }, `this file is ${encoding}, which Triton cannot read`, SAVE_AS_UTF8);
  return { text, isGuess };
}

function warnOfGuess(file: string, report: Report): void {
  report.warning('encoding', { file }, 'this file is not UTF-8, and was read as Windows-1252', SAVE_AS_UTF8);
}

export async function readConfigText(file: string, report: Report): Promise<string | undefined> {
  const saved = await readSaved(file, report);
  // A comment may be in any encoding.
  if (saved?.isGuess && /^[^#\n]*[^\0-\x7f]/m.test(saved.text)) warnOfGuess(file, report);
  return saved?.text;
}

/**
 * A line's number is its class, so empty lines count, except at the end. Quotes are a label's own, and stay as they
 * are.
 */
export async function readLabelFile(file: string, report: Report): Promise<string[] | undefined> {
  const saved = await readSaved(file, report);
  if (!saved) return undefined;
  if (saved.isGuess) warnOfGuess(file, report);
  const lines = saved.text.trimEnd().split('\n');
  const index = lines.findIndex((line) => line.search(ODD_SPACE) >= 0);
  const source = lines[index];
  if (source) warnOfOddSpace({ file, line: index + 1, column: source.search(ODD_SPACE) + 1, source }, report);
  return lines.join('') ? lines.map((line) => plainSpaces(line).trimEnd()) : [];
}
