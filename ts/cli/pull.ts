import { invalid } from '../base/errors.js';
import { choice, describeFlags, type FlagValueType, flag, parseArguments, SWITCH, text } from '../options/arguments.js';
import { repositoryToWrite } from '../repository/staging.js';
import { planPipeline } from '../tools/pull/pipeline.js';
import { type PullOptions, type PullResult, pullModel } from '../tools/pull/pull.js';
import { COMPARE_MODES } from '../tools/pull/reference.js';
import { TASKS } from '../tools/pull/tasks.js';
import { abortOnSignals, reportInterruption } from './interruption.js';
import { describeNewVersion, NEW_VERSION_FLAGS, type NewVersionFlags, readNewVersionShare } from './new-version.js';
import { createProgressBar } from './progress.js';

type PullFlags = NewVersionFlags &
  Partial<
    Pick<
      PullOptions,
      | 'repository'
      | 'revision'
      | 'file'
      | 'quantization'
      | 'name'
      | 'task'
      | 'force'
      | 'export'
      | 'compare'
      | 'trustRemoteCode'
    >
  >;

function option<Key extends keyof PullFlags>(
  name: string,
  key: Key,
  type: FlagValueType<PullFlags[Key]>,
  help: string,
) {
  return flag(name, type, help, (state: PullFlags, value) => {
    state[key] = value;
  });
}

const FLAGS = [
  option('model-repository', 'repository', text('PATH'), 'Where to put it. By default, the one that is served.'),
  option('revision', 'revision', text('REVISION'), 'A branch, tag or commit, instead of main.'),
  option('file', 'file', text('PATH'), 'Which ONNX or GGUF file, such as model_quantized.onnx.'),
  option(
    'quantization',
    'quantization',
    text('TYPE'),
    "A language model's weights, such as Q8_0 or Q4_K_M, instead of 16 bits.",
  ),
  option('name', 'name', text('NAME'), 'What to call it, instead of MODEL.'),
  option(
    'task',
    'task',
    choice(...TASKS),
    "What it answers with, instead of what its config implies. raw is the model's own tensors.",
  ),
  option('export', 'export', SWITCH, 'Export the weights to ONNX, even if the model has an ONNX file.'),
  option(
    'compare',
    'compare',
    choice(...COMPARE_MODES),
    "Whether to compare with the model's own library. always installs it if need be.",
  ),
  option('trust-remote-code', 'trustRemoteCode', SWITCH, 'Run the Python code that comes with the model.'),
  option('force', 'force', SWITCH, 'Replace an entry of the same name, with all its versions and its members.'),
  ...NEW_VERSION_FLAGS,
];

export const PULL_HELP = `Usage: nereid pull OWNER/MODEL [FLAGS]
       nereid pull FOLDER [FLAGS]
       nereid pull FILE.onnx|FILE.gguf [FLAGS]

Turns a model from Hugging Face or a folder into an entry of the repository that takes text or images, with its
tokenizer, labels and pooling. A model with no ONNX file is exported, which takes Python, and compared with its own
library. A language model is taken as GGUF, or converted to it. HF_TOKEN opens private and gated models, and
HF_ENDPOINT names a mirror.

${describeFlags(FLAGS)}`;

export async function pull(args: readonly string[]): Promise<number> {
  const state: PullFlags = {};
  const [model, ...others] = parseArguments(args, FLAGS, state);
  if (!model || others.length > 0) throw invalid('name one model to pull, such as intfloat/e5-small-v2 or a folder');
  const repository = state.repository ?? (await repositoryToWrite());
  const newVersionShare = readNewVersionShare(state);
  const bar = createProgressBar(process.stderr);
  const signal = abortOnSignals();

  const inform = (message: string) => {
    bar.clear();
    console.error(message);
  };

  try {
    const { name, id, commit, comparison, added, ...entry } = await pullModel({
      ...state,
      model,
      newVersionShare,
      repository,
      signal,
      progress: bar.progress,
      step: bar.step,
      inform,
      warn: (message) => inform(`warning: ${message}`),
    });
    bar.clear();
    console.info(describeComparison(comparison));
    console.info(
      `pulled ${commit ? `${id} at ${commit.slice(0, 7)}` : `the folder ${id}`} into ${repository}, as '${name}'`,
    );
    if (entry.original) console.info(`the settings that it lacks are those of its original, ${entry.original}`);
    if (added) console.info(describeNewVersion(added));
    else console.info(`serve it:  nereid --model-repository=${repository}\ncall it:   ${exampleCall(name, entry)}`);
    return 0;
  } catch (error) {
    bar.clear();
    if (!signal.aborted) throw error;
    return reportInterruption(signal);
  }
}

function describeComparison(comparison: PullResult['comparison']): string {
  if ('skipped' in comparison) return `not compared with its own library: ${comparison.skipped}`;
  const { library, samples, batchSizes, difference } = comparison;
  const inputs = `${samples} inputs, in batches of ${batchSizes.join(', ')}`;
  return `compared with ${library} on ${inputs}: the largest difference is ${difference.toExponential(1)}`;
}

function exampleCall(name: string, { spec, languageModel }: Pick<PullResult, 'spec' | 'languageModel'>): string {
  if (languageModel?.hasChatTemplate)
    return `curl localhost:8000/v1/chat/completions -d '{"model": "${name}", "messages": [{"role": "user", "content": "Hello"}]}'`;
  if (languageModel)
    return `curl localhost:8000/v1/completions -d '{"model": "${name}", "prompt": "Once upon a time"}'`;
  const url = `localhost:8000/v2/models/${name}`;
  if (!spec) return `curl ${url}`;
  const { task, preprocessing } = spec;
  if (preprocessing.kind === 'image') return `curl ${url}/generate -F image=@photo.jpg`;
  if (task === 'embedding') return `curl localhost:8000/v1/embeddings -d '{"model": "${name}", "input": "Hello"}'`;
  const text = '"Ada Lovelace loved London."';
  if (task === 'answers') return `curl ${url}/generate -d '{"question": "Who loved London?", "context": ${text}}'`;
  const isReranker = spec.activation && planPipeline(spec).labels?.length === 1;
  if (!isReranker) return `curl ${url}/generate -d '{"text": ${text}}'`;
  return `curl localhost:8000/v2/rerank -d '{"model": "${name}", "query": "Who loved London?", "documents": ["It rained.", ${text}]}'`;
}
