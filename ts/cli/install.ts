import { describeInstallable, INSTALLABLE, installRuntime } from '../backends/install.js';
import { invalid } from '../base/errors.js';
import { describeFlags, flag, form, parseArguments, text } from '../options/arguments.js';
import { resolveOptions } from '../options/options.js';
import { withEngine } from '../server/create.js';

interface InstallFlags {
  indexUrl?: string;
  tensorRtPath?: string;
}

const FLAGS = [
  flag(
    'index-url',
    text('URL'),
    "Another package index, such as PyTorch's own for its smaller CPU-only build.",
    (state: InstallFlags, url) => {
      state.indexUrl = url;
    },
  ),
  flag(
    'runtime-path',
    form('tensorrt=PATH', /^tensorrt=(.+)$/),
    'The TensorRT to fetch headers for, instead of searching.',
    (state: InstallFlags, [path]) => {
      state.tensorRtPath = path;
    },
  ),
];

export const INSTALL_HELP = `Usage: nereid install RUNTIME[@VERSION]...

Fetches a runtime's package, with pip or npm, into Nereid's cache: $NEREID_CACHE_DIR, or else ~/.cache/nereid.
The bridge to PyTorch, TensorRT or llama.cpp is compiled too, so that serving needs no compiler.

Runtimes:
${describeInstallable()}

${describeFlags(FLAGS)}`;

export async function install(args: readonly string[]): Promise<number> {
  const state: InstallFlags = {};
  const runtimes = parseArguments(args, FLAGS, state);
  if (runtimes.length === 0) throw invalid(`name a runtime to install: ${INSTALLABLE.join(', ')}`);
  await withEngine(resolveOptions({}), async (engine) => {
    for (const runtime of runtimes) await installRuntime(runtime, { ...state, engine, logger: console });
  });
  return 0;
}
