/** The figures that the project has a target for, and the summary that ends a run. */

import { showNumber } from '../ts/tools/bench/text.js';
import { showSpread, spreadOf } from './report.js';

export type Aim = {
  /** What was measured, and against what. */
  work: string;
  /** By default the figure is a ratio. */
  unit?: 'ms';
  /** The figure in each round. It is empty if a server that it needs did not run. */
  turns: number[];
} & ({ atMost: number } | { atLeast: number });

/** Adds the median, the range and the verdict to an aim. */
export function judge(aim: Aim) {
  const spread = spreadOf(aim.turns);
  const isMet = spread && ('atMost' in aim ? spread.median <= aim.atMost : spread.median >= aim.atLeast);
  return { ...aim, ...spread, isMet };
}

export function summarize(aims: readonly Aim[]): string {
  const line = (aim: Aim) => {
    const unit = aim.unit ? ` ${aim.unit}` : '×';
    const bound = 'atMost' in aim ? `at most ${showNumber(aim.atMost)}` : `at least ${showNumber(aim.atLeast)}`;
    const { isMet } = judge(aim);
    const verdict = isMet === undefined ? 'not measured' : isMet ? 'met' : '**missed**';
    return `| ${aim.work} | ${showSpread(aim.turns, unit)} | ${bound}${unit} | ${verdict} |`;
  };
  return ['| Work, default settings | Measured | Aim | |', '|---|--:|--:|---|', ...aims.map(line)].join('\n');
}
