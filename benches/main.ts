/** `npm run bench`. It prints Markdown, and docs/reference/performance.md has the method. */

import { mkdir, writeFile } from 'node:fs/promises';
import { availableParallelism, cpus, totalmem } from 'node:os';
import { dirname, join } from 'node:path';
import { invalid, messageOf } from '../ts/base/errors.js';
import { MANIFEST } from '../ts/base/package.js';
import { type Plot, plotSvg } from '../ts/tools/bench/plot.js';
import { type Aim, judge, summarize } from './aims.js';
import { findGpu, NETWORKS } from './networks.js';
import { type CommandLine, parseCommandLine, USAGE } from './options.js';
import { Processes } from './processes.js';
import { runProgram, scratchFolder } from './program.js';
import { toJson, toMarkdown } from './report.js';
import { type Run, type Suite, unlessUnavailable } from './suite.js';
import { ingest, queries } from './suites/embeddings.js';
import { eventLoop } from './suites/event-loop.js';
import { generation } from './suites/generation.js';
import { gpuSuite } from './suites/gpu.js';
import { gpuIngest } from './suites/gpu-ingest.js';
import { bytes, connections } from './suites/growth.js';
import { lazy, models, scrape } from './suites/many-models.js';
import { overhead } from './suites/overhead.js';
import { overload } from './suites/overload.js';
import { padding } from './suites/padding.js';
import { peers, sweep } from './suites/peers.js';
import { python } from './suites/python.js';
import { jpeg, minilm, resnet } from './suites/real-models.js';
import { refusals } from './suites/refusals.js';
import { rerank } from './suites/rerank.js';
import { startup } from './suites/startup.js';
import { threads } from './suites/threads.js';
import { triton } from './suites/triton.js';

/** The version of the `--json` format. It goes up when a field changes its meaning or goes away. */
const FORMAT_VERSION = 1;

/** The suites whose figures are in the summary, which `--only=aims` selects. */
const AIM_SUITES: Record<string, Suite> = {
  ingest,
  queries,
  rerank,
  minilm,
  resnet,
  jpeg,
  models,
  lazy,
  scrape,
  python,
  triton,
};

const CPU_SUITES: Record<string, Suite> = {
  ...AIM_SUITES,
  generation,
  overhead,
  padding,
  peers,
  sweep,
  connections,
  bytes,
  startup,
  'event-loop': eventLoop,
  threads,
  overload,
  refusals,
};

interface Result {
  name: string;
  tables: object[];
  aims: Aim[];
  skipped: { what: string; reason: string }[];
  error?: string;
}

function pickSuites({ device, only, plotFile }: CommandLine): [string, Suite][] {
  const all: [string, Suite][] = device
    ? [...NETWORKS.map((model): [string, Suite] => [model, gpuSuite(model, device)]), ['ingest', gpuIngest(device)]]
    : Object.entries(CPU_SUITES);
  const picked = all.filter(
    ([name, suite]) => only.test(name) || (suite === AIM_SUITES[name] && only.source === 'aims'),
  );
  if (picked.length === 0) throw invalid(`--only matches none of ${all.map(([name]) => name).join(', ')}`);
  if (plotFile && !picked.some(([, suite]) => suite === sweep)) throw invalid('--plot needs the sweep suite to run');
  return picked;
}

async function describeMachine({ device }: CommandLine) {
  const gpu = device === 'cuda' ? await findGpu() : undefined;
  if (gpu && 'problem' in gpu) throw invalid(`--gpu needs a GPU and Python's torch, but ${gpu.problem}`);
  return { cores: availableParallelism(), cpu: cpus()[0]?.model, memoryBytes: totalmem(), gpu: gpu?.name };
}

async function save(file: string, content: string): Promise<void> {
  await mkdir(dirname(file), { recursive: true });
  await writeFile(file, content);
}

/** Runs one suite. A failure is reported and does not stop the other suites, since a whole run takes minutes. */
async function runSuite(name: string, suite: Suite, line: CommandLine, scratch: string): Promise<Result> {
  console.info(`\n## ${name}`);
  const result: Result = { name, tables: [], aims: [], skipped: [] };
  const started = performance.now();
  const missed: string[] = [];
  let drawn: Plot | undefined;
  const output: Pick<Run, 'show' | 'skip' | 'aim' | 'miss' | 'plot'> = {
    show(table) {
      console.info(`\n${toMarkdown(table)}`);
      result.tables.push(toJson(table));
    },
    skip(what, reason) {
      console.info(`\nSkipped ${what}: ${reason}`);
      result.skipped.push({ what, reason });
    },
    aim: (aim) => void result.aims.push(judge(aim)),
    miss: (problem) => void missed.push(problem),
    plot(plot) {
      drawn = plot;
    },
  };
  try {
    await mkdir(scratch);
    const running = Processes.using((processes) => suite({ ...line, ...output, scratch, processes }));
    await unlessUnavailable(output, name, running);
    if (missed.length > 0) throw new Error(`aims were missed:\n${missed.join('\n')}`);
    if (drawn && line.plotFile) await save(line.plotFile, plotSvg(drawn));
    console.error(`\n${name} took ${Math.round((performance.now() - started) / 1000)} s`);
  } catch (error) {
    result.error = messageOf(error);
    console.error(`\nerror: ${name}: ${result.error}`);
    process.exitCode = 1;
  }
  return result;
}

function printSummary(results: readonly Result[]): void {
  const aims = results.flatMap(({ aims }) => aims);
  if (aims.length === 0) return;
  console.info(`\n## Summary\n\n${summarize(aims)}`);
  for (const { name, error, skipped } of results) {
    if (error) console.info(`\nThe ${name} suite failed.`);
    for (const { what } of skipped)
      console.info(`\nThe ${name} suite ${what === name ? 'was skipped' : `skipped ${what}`}.`);
  }
}

async function main(line: CommandLine): Promise<void> {
  if (line.help) return console.info(`${USAGE}\n\nSuites: ${Object.keys(CPU_SUITES).join(', ')}`);
  const suites = pickSuites(line);
  // With no settings a model would take a GPU, and be compared with a bare runtime on the CPU.
  if (line.device !== 'cuda') process.env.CUDA_VISIBLE_DEVICES = '';
  const machine = await describeMachine(line);
  const { seconds, rounds } = line;
  const hardware = [`${machine.cores} cores of ${machine.cpu}`, machine.gpu].filter(Boolean).join(', ');
  console.info(`${hardware}, Node ${process.version}. Medians and ranges of ${rounds} turns of ${seconds} s.`);
  console.info("A ratio is to the table's first row, in the same round.");

  const scratch = scratchFolder();
  const versions = { nereid: MANIFEST.version, node: process.version };
  const about = { formatVersion: FORMAT_VERSION, startedAt: new Date(), versions, machine, seconds, rounds };
  const results: Result[] = [];
  for (const [name, suite] of suites) {
    results.push(await runSuite(name, suite, line, join(scratch, name)));
    if (line.jsonFile) await save(line.jsonFile, `${JSON.stringify({ ...about, suites: results }, null, 2)}\n`);
  }
  printSummary(results);
}

await runProgram((args) => main(parseCommandLine(args)));
