/** What `nereid optimize` shows, for the terminal and as a page. */

import { showSize } from '../../base/size.js';
import { AGREEMENT_MEANINGS } from '../bench/agreement.js';
import { renderPage, renderSection } from '../bench/html.js';
import type { Plot } from '../bench/plot.js';
import type { ReportBlock, ReportSection } from '../bench/sections.js';
import { escapeMarkup, showNumber, showPercent } from '../bench/text.js';
import type { CandidateResult, OptimizeResults } from './results.js';

export function resultSection(results: OptimizeResults): ReportSection {
  const { model, converted, candidates, samples, task, concurrency, goal, notes } = results;
  const hasAccuracy = candidates.some(({ accuracy }) => accuracy !== undefined);
  const columns: [title: string, show: (candidate: CandidateResult) => string, isShown?: boolean][] = [
    ['#', (candidate) => String(candidates.indexOf(candidate) + 1)],
    ['format', ({ format }) => format],
    ['precision', ({ precision }) => precision],
    ['verdict', ({ id, status }) => (id === results.winner ? 'winner' : status)],
    ['size', ({ bytes }) => (bytes === undefined ? '-' : showSize(bytes))],
    ['agreement', ({ agreement }) => showPercent(agreement)],
    ['accuracy', ({ accuracy }) => showPercent(accuracy), hasAccuracy],
    ['error', ({ outputError }) => (outputError ? outputError.toExponential(0) : String(outputError ?? '-'))],
    ['latency ms', ({ latencyMs }) => showNumber(latencyMs)],
    ['rows/s', ({ rowsPerSecond }) => showNumber(rowsPerSecond)],
    ['speed-up', ({ speedUp }) => (speedUp ? `${speedUp.toFixed(2)}×` : '-')],
  ];
  const shown = columns.filter(([, , isShown = true]) => isShown);
  const rows = [
    shown.map(([title]) => title),
    ...candidates.map((candidate) => shown.map(([, show]) => show(candidate))),
  ];
  const method = [
    `agreement is ${AGREEMENT_MEANINGS[task]}, on ${samples.judged} ${samples.areReal ? 'samples that calibration did not see' : 'generated inputs'}`,
    `latency is one caller's median, rows/s is under ${concurrency} callers, and the speed-up is in ${goal}`,
    ...(samples.areReal ? [] : ['without real samples, only a candidate that matches to rounding can win']),
    ...notes,
  ];
  const winningSpeedUp = candidates.find(({ id }) => id === results.winner)?.speedUp ?? 1;
  const blocks: ReportBlock[] = [
    { kind: 'table', rows, leftColumns: 4 },
    ...method.map((text): ReportBlock => ({ kind: 'note', text })),
    ...byText(
      candidates,
      ({ status, reason, notes }) => [...notes, ...(status === 'rejected' && reason ? [reason] : [])],
      'note',
    ),
    ...byText(
      candidates,
      ({ id, status, speedUp = 0 }) =>
        status === 'accepted' && speedUp > winningSpeedUp
          ? [`its lead over the winner is within the noise; raise --duration, or pass --choose=${id}`]
          : [],
      'note',
    ),
    ...byText(candidates, ({ status, reason }) => (status === 'failed' && reason ? [reason] : []), 'error'),
    { kind: 'code', text: describeWinner(results) },
  ];
  return { title: model === converted ? model : `${model}, with ${converted} converted`, blocks };
}

/** One block for each text, with the numbers of the rows that it is about. */
function byText(
  candidates: CandidateResult[],
  textsOf: (candidate: CandidateResult) => string[],
  kind: 'note' | 'error',
): ReportBlock[] {
  return [...new Set(candidates.flatMap(textsOf))].map((text) => {
    const numbers = candidates.flatMap((candidate, index) =>
      textsOf(candidate).includes(text) ? `#${index + 1}` : [],
    );
    return { kind, text: `${numbers.join(', ')}: ${text}` };
  });
}

function describeWinner({ candidates, winner, goal }: OptimizeResults): string {
  const best = candidates.find(({ id }) => id === winner);
  if (!best || best === candidates[0])
    return 'The original wins: no accepted candidate is faster by more than the noise.';
  return `${best.format} in ${best.precision} wins (${best.id}): ${best.speedUp?.toFixed(2)}× the original's speed, in ${goal}.`;
}

export function renderReport(results: OptimizeResults): string {
  const { model, machine, startedAt, nereid, candidates, maxLoss } = results;
  // Labels go above and below by turns, so neighbours must be next to each other here.
  const timed = candidates.filter(({ speedUp }) => speedUp).sort((a, b) => Number(a.speedUp) - Number(b.speedUp));
  const lowest = Math.min(0.99, 1 - maxLoss, ...timed.map(({ agreement = 1 }) => agreement));
  const plot: Plot = {
    title: 'Agreement against speed',
    x: { label: `speed-up in ${results.goal}`, scale: 'linear' },
    y: { label: 'agreement, %', scale: 'linear', from: Math.max(0, 100 * lowest - 1) },
    series: timed.map((candidate) => {
      const { format, precision, speedUp = 0, agreement = 0 } = candidate;
      const label = String(candidates.indexOf(candidate) + 1);
      return { name: `${label}: ${format}, ${precision}`, points: [{ x: speedUp, y: 100 * agreement, label }] };
    }),
    limit: maxLoss > 0 ? { y: 100 * (1 - maxLoss), label: 'the least allowed' } : undefined,
  };
  const about = `${[`${machine.cores} cores of ${machine.cpu}`, ...machine.gpus].join(', ')}; ${startedAt}, Nereid ${nereid}`;
  return renderPage(
    `nereid optimize: ${model}`,
    `<h1>nereid optimize</h1>\n<p class="note">${escapeMarkup(about)}</p>\n${renderSection(resultSection(results), [plot])}`,
  );
}
