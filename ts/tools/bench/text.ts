/** Formats numbers, tables and untrusted text for a report. */

import { printable } from '../../base/printable.js';

/** Formats a number to three significant digits, which is more than a benchmark can reproduce. */
export function showNumber(value: number | undefined): string {
  return value !== undefined && Number.isFinite(value)
    ? value.toLocaleString('en-US', { maximumSignificantDigits: 3 })
    : '-';
}

/** Formats a share, rounded down, so that only a whole one shows as 100%. */
export function showPercent(share: number | undefined): string {
  return share === undefined ? '-' : `${Math.floor(share * 1000 + 1e-9) / 10}%`;
}

/** Columns of text, of which the first `leftColumns` align left and the rest right. */
export function alignColumns(rows: readonly (readonly string[])[], leftColumns = 1): string {
  const width = (column: number) => Math.max(...rows.map((row) => row[column]?.length ?? 0));
  const align = (cell: string, column: number) => cell[column < leftColumns ? 'padEnd' : 'padStart'](width(column));
  return rows.map((row) => row.map(align).join('   ').trimEnd()).join('\n');
}

/** Escapes text for HTML or SVG, as content or as a quoted attribute. */
export function escapeMarkup(text: string): string {
  return printable(text).replace(/[&<>"']/g, (sign) => `&#${sign.charCodeAt(0)};`);
}
