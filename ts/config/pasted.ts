/** Handles the special spaces that web pages and word processors put in place of plain ones. */

import type { DiagnosticCollector, Location } from '../base/diagnostic.js';

/** Matches no-break, typographic and zero-width spaces. Joiners are left out, since some words and emoji need them. */
export const ODD_SPACE = /[\u00a0\u2000-\u200b\u202f\ufeff]/g;

export function plainSpaces(text: string): string {
  return text.replaceAll(ODD_SPACE, (space) => (/[\u200b\ufeff]/.test(space) ? '' : ' '));
}

export function warnOfOddSpace(first: Location, report: DiagnosticCollector): void {
  const problem = 'this file has no-break or invisible spaces, which were read as if it were typed plainly';
  report.warning('pasted-text', first, problem, 'replace them with plain spaces, as Triton needs');
}
