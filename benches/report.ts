/** Results as medians with their spread, for Markdown and for JSON. */

import { showNumber } from '../ts/tools/bench/text.js';

export const HEADINGS = {
  rowsPerSecond: 'Rows/s',
  rateRatio: 'Rate ratio',
  cpuMicrosecondsPerRow: 'CPU µs/row',
  cpuRatio: 'CPU ratio',
  coresUsed: 'Cores used',
  p50Ms: 'p50 ms',
  p50Ratio: 'p50 ratio',
  p99Ms: 'p99 ms',
  meanMs: 'Mean ms',
  maxMs: 'Max ms',
  loneMs: 'Alone, p50 ms',
  slowdownRatio: 'Max over alone',
  scrapeMs: 'Scrape ms',
  tritonRatio: "Triton's CPU over Nereid's",
  rows: 'Rows answered',
  checked: 'Replies checked',
  cpuNanosecondsPerByte: 'CPU ns/byte',
  megabytesInFlight: 'MB in flight',
  peakGrowthMegabytes: 'Peak RSS growth MB',
  growthOverInFlight: 'Growth over in flight',
  readyMs: 'Ready ms',
  startMegabytes: 'RSS MB when ready',
  residentMegabytes: 'RSS MB when idle',
  idleCpuPercent: 'Idle CPU % of a core',
  loopDelayP99Ms: 'Loop delay p99 ms',
  loopDelayMaxMs: 'Loop delay max ms',
  capacityPerSecond: 'Capacity rows/s',
  offeredRatio: 'Offered',
  usefulPercent: 'Useful %',
  recoveryMs: 'Recovery ms',
  healthMaxMs: 'Health max ms',
  neighbourMaxMs: 'Other model max ms',
  loadLagMs: "Load's own lag ms",
  refused: 'Refused',
  refusalMaxMs: 'Refusal max ms',
  tokensPerSecond: 'Tokens/s',
  firstTokenP50Ms: 'First token p50 ms',
  firstTokenP99Ms: 'First token p99 ms',
  newPrefixMs: 'First token ms, new',
  repeatedPrefixMs: 'First token ms, repeated',
  prefixRatio: 'Sooner',
  peakMegabytes: 'Peak RSS MB',
};

export type Figure = keyof typeof HEADINGS;

/** What one turn measured. */
export type Figures = Partial<Record<Figure, number>>;

export interface Row {
  name: string;
  turns: Figures[];
}

export interface Table {
  title: string;
  /** The figures that the Markdown table shows. JSON has every figure. */
  columns: Figure[];
  rows: Row[];
}

export interface Spread {
  median: number;
  min: number;
  max: number;
  turns: number[];
}

/** A figure's value in each turn. It is empty for a contender that did not run. */
export function turnsOf(row: Row | undefined, figure: Figure): number[] {
  return row?.turns.flatMap((turn) => turn[figure] ?? []) ?? [];
}

/** One row's figure over another's, round by round. */
export function quotients(row: Row | undefined, base: Row | undefined, figure: Figure): number[] {
  const values = turnsOf(row, figure);
  return turnsOf(base, figure).map((divisor, round) => (values[round] ?? Number.NaN) / divisor);
}

export function spreadOf(turns: number[]): Spread | undefined {
  if (turns.length === 0) return undefined;
  return { median: median(turns), min: Math.min(...turns), max: Math.max(...turns), turns };
}

export function median(values: readonly number[]): number {
  const sorted = values.toSorted((a, b) => a - b);
  const middle = (values.length - 1) / 2;
  return ((sorted[Math.floor(middle)] as number) + (sorted[Math.ceil(middle)] as number)) / 2;
}

export function medianOf(row: Row, figure: Figure): number {
  return spreadOf(turnsOf(row, figure))?.median ?? Number.NaN;
}

/** The median and the range of `turns`, for a table's cell. */
export function showSpread(turns: number[], unit: string): string {
  const spread = spreadOf(turns);
  if (!spread) return '-';
  const [min, max] = [spread.min, spread.max].map(showNumber);
  const median = `${showNumber(spread.median)}${unit}`;
  return min === max ? median : `${median} (${min} to ${max})`;
}

export function toMarkdown({ title, columns, rows }: Table): string {
  const cell = (row: Row, figure: Figure) => showSpread(turnsOf(row, figure), figure.endsWith('Ratio') ? '×' : '');
  const line = (cells: string[]) => `| ${cells.join(' | ')} |`;
  return [
    `${title}:\n`,
    `| ${line(columns.map((figure) => HEADINGS[figure]))}`,
    `|---|${'--:|'.repeat(columns.length)}`,
    ...rows.map((row) => line([row.name, ...columns.map((figure) => cell(row, figure))])),
  ].join('\n');
}

export function toJson({ title, rows }: Table): object {
  const figures = (row: Row) =>
    Object.keys(HEADINGS).map((figure) => [figure, spreadOf(turnsOf(row, figure as Figure))]);
  return { title, rows: rows.map((row) => ({ name: row.name, ...Object.fromEntries(figures(row)) })) };
}
