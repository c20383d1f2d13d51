import { invalid } from '../errors.js';
import { installRuntime } from '../runtimes/install.js';
import { describeFlags, flag, parseArguments, text } from './arguments.js';

interface State {
  indexUrl?: string;
}

const FLAGS = [
  flag(
    'index-url',
    text('URL'),
    "Another package index, such as PyTorch's own for its smaller CPU-only build.",
    (state: State, url) => {
      state.indexUrl = url;
    },
  ),
];

export const INSTALL_HELP = `Usage: nereid install RUNTIME[@VERSION]...

Fetches a runtime's own package with pip into Nereid's cache: $NEREID_CACHE_DIR, or else ~/.cache/nereid.

Runtimes:
  onnxruntime       A newer ONNX Runtime than the one that comes with Nereid.
  onnxruntime-gpu   ONNX Runtime with CUDA and cuDNN.
  pytorch           PyTorch, for the CPU and GPUs. Its bridge is compiled too, so that serving needs no compiler.

${describeFlags(FLAGS)}`;

export async function install(args: readonly string[]): Promise<number> {
  const state: State = {};
  const runtimes = parseArguments(args, FLAGS, state);
  if (runtimes.length === 0) throw invalid('name a runtime to install: onnxruntime, onnxruntime-gpu or pytorch');
  for (const runtime of runtimes) await installRuntime(runtime, state.indexUrl, console);
  return 0;
}
