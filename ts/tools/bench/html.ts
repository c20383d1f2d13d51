/** Renders the report as one self-contained HTML page. */

import { describeSettings } from './advise.js';
import { type Plot, plotSvg, type Series } from './plot.js';
import { type BenchResults, describeLevel, type LoadLevelResult, type ModelBenchResult } from './results.js';
import {
  adviceSection,
  comparisonSection,
  describeRun,
  modelSection,
  type ReportBlock,
  type ReportSection,
} from './sections.js';
import { escapeMarkup } from './text.js';

const STYLE = `
body { font: 15px/1.5 system-ui, sans-serif; color: #222; background: #fff; max-width: 1100px; margin: 2em auto; padding: 0 1em; overflow-wrap: anywhere }
h2 { margin-top: 2em; border-bottom: 1px solid #ddd }
.table { overflow-x: auto; margin: 1em 0 }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; white-space: nowrap }
th, td { padding: .25em .55em; text-align: right; border-bottom: 1px solid #e8e8e8 }
.left { text-align: left }
.note { color: #666; margin: .2em 0 }
.error { color: #b00020; white-space: pre-wrap }
pre { background: #f4f4f4; padding: 1em; overflow-x: auto }
.plots { display: flex; flex-wrap: wrap; align-items: flex-start; gap: 20px; margin: 1em 0 }
svg { width: 540px; max-width: 100%; height: auto }
svg:only-child { width: 720px }`;

export function renderHtml(results: BenchResults): string {
  const { models, latencyBudgetMs, mode } = results;
  const limit =
    latencyBudgetMs === undefined ? undefined : { y: latencyBudgetMs, label: `budget, ${latencyBudgetMs} ms` };
  const curve = (name: string, steps: LoadLevelResult[], key: 'p50' | 'p90' | 'p99' = 'p99'): Series => ({
    name,
    points: steps.map((step) => ({
      x: step.rowsPerSecond,
      y: step.latencyMs?.[key] ?? 0,
      note: describeLevel(mode, step.level),
    })),
  });
  const latencyPlot = (title: string, series: Series[]): Plot => ({
    title,
    x: { label: 'rows/s' },
    y: { label: 'latency, ms' },
    series,
    limit,
  });
  const throughputPlot = (shown: ModelBenchResult[]): Plot => ({
    title: 'Throughput against load',
    x: mode === 'rate' ? { label: 'planned requests/s' } : { label: 'concurrency', scale: 'log' },
    y: { label: 'rows/s' },
    series: shown.map(({ name, steps }) => ({
      name,
      points: steps.map((step) => ({ x: step.level, y: step.rowsPerSecond })),
    })),
  });

  const renderModel = (model: ModelBenchResult) => {
    const { name, steps, advice } = model;
    const percentiles = (['p50', 'p90', 'p99'] as const).map((key) => curve(key, steps, key));
    const measured = renderSection(modelSection(results, model), [
      latencyPlot('Latency against throughput', percentiles),
      throughputPlot([model]),
    ]);
    if (!advice) return measured;
    const trials = advice.trials.map((trial) => curve(describeSettings(trial), trial.steps));
    return (
      measured + renderSection(adviceSection(results, name, advice), [latencyPlot('p99 against throughput', trials)])
    );
  };
  const comparison = comparisonSection(results);
  const curves = models.map(({ name, steps }) => curve(name, steps));

  return renderPage(
    `nereid bench: ${models.map(({ name }) => name).join(', ')}`,
    `<h1>nereid bench</h1>
<p>${escapeMarkup(describeRun(results))}</p>
<p class="note">${escapeMarkup(`${results.startedAt}, Nereid ${results.nereid}, Node ${results.machine.node}`)}</p>
${comparison ? renderSection(comparison, [latencyPlot('p99 against throughput', curves), throughputPlot(models)]) : ''}
${models.map(renderModel).join('')}`,
  );
}

/** Wraps `body`, which is HTML, in a page that loads nothing. */
export function renderPage(title: string, body: string): string {
  return `<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>${escapeMarkup(title)}</title>
<style>${STYLE}</style>
${body}</html>
`;
}

/** Renders a section and its plots, leaving out the series and plots that have nothing to show. */
export function renderSection({ title, blocks }: ReportSection, plots: Plot[]): string {
  const drawn = plots.flatMap((plot) => {
    const series = plot.series.filter(({ points }) => points.some(({ y }) => y > 0));
    return series.length > 0 ? plotSvg({ ...plot, series }) : [];
  });
  return `<h2>${escapeMarkup(title)}</h2>\n${blocks.map(renderBlock).join('\n')}\n<div class="plots">${drawn.join('')}</div>\n`;
}

function renderBlock(block: ReportBlock): string {
  if (block.kind === 'code') return `<pre>${escapeMarkup(block.text)}</pre>`;
  if (block.kind !== 'table') return `<p class="${block.kind}">${escapeMarkup(block.text)}</p>`;
  const renderRow = (cells: string[], index: number) => {
    const tag = index === 0 ? 'th' : 'td';
    const renderCell = (cell: string, column: number) =>
      `<${tag}${column < block.leftColumns ? ' class="left"' : ''}>${escapeMarkup(cell)}</${tag}>`;
    return `<tr>${cells.map(renderCell).join('')}</tr>`;
  };
  return `<div class="table"><table>\n${block.rows.map(renderRow).join('\n')}\n</table></div>`;
}
