/** What the report says, in a form that the terminal and the HTML page both show. */

import { describeSettings } from './advise.js';
import { AGREEMENT_MEANINGS } from './agreement.js';
import {
  type BenchResults,
  bestStep,
  describeLevel,
  type LoadLevelResult,
  type ModelBenchResult,
  type TuningAdvice,
} from './results.js';
import { showNumber, showPercent } from './text.js';

/** A paragraph or a table of the report. */
export type ReportBlock =
  | { kind: 'text' | 'note' | 'error' | 'code'; text: string }
  /** The first row is the header. */
  | { kind: 'table'; rows: string[][]; leftColumns: number };

export interface ReportSection {
  title: string;
  blocks: ReportBlock[];
}

/** The fewest responses that give a meaningful p99. With fewer, p99 is just the slowest. */
const ENOUGH_FOR_P99 = 100;

export function describeRun({ target, secondsPerStep, mode, machine }: BenchResults): string {
  const counting = mode === 'rate' ? ', latency from the planned send time' : '';
  return `${target}; ${secondsPerStep} s a step${counting}; sent from ${machine.cores} cores of ${machine.cpu}`;
}

export function modelSection(results: BenchResults, model: ModelBenchResult): ReportSection {
  const { name, platform, inputs, steps, error } = model;
  const blocks: ReportBlock[] = [];
  const sent = inputs.map((input) => `${input.name} ${input.datatype} [${input.shape.join(', ')}]`);
  if (sent.length > 0) blocks.push({ kind: 'text', text: `inputs: ${sent.join(', ')}` });
  if (steps.length > 0) blocks.push({ kind: 'table', rows: stepRows(results, steps), leftColumns: 0 });
  for (const step of steps) {
    for (const { message, count } of step.errors)
      blocks.push({ kind: 'error', text: `${count} failed at ${describeLevel(results.mode, step.level)}: ${message}` });
  }
  for (const text of [...model.notes, ...caveats(steps)]) blocks.push({ kind: 'note', text });
  if (error) blocks.push({ kind: 'error', text: error });
  return { title: platform ? `${name} (${platform})` : name, blocks };
}

function stepRows({ mode }: BenchResults, steps: readonly LoadLevelResult[]): string[][] {
  const latency = (key: 'p50' | 'p90' | 'p95' | 'p99' | 'max'): Column => [
    `${key} ms`,
    (step) => showNumber(step.latencyMs?.[key]),
  ];
  type Column = [title: string, show: (step: LoadLevelResult) => string, isShown?: boolean];
  const columns: Column[] = [
    [mode === 'rate' ? 'planned/s' : 'concurrency', (step) => String(step.level)],
    ['requests/s', (step) => showNumber(step.requestsPerSecond)],
    ['rows/s', (step) => showNumber(step.rowsPerSecond), steps.some((step) => step.rows !== step.succeeded)],
    ...(['p50', 'p90', 'p95', 'p99', 'max'] as const).map(latency),
    ['batch', (step) => showNumber(step.meanBatchSize), steps.some((step) => step.meanBatchSize)],
    ['failed', (step) => String(step.failed)],
    ['unsent', (step) => String(step.unsent), steps.some((step) => step.unsent)],
  ];
  const shown = columns.filter(([, , isShown = true]) => isShown);
  return [shown.map(([title]) => title), ...steps.map((step) => shown.map(([, show]) => show(step)))];
}

function caveats(steps: readonly LoadLevelResult[]): string[] {
  const where = (applies: (step: LoadLevelResult) => boolean, text: string) => {
    const levels = steps.filter(applies).map(({ level }) => level);
    return levels.length > 0 ? [`at ${levels.join(', ')}: ${text}`] : [];
  };
  return [
    ...where((step) => step.isSenderBound, 'the thread that sends was the limit, so the model may be able to do more'),
    ...where((step) => step.unsent > 0, 'answers fell so far behind the plan that some requests were never sent'),
    ...where(
      ({ succeeded }) => succeeded > 0 && succeeded < ENOUGH_FOR_P99,
      `fewer than ${ENOUGH_FOR_P99} answers, so p99 is the slowest of them; raise --duration`,
    ),
  ];
}

export function adviceSection(
  { mode, latencyBudgetMs }: BenchResults,
  name: string,
  advice: TuningAdvice,
): ReportSection {
  const rows = advice.trials.map((trial) => {
    const best = bestStep(trial.steps, latencyBudgetMs);
    const shown = best ?? trial.steps[0];
    const throughput = best ? showNumber(best.rowsPerSecond) : trial.error ? 'did not load' : 'misses';
    return [
      describeSettings(trial),
      throughput,
      String(shown?.level ?? '-'),
      showNumber(shown?.latencyMs?.p99),
      showNumber(shown?.meanBatchSize),
    ];
  });
  const blocks: ReportBlock[] = [];
  if (rows.length > 0)
    blocks.push({
      kind: 'table',
      rows: [['settings', 'rows/s', `at ${mode}`, 'p99 ms', 'batch'], ...rows],
      leftColumns: 1,
    });
  for (const trial of advice.trials)
    if (trial.error) blocks.push({ kind: 'note', text: `${describeSettings(trial)}: ${trial.error}` });
  blocks.push({ kind: 'text', text: advice.summary });
  if (advice.config) blocks.push({ kind: 'code', text: advice.config });
  return { title: `${name}, for a p99 of ${latencyBudgetMs} ms`, blocks };
}

/** The table that compares models. Its ratios are to the first model that was measured. */
export function comparisonSection({ models, mode, latencyBudgetMs }: BenchResults): ReportSection | undefined {
  const figures = models.map(({ name, platform, steps, agreement }) => {
    const best = bestStep(steps, latencyBudgetMs);
    return { name, platform, agreement, level: steps[0]?.level, latency: steps[0]?.latencyMs?.p50, best };
  });
  const baseline = figures.find(({ latency }) => latency !== undefined);
  if (models.length < 2 || !baseline) return undefined;
  const ratio = (over = Number.NaN, under = Number.NaN) =>
    Number.isFinite(over / under) ? `${showNumber(over / under)}×` : '-';
  const rows = figures.map(({ name, platform, agreement, latency, best }) => [
    name,
    platform,
    showPercent(agreement?.share),
    showNumber(latency),
    ratio(baseline.latency, latency),
    showNumber(best?.rowsPerSecond),
    ratio(best?.rowsPerSecond, baseline.best?.rowsPerSecond),
    String(best?.level ?? '-'),
    showNumber(best?.latencyMs?.p99),
  ]);
  const header = [
    'model',
    'platform',
    'agreement',
    'latency ms',
    'speed',
    'best rows/s',
    'ratio',
    `at ${mode}`,
    'p99 ms',
  ];
  const task = models.find(({ agreement }) => agreement)?.agreement?.task;
  const within = latencyBudgetMs === undefined ? '' : ` and p99 within ${latencyBudgetMs} ms`;
  const text = `latency is p50 at ${describeLevel(mode, baseline.level as number)}; the best step has no failures${within}; ratios are to ${baseline.name}`;
  return {
    title: 'Comparison',
    blocks: [
      { kind: 'table', rows: [header, ...rows], leftColumns: 2 },
      { kind: 'note', text },
      ...(task ? [{ kind: 'note', text: `agreement is ${AGREEMENT_MEANINGS[task]}` } as const] : []),
    ],
  };
}
