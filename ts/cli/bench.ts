/** `nereid bench`: throughput and latency of the user's models. */

import { availableParallelism, cpus } from 'node:os';
import { invalid } from '../base/errors.js';
import { writeOutput } from '../base/full-disk.js';
import { MANIFEST } from '../base/package.js';
import { printable } from '../base/printable.js';
import { describeFlags, flag } from '../options/arguments.js';
import { AnswerChecker } from '../tools/bench/answer-checker.js';
import { renderHtml } from '../tools/bench/html.js';
import { readInputFile } from '../tools/bench/input-file.js';
import { type BenchOptions, measureModel } from '../tools/bench/measure.js';
import { type BenchResults, FORMAT_VERSION } from '../tools/bench/results.js';
import type { ProgressListener } from '../tools/bench/runner.js';
import { adviceSection, comparisonSection, describeRun, modelSection } from '../tools/bench/sections.js';
import type { BenchTarget } from '../tools/bench/target.js';
import { renderText } from '../tools/bench/terminal.js';
import { showNumber } from '../tools/bench/text.js';
import { BENCH_FLAGS, type BenchFlags, DEFAULT_CONCURRENCY, initialBenchState } from './flags/bench.js';
import type { ServeOptions } from './flags/state.js';
import { parseRepositoryCommand } from './flags.js';
import { createLogger } from './log.js';
import { showProgress } from './progress.js';
import { checkReportFiles } from './report-files.js';

export const BENCH_HELP = `Usage: nereid bench [MODEL...] [--model-repository=PATH | --url=URL] [FLAGS]

Measures throughput and latency at each level of load, and compares the models if there are several. With no MODEL it
takes them all. Without --url it loads them in this process, one at a time, and changes no file of the repository: pass
the flags that you serve with, such as --runtime-path. It exits 1 if a model cannot be measured or a request fails.

${Object.entries(BENCH_FLAGS)
  .map(([title, flags]) => `${title}:\n${describeFlags(flags)}`)
  .join('\n\n')}`;

export async function bench(args: readonly string[]): Promise<number> {
  const state = initialBenchState();
  const named: string[] = [];
  const flags = Object.values(BENCH_FLAGS)
    .flat()
    .map((own) => flag(own.name, own.type, undefined, (_, value) => own.apply(state, value)));
  const command = parseRepositoryCommand(args, flags, named);
  named.push(...(command.server.models ?? []).filter((name) => name !== '*'));
  const path = state.url ? undefined : named.find((name) => name.includes('/'));
  if (path) throw invalid(`'${path}' is not a model's name; for a folder write --model-repository=${path}`);
  await checkFlags(state, command.server.modelRepository !== undefined);
  const plan = await makePlan(state);

  const target = await openTarget(state, command);
  const results = startResults(target, plan);
  try {
    const names = named.length > 0 ? [...new Set(named)] : await target.listModels();
    if (names.length === 0)
      throw invalid(`there are no models to measure; ${state.url ? 'load one first' : 'check --model-repository'}`);
    plan.workload.isOneOfMany = names.length > 1;
    console.info(describeRun(results));
    const checker = new AnswerChecker(target, plan);
    for (const name of names) {
      const model = await measureModel(target, name, plan, createProgress(), checker);
      results.models.push(model);
      showProgress('');
      console.info(renderText(modelSection(results, model)));
      if (model.advice) console.info(renderText(adviceSection(results, name, model.advice)));
    }
  } finally {
    await target.close();
  }

  const comparison = comparisonSection(results);
  if (comparison) console.info(renderText(comparison));
  if (state.json) await writeOutput(state.json, `${JSON.stringify(results, undefined, 2)}\n`, '--json');
  if (state.html) await writeOutput(state.html, renderHtml(results), '--html');
  return Number(results.models.some(({ error, steps }) => error || steps.some(({ failed }) => failed > 0)));
}

async function checkFlags(state: BenchFlags, hasRepository: boolean): Promise<void> {
  if (state.url && hasRepository) throw invalid('pass --url or --model-repository, not both');
  if (state.rate && state.concurrency) throw invalid('pass --concurrency or --rate, not both');
  if (!state.url && (state.format || Object.keys(state.headers).length > 0))
    throw invalid('--header and --tensor-format are for a running server; pass --url too');
  await checkReportFiles(state);
}

async function makePlan(state: BenchFlags): Promise<BenchOptions> {
  const { inputData, shapes, batchSize, text, sequenceLength, rate, concurrency, seconds, timeoutSeconds } = state;
  const files = inputData.filter((source) => source !== 'zero' && source !== 'random');
  const streams = (await Promise.all(files.map(readInputFile))).flat();
  const levels = rate ?? concurrency;
  return {
    version: state.version?.toString(),
    budgetMs: state.budgetMs,
    workload: {
      streams,
      shapes,
      batchSize,
      text,
      sequenceLength,
      isZero: inputData.includes('zero'),
      isOneOfMany: false,
    },
    schedule: {
      mode: rate ? 'rate' : 'concurrency',
      levels: levels ?? DEFAULT_CONCURRENCY,
      isDefault: !levels,
      seconds,
      timeoutSeconds,
    },
  };
}

/** Opens a remote or an in-process target. Each is imported on demand: one needs no addon, the other no HTTP client. */
async function openTarget(
  state: BenchFlags,
  { server, log }: Pick<ServeOptions, 'server' | 'log'>,
): Promise<BenchTarget> {
  const { url, headers, format, timeoutSeconds } = state;
  if (url) return (await import('../tools/bench/remote.js')).openRemote(url, { headers, format, timeoutSeconds });
  // The report shows each error itself.
  const logger = createLogger({ info: false, error: false, ...log });
  return (await import('../tools/bench/local.js')).openLocal({ ...server, logger });
}

function startResults(target: BenchTarget, { schedule, budgetMs }: BenchOptions): BenchResults {
  return {
    formatVersion: FORMAT_VERSION,
    nereid: MANIFEST.version,
    startedAt: new Date().toISOString(),
    target: target.title,
    machine: { cpu: cpus()[0]?.model ?? process.arch, cores: availableParallelism(), node: process.versions.node },
    mode: schedule.mode,
    secondsPerStep: schedule.seconds,
    latencyBudgetMs: budgetMs,
    models: [],
  };
}

/** Shows progress: on a terminal the current step and the last result, and in a log a line for each result. */
function createProgress(): ProgressListener {
  let current = '';
  let last = '';
  return {
    begin(what) {
      current = printable(what);
      showProgress(`${current}${last && ` (last: ${last})`}`);
    },
    end({ rowsPerSecond, latencyMs, failed }) {
      last = `${showNumber(rowsPerSecond)} rows/s, p99 ${showNumber(latencyMs?.p99)} ms${failed ? `, ${failed} failed` : ''}`;
      if (!process.stderr.isTTY) console.error(`${current}: ${last}`);
    },
  };
}
