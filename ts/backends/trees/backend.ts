import { createReadStream } from 'node:fs';
import { buffer } from 'node:stream/consumers';
import type { DiagnosticCollector } from '../../base/diagnostic.js';
import { at, type ModelConfig } from '../../config/schema.js';
import type { BackendOptions } from '../../native/addon.js';
import { MODEL_FILES } from '../../options/backend-table.js';
import type { Backend } from '../backend.js';
import { readAnswerForm } from './answer.js';
import { install } from './install.js';
import { treelite } from './runtime.js';

export const TREE_FORMATS = [
  'xgboost_json',
  'xgboost_ubj',
  'xgboost_binary',
  'lightgbm',
  'treelite_checkpoint',
] as const;

export type TreeFormat = (typeof TREE_FORMATS)[number];

export function isTreeFormat(kind: string): kind is TreeFormat {
  return TREE_FORMATS.some((format) => format === kind);
}

/** Rows are small, and callers send tables of them. */
export const TREES_MAX_BATCH_SIZE = 32_768;

const MODEL_TYPES = MODEL_FILES.flatMap(({ modelType }) => modelType ?? []);

/** FIL's parameters, of any release, that choose how its own kernels run and never change an answer. */
const TUNING_PARAMETERS = [
  'algo',
  'blocks_per_sm',
  'chunk_size',
  'layout',
  'storage_type',
  'threads_per_tree',
  'transfer_threshold',
  'use_experimental_optimizations',
];

export const trees: Backend = {
  runtime: treelite,
  install,
  // The contents choose the reader. XGBoost has changed what it writes to xgboost.model, and configs have not followed.
  fileKinds: () => TREE_FORMATS,
  declaresTensors: true,
  keepsRowsApart: true,
  // As in Triton, dims of [1] give the shape [rows].
  trustsOutputs: true,
  runsOnAnyThread: true,
  sharesWeights: () => true,
  threadsParameter: 'cpu_nthread',

  adaptConfig(config, report) {
    moveGroupsToCpu(config, report);
    if (config.max_batch_size === 0 && config.input[0]?.dims.length === 2) addRowAxis(config);
  },

  configure({ engine, config, parameters, modelSettings, report }) {
    if (parameters.text('default-max-batch-size') === undefined)
      modelSettings.defaultMaxBatchSize = TREES_MAX_BATCH_SIZE;
    parameters.read('model_type', `one of ${MODEL_TYPES.join(', ')}`, (text) => MODEL_TYPES.find((is) => is === text));
    for (const key of TUNING_PARAMETERS) parameters.text(key);
    const threads = parameters.read('cpu_nthread', 'a number of threads, or -1', (text) =>
      /^(-1|\d{1,4})$/.test(text) ? Number(text) : undefined,
    );
    const answers = config.output.find(({ name }) => name === 'output__0');
    const options: Omit<BackendOptions['fil'], 'format'> = {
      allowsUnknownFields: parameters.boolean('xgboost_allow_unknown_field') ?? false,
      answer: readAnswerForm(config, parameters),
      // The engine then reshapes the answers to [rows, 1], which agrees with the metadata.
      declaresScalars: !answers?.dims.length || answers.reshape?.shape.length === 0,
      explains: config.output.some(({ name }) => name === 'treeshap_output'),
      ...(threads && threads > 0 && { threads }),
    };
    return async ({ source, files: [file] }) => {
      if (file) await warnOfEarlyStopping(file.path, report);
      const format = file?.inspection.kind ?? 'unknown';
      return { model: await engine.runtimes.open('fil', source, { ...options, format }) };
    };
  },

  explain: explainTreeFailure,
};

/** The fix for an error of Treelite's readers. */
export function explainTreeFailure(message: string): string {
  // The two keys are those of XGBoost's gblinear.
  // Later lines quote the file.
  const [cause = ''] = message.split('\n');
  if (/linear|gbtree|key "(boosted_rounds|weights)"|Unrecognized .*objective/i.test(cause)) {
    return 'Treelite cannot run this kind of model; serve it from a Python model, or convert it to ONNX';
  }
  if (/key .* is not recognized/.test(message)) {
    return 'the file is newer than this Treelite: run `nereid install fil`, or set the parameter xgboost_allow_unknown_field to true';
  }
  if (message.includes('different major Treelite version')) {
    return 'make the checkpoint again from the trained model, with Treelite 4';
  }
  return 'save it again with `save_model`, and check that the whole file was copied';
}

/** XGBoost's own classes disagree on which trees such a model has. Its attributes come first in the file. */
async function warnOfEarlyStopping(file: string, report: DiagnosticCollector): Promise<void> {
  if (!(await buffer(createReadStream(file, { end: 4096 }))).includes('best_iteration')) return;
  const problem =
    "this model stopped early, and all its trees are served, where XGBoost's scikit-learn classes use only the best rounds";
  report.warning('ignored', { file }, problem, 'for their answers, save `booster[: booster.best_iteration + 1]`');
}

/** Treelite has no GPU code, and FIL's configs usually ask for a GPU. */
function moveGroupsToCpu({ name, instance_group }: ModelConfig, report: DiagnosticCollector): void {
  for (const group of instance_group.filter(({ kind }) => kind === 'KIND_GPU')) {
    const message = `model '${name}' has kind KIND_GPU, but tree models run on the CPU`;
    report.notice('ignored', at(group, 'kind'), message, 'write `kind: KIND_CPU`');
    Object.assign(group, { kind: 'KIND_CPU', gpus: [] });
  }
}

/** Without `max_batch_size`, FIL still gives outputs an axis for the rows, and lets one column go unwritten. */
function addRowAxis({ output }: ModelConfig): void {
  for (const tensor of output.filter(({ dims, reshape }) => dims.length === 1 && !reshape))
    tensor.dims = tensor.dims[0] === -1n ? [-1n, 1n] : [-1n, ...tensor.dims];
}
