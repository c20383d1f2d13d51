/** `nereid optimize`: the fastest form of a model that still gives its answers. */

import { availableParallelism } from 'node:os';
import { dirname } from 'node:path';
import { invalid } from '../base/errors.js';
import { writeOutput } from '../base/full-disk.js';
import { repositoryFlag } from '../base/shell.js';
import { create } from '../config/schema.js';
import { choice, convert, count, describeFlags, type FlagValueType, flag, text } from '../options/arguments.js';
import { AGREEMENT_MEANINGS, type AgreementTask } from '../tools/bench/agreement.js';
import { renderText } from '../tools/bench/terminal.js';
import { type OptimizeOptions, optimizeModel } from '../tools/optimize/optimize.js';
import { renderReport, resultSection } from '../tools/optimize/report.js';
import { GOALS, type OptimizeResults } from '../tools/optimize/results.js';
import { amount, SHAPE } from './flags/bench.js';
import { parseRepositoryCommand } from './flags.js';
import { TENSOR } from './init.js';
import { abortOnSignals, reportInterruption } from './interruption.js';
import { createProgressBar } from './progress.js';
import { checkReportFiles } from './report-files.js';

type OptimizeFlags = Omit<OptimizeOptions, 'model' | 'server' | 'signal' | 'step' | 'inform' | 'report' | 'shapes'> & {
  shapes: Map<string, number[]>;
  json?: string;
  html?: string;
};

const DEFAULTS = { seconds: 2, timeoutSeconds: 600, concurrency: Math.max(16, 4 * availableParallelism()) };

/** A percentage, which must have its sign, since 0.5 could also mean a half. */
const PERCENT: FlagValueType<number> = {
  placeholder: 'PERCENT',
  wanted: 'a percentage from 0% to 100%, such as 0.5%',
  parse: (written) =>
    /^(0|\d*\.?\d+ ?%)$/.test(written) && parseFloat(written) <= 100 ? parseFloat(written) / 100 : undefined,
};

const LIST = convert(text('ID,ID,...'), (list) =>
  list
    .toLowerCase()
    .split(',')
    .flatMap((id) => id.trim() || []),
);

function set<Key extends keyof OptimizeFlags>(
  name: string,
  key: Key,
  type: FlagValueType<OptimizeFlags[Key]>,
  help: string,
) {
  return flag(name, type, help, (state: OptimizeFlags, value) => Object.assign(state, { [key]: value }));
}

const FLAGS = [
  flag(
    'input-data',
    text('PATH'),
    'Real samples: JSON requests, a .txt or .tsv of texts, or a folder of images; may be repeated.',
    ({ inputData }: OptimizeFlags, path) => inputData.push(path),
  ),
  set('labels', 'labels', text('FILE'), "Each sample's right class, on a line. By default, an image's subfolder."),
  set('preprocess', 'preprocess', text('imagenet|FILE'), 'How an image becomes pixels, for a model that takes them.'),
  set('max-loss', 'maxLoss', PERCENT, 'The share of answers that may change, such as 1%. Default: 0'),
  set(
    'task',
    'task',
    choice(...(Object.keys(AGREEMENT_MEANINGS) as AgreementTask[])),
    'What is compared, instead of what the outputs imply.',
  ),
  set('goal', 'goal', choice(...GOALS), 'What the winner is best at. Default: throughput'),
  set('candidates', 'candidates', LIST, 'Try only these, such as onnxruntime,openvino-int8.'),
  set('output', 'output', text('NAME'), 'Write the winner as a new model of the repository.'),
  set('choose', 'choose', text('ID'), 'Write this accepted candidate in place of the winner.'),
  set('json', 'json', text('FILE'), 'Write every figure.'),
  set('html', 'html', text('FILE'), 'Write one page with the table and a plot.'),
  flag(
    'input',
    TENSOR,
    'An input of a TorchScript file, as in INPUT__0:FP32:3,224,224; may be repeated.',
    ({ inputs }: OptimizeFlags, tensor) => inputs.push(create('ModelInput', tensor)),
  ),
  flag(
    'shape',
    SHAPE,
    'The sizes of a generated input, as for bench; may be repeated.',
    ({ shapes }: OptimizeFlags, { name, sizes }) => shapes.set(name, sizes),
  ),
  set(
    'concurrency',
    'concurrency',
    count('N', 1, 10_000),
    'The callers under load. Default: four for each core, and at least 16',
  ),
  set('duration', 'seconds', amount('SECONDS', 's', 3600), `Of each timed step. Default: ${DEFAULTS.seconds}`),
  set(
    'timeout',
    'timeoutSeconds',
    amount('SECONDS', 's', 86_400),
    `For each conversion, load and request. Default: ${DEFAULTS.timeoutSeconds}`,
  ),
];

export const OPTIMIZE_HELP = `Usage: nereid optimize MODEL [--model-repository=PATH] [FLAGS]
       nereid optimize MODEL_FILE [FLAGS]

Converts a model to each format and precision that this machine can run, compares each one's answers with the
original's, and times it as it would be served. It takes TorchScript, torch.export, ONNX, SavedModels and tree models,
alone or within a pipeline, and never changes the original. Pass the flags that you serve with, such as --runtime-path.

${describeFlags(FLAGS)}`;

export async function optimize(args: readonly string[]): Promise<number> {
  const state: OptimizeFlags = {
    ...DEFAULTS,
    inputData: [],
    inputs: [],
    shapes: new Map(),
    maxLoss: 0,
    goal: 'throughput',
    batchSize: undefined,
    candidates: undefined,
    choose: undefined,
    labels: undefined,
    output: undefined,
    preprocess: undefined,
    task: undefined,
  };
  const named: string[] = [];
  const own = FLAGS.map(({ name, type, apply }) => flag(name, type, undefined, (_, value) => apply(state, value)));
  const { server } = parseRepositoryCommand(args, own, named);
  const [model, stray] = named;
  if (!model || stray)
    throw invalid('name one model or model file, as in `nereid optimize resnet --input-data=photos`');
  if (state.timeoutSeconds < 2 * state.seconds)
    throw invalid('--timeout also limits each timed step; make it at least twice --duration');
  if (state.choose && !state.output) throw invalid('--choose says what --output writes; pass that too');
  await checkReportFiles(state);

  const saveReports = async (results: OptimizeResults) => {
    if (state.json) await writeOutput(state.json, `${JSON.stringify(results, undefined, 2)}\n`, '--json');
    if (state.html) await writeOutput(state.html, renderReport(results), '--html');
  };
  const bar = createProgressBar(process.stderr);
  const signal = abortOnSignals();
  try {
    const results = await optimizeModel({
      ...state,
      model,
      server,
      signal,
      step: bar.step,
      inform(message) {
        bar.clear();
        console.error(message);
      },
      report(found) {
        bar.clear();
        console.info(renderText(resultSection(found)));
        return saveReports(found);
      },
    }).finally(bar.clear);
    if (!results.written) return 0;
    await saveReports(results);
    const { folder, id, tuning } = results.written;
    console.info(
      `wrote ${folder}: ${id === 'original' ? 'a copy of the original' : id}${tuning ? `, with ${tuning}` : ''}`,
    );
    console.info(`serve it:  nereid ${repositoryFlag(dirname(folder))}`);
    return 0;
  } catch (error) {
    if (!signal.aborted) throw error;
    return reportInterruption(signal);
  }
}
