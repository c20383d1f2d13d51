#!/usr/bin/env node
import { existsSync } from 'node:fs';
import { invalid, NereidError } from '../base/errors.js';
import { MANIFEST } from '../base/package.js';
import { nearest } from '../base/suggest.js';
import { describeFlags } from '../options/arguments.js';
import { FLAG_GROUPS, isTritonName } from './flags.js';
import { serve } from './serve.js';

const HELP = `Nereid serves a Triton model repository to Triton's clients.

Usage:
  nereid --model-repository=PATH [FLAGS]   Serve the models in PATH/NAME/VERSION/, such as models/resnet/1/model.onnx.
  nereid doctor [PATH]                     Say all that is wrong with a repository, a model or a config, and with this machine.
  nereid status [URL]                      Show the models of a running server, with their traffic.
  nereid init MODEL_FILE                   Add a model file to the repository, with a commented config.
  nereid pull NAME_OR_FOLDER               Add a Hugging Face model, with its tokenizer and labels.
  nereid inspect FILE                      Say what a model file really is, and what is wrong with it.
  nereid bench [MODEL...]                  Measure throughput and latency, compare models, and tune for a latency budget.
  nereid optimize MODEL                    Find the fastest format and precision that still gives the right answers.
  nereid build                             Build and cache TensorRT engines from ONNX, ahead of serving.
  nereid types                             Write TypeScript types for the models, for the library and the client.
  nereid install RUNTIME                   Fetch the runtime that a backend needs, such as PyTorch.
  nereid bundle                            Write an archive for a host with no network.
  nereid kserve URI|FILE                   Write an InferenceService for a storage URI, or convert a v1alpha2 one.
  nereid --version

${Object.entries(FLAG_GROUPS)
  .map(([title, flags]) => `${title}:\n${describeFlags(flags)}`)
  .join('\n\n')}

tritonserver's other flags are accepted with a notice.`;

/** A subcommand. `run` resolves to the exit code. */
interface Subcommand {
  run(args: string[]): Promise<number>;
  help: string;
}

const SERVE: Subcommand = { run: serve, help: HELP };

/** The subcommands. Each is loaded on demand, so that they add nothing to a server's start-up time or memory. */
const COMMANDS = new Map<string, () => Promise<Subcommand>>([
  ['serve', async () => SERVE],
  ['doctor', () => import('./doctor.js').then((it) => ({ run: it.doctor, help: it.DOCTOR_HELP }))],
  ['status', () => import('./status.js').then((it) => ({ run: it.status, help: it.STATUS_HELP }))],
  ['init', () => import('./init.js').then((it) => ({ run: it.init, help: it.INIT_HELP }))],
  ['pull', () => import('./pull.js').then((it) => ({ run: it.pull, help: it.PULL_HELP }))],
  ['inspect', () => import('./inspect.js').then((it) => ({ run: it.inspect, help: it.INSPECT_HELP }))],
  ['bench', () => import('./bench.js').then((it) => ({ run: it.bench, help: it.BENCH_HELP }))],
  ['optimize', () => import('./optimize.js').then((it) => ({ run: it.optimize, help: it.OPTIMIZE_HELP }))],
  ['build', () => import('./build.js').then((it) => ({ run: it.build, help: it.BUILD_HELP }))],
  ['types', () => import('./types.js').then((it) => ({ run: it.types, help: it.TYPES_HELP }))],
  ['install', () => import('./install.js').then((it) => ({ run: it.install, help: it.INSTALL_HELP }))],
  ['bundle', () => import('./bundle.js').then((it) => ({ run: it.bundle, help: it.BUNDLE_HELP }))],
  ['kserve', () => import('./kserve.js').then((it) => ({ run: it.kserve, help: it.KSERVE_HELP }))],
]);

/** Whether the first argument is a bare word that names no folder, which could be meant as a repository. */
function isUnknownCommand(word: string): boolean {
  return /^[a-z][a-z-]*$/i.test(word) && !isTritonName(word) && !existsSync(word);
}

function unknownCommand(word: string): NereidError {
  const near = word === 'convert' ? 'optimize' : nearest(word, COMMANDS.keys());
  const fix = near ? `did you mean \`nereid ${near}\`?` : `the commands are ${[...COMMANDS.keys()].join(', ')}`;
  return invalid(`unknown command '${word}'; ${fix}`);
}

async function main(args: string[]): Promise<number> {
  const named = COMMANDS.get(args[0] ?? '');
  const { run, help } = (await named?.()) ?? SERVE;
  if (args[0] === 'help' || args.includes('--help') || args.includes('-h')) console.info(help);
  else if (args.includes('--version')) console.info(MANIFEST.version);
  else if (!named && isUnknownCommand(args[0] ?? '')) throw unknownCommand(args[0] ?? '');
  else return run(args.slice(named ? 1 : 0));
  return 0;
}

// A closed pipe, as after `| head`, is no reason to stop serving.
for (const stream of [process.stdout, process.stderr]) stream.on('error', () => {});

process.exitCode = await main(process.argv.slice(2)).catch((error: unknown) => {
  const isExpected = error instanceof NereidError || (error instanceof Error && 'syscall' in error);
  console.error(isExpected ? `error: ${error.message}` : error);
  return 1;
});
