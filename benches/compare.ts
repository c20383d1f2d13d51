/** Times contenders in turns, so that drift hits all alike. */

import type { Figures, Row } from './report.js';

export interface Timing {
  seconds: number;
  rounds: number;
}

export interface Contender {
  name: string;
  measure(seconds: number): Promise<Figures>;
}

const RATIOS = { rateRatio: 'rowsPerSecond', cpuRatio: 'cpuMicrosecondsPerRow', p50Ratio: 'p50Ms' } as const;

/** Measures each contender in each round, after a warm-up. Ratios are to the first contender in the same round. */
export async function compare(contenders: readonly Contender[], { seconds, rounds }: Timing): Promise<Row[]> {
  const measure = (contender: Contender, length: number) =>
    contender.measure(length).catch((cause: Error) => {
      throw new Error(`${contender.name}: ${cause.message}`, { cause });
    });
  for (const contender of contenders) await measure(contender, seconds / 2);

  const rows = contenders.map(({ name }): Row => ({ name, turns: [] }));
  for (let round = 0; round < rounds; round++) {
    let baseline: Figures | undefined;
    for (const [index, contender] of contenders.entries()) {
      const figures = await measure(contender, seconds);
      baseline ??= figures;
      rows[index]?.turns.push({ ...figures, ...ratios(figures, baseline) });
    }
  }
  return rows;
}

function ratios(figures: Figures, baseline: Figures): Figures {
  const pairs = Object.entries(RATIOS).flatMap(([ratio, figure]) => {
    const value = figures[figure];
    const base = baseline[figure];
    return value && base ? [[ratio, value / base]] : [];
  });
  return Object.fromEntries(pairs);
}
