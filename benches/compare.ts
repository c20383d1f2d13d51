/** Checks the contenders' answers, times them in turns so that drift hits all alike, and prints the table. */

import type { Contender, Measurement } from './contender.js';
import { type Request, relativeError, type Workload } from './workload.js';

export interface Timing {
  seconds: number;
  rounds: number;
}

/** The first few requests' right answers, and how far from them an answer may be. */
export interface Reference {
  answers: number[][];
  tolerance: number;
}

/** The first contender is the baseline of the ratios. */
export async function compare(
  workload: Workload,
  contenders: readonly Contender[],
  reference: Reference,
  { seconds, rounds }: Timing,
): Promise<void> {
  console.info(`\n${workload.title}, ${workload.callers} callers`);
  for (const contender of contenders) {
    await check(contender, workload, reference);
    await contender.measure(seconds / 2);
  }
  const results = contenders.map((): Measurement[] => []);
  for (let round = 0; round < rounds; round++) {
    for (const [index, contender] of contenders.entries()) results[index]?.push(await contender.measure(seconds));
  }

  const baseline = median(results[0] ?? [], 'rowsPerSecond');
  const rows = results.map((taken, index) => {
    const [rate, rates] = [median(taken, 'rowsPerSecond'), taken.map(({ rowsPerSecond }) => rowsPerSecond)];
    return [
      contenders[index]?.title ?? '',
      show(rate),
      `${show(Math.min(...rates))} to ${show(Math.max(...rates))}`,
      `${show(rate / baseline)}×`,
      show(median(taken, 'cpuMicrosecondsPerRow')),
      show(median(taken, 'p99Milliseconds')),
    ];
  });
  printTable([['', 'rows/s', 'range', 'ratio', 'CPU µs/row', 'p99 ms'], ...rows]);
}

async function check({ title, answer }: Contender, { requests }: Workload, reference: Reference): Promise<void> {
  if (!answer) return;
  for (const [index, expected] of reference.answers.entries()) {
    const error = relativeError(await answer(requests[index] as Request), expected);
    if (!(error <= reference.tolerance)) throw new Error(`${title} answers request ${index} with an error of ${error}`);
  }
}

function median(taken: readonly Measurement[], key: keyof Measurement): number {
  const sorted = taken.map((measurement) => measurement[key] ?? Number.NaN).sort((a, b) => a - b);
  return sorted[Math.floor(sorted.length / 2)] ?? Number.NaN;
}

function show(value: number): string {
  return Number.isNaN(value) ? '-' : value.toLocaleString('en-US', { maximumSignificantDigits: 3 });
}

function printTable(rows: readonly string[][]): void {
  const width = (column: number) => Math.max(...rows.map((row) => row[column]?.length ?? 0));
  for (const row of rows) {
    console.info(row.map((cell, column) => cell[column === 0 ? 'padEnd' : 'padStart'](width(column))).join('   '));
  }
}
