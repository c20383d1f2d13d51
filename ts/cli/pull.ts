import { constants } from 'node:os';
import { invalid } from '../base/errors.js';
import { choice, describeFlags, type FlagValueType, flag, parseArguments, SWITCH, text } from '../options/arguments.js';
import { repositoryToWrite } from '../repository/staging.js';
import type { PulledModel } from '../tools/pull/entry.js';
import { type PullOptions, pullModel } from '../tools/pull/pull.js';
import { TASKS } from '../tools/pull/transformers.js';
import { createProgressBar } from './progress.js';

type PullFlags = Partial<Pick<PullOptions, 'repository' | 'revision' | 'file' | 'name' | 'task' | 'force'>>;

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
  option('file', 'file', text('PATH'), 'Which ONNX file, such as model_quantized.onnx, instead of model.onnx.'),
  option('name', 'name', text('NAME'), 'What to call it, instead of MODEL.'),
  option(
    'task',
    'task',
    choice(...TASKS),
    "What it answers with, instead of what its config implies. raw is the model's own tensors.",
  ),
  option('force', 'force', SWITCH, 'Replace an entry of the same name, and its members.'),
];

export const PULL_HELP = `Usage: nereid pull OWNER/MODEL [FLAGS]

Turns an ONNX model on Hugging Face into an entry of the repository that takes text or images, with its tokenizer,
labels and pooling. HF_TOKEN opens private and gated models, and HF_ENDPOINT names a mirror.

${describeFlags(FLAGS)}`;

const SIGNALS = ['SIGINT', 'SIGTERM', 'SIGHUP'] as const;

export async function pull(args: readonly string[]): Promise<number> {
  const state: PullFlags = {};
  const [given, ...others] = parseArguments(args, FLAGS, state);
  if (!given || others.length > 0) throw invalid('name one model to pull, such as Xenova/all-MiniLM-L6-v2');
  const model = given.replace(/^(https:\/\/)?(huggingface|hf)\.co\//, '');
  const repository = state.repository ?? (await repositoryToWrite());
  const bar = createProgressBar(process.stderr);
  const stop = new AbortController();
  // The handlers stay installed, since one Ctrl-C arrives twice: from the terminal and from npx.
  for (const signal of SIGNALS) process.on(signal, () => stop.abort(signal));

  try {
    const { name, commit, ...entry } = await pullModel({
      ...state,
      model,
      repository,
      endpoint: process.env.HF_ENDPOINT || 'https://huggingface.co',
      token: process.env.HF_TOKEN?.trim() || undefined,
      signal: stop.signal,
      progress: bar.progress,
      warn: (message) => console.error(`warning: ${message}`),
    });
    console.info(`pulled ${model} at ${commit.slice(0, 7)} into ${repository}, as '${name}'`);
    if (entry.original) console.info(`the settings that it lacks are those of its original, ${entry.original}`);
    console.info(`serve it:  nereid --model-repository=${repository}\ncall it:   ${exampleCall(name, entry)}`);
    return 0;
  } catch (error) {
    bar.clear();
    if (!stop.signal.aborted) throw error;
    console.error('stopped; the repository is as it was');
    return 128 + constants.signals[stop.signal.reason as (typeof SIGNALS)[number]];
  }
}

function exampleCall(name: string, { spec }: PulledModel): string {
  const url = `localhost:8000/v2/models/${name}`;
  if (!spec) return `curl ${url}`;
  const { task, preprocessing } = spec;
  if (task === 'embedding') return `curl localhost:8000/v1/embeddings -d '{"model": "${name}", "input": "Hello"}'`;
  if (preprocessing.kind === 'text') return `curl ${url}/generate -d '{"text": "Ada Lovelace loved London."}'`;
  return `echo "{\\"image\\": \\"$(base64 < photo.jpg | tr -d '\\n')\\"}" | curl ${url}/generate -d @-`;
}
