#!/usr/bin/env node
import { NereidError } from '../errors.js';
import { MANIFEST } from '../package.js';
import { describeFlags } from './arguments.js';
import { BENCH_HELP, bench } from './bench.js';
import { BUILD_HELP, build } from './build.js';
import { BUNDLE_HELP, bundle } from './bundle.js';
import { DOCTOR_HELP, doctor } from './doctor.js';
import { FLAG_GROUPS } from './flags.js';
import { INIT_HELP, init } from './init.js';
import { INSPECT_HELP, inspect } from './inspect.js';
import { INSTALL_HELP, install } from './install.js';
import { KSERVE_HELP, kserve } from './kserve.js';
import { PULL_HELP, pull } from './pull.js';
import { serve } from './serve.js';
import { TYPES_HELP, types } from './types.js';

const HELP = `Nereid serves a Triton model repository to Triton's clients.

Usage:
  nereid --model-repository=PATH [FLAGS]   Serve the models in PATH/NAME/VERSION/, such as models/resnet/1/model.onnx.
  nereid doctor [PATH]                     Say all that is wrong with a repository, a model or a config, and with this machine.
  nereid init MODEL_FILE                   Add a model file to the repository, with a commented config.
  nereid pull OWNER/MODEL                  Add an ONNX model from Hugging Face, with its tokenizer and labels.
  nereid inspect FILE                      Say what a model file really is, and what is wrong with it.
  nereid bench [MODEL...]                  Measure throughput and latency, compare models, and tune for a latency budget.
  nereid build                             Build and cache TensorRT engines from ONNX, ahead of serving.
  nereid types                             Write TypeScript types for the models, for the library and the client.
  nereid install RUNTIME                   Fetch ONNX Runtime, PyTorch or TensorRT.
  nereid bundle                            Write an archive for a host with no network.
  nereid kserve URI|FILE                   Write an InferenceService for a storage URI, or convert a v1alpha2 one.
  nereid --version

${Object.entries(FLAG_GROUPS)
  .map(([title, flags]) => `${title}:\n${describeFlags(flags)}`)
  .join('\n\n')}

tritonserver's other flags are accepted with a notice.`;

const COMMANDS = new Map([
  ['serve', { run: serve, help: HELP }],
  ['doctor', { run: doctor, help: DOCTOR_HELP }],
  ['init', { run: init, help: INIT_HELP }],
  ['pull', { run: pull, help: PULL_HELP }],
  ['inspect', { run: inspect, help: INSPECT_HELP }],
  ['bench', { run: bench, help: BENCH_HELP }],
  ['build', { run: build, help: BUILD_HELP }],
  ['types', { run: types, help: TYPES_HELP }],
  ['install', { run: install, help: INSTALL_HELP }],
  ['bundle', { run: bundle, help: BUNDLE_HELP }],
  ['kserve', { run: kserve, help: KSERVE_HELP }],
]);

async function main(args: string[]): Promise<number> {
  const named = COMMANDS.get(args[0] ?? '');
  const { run, help } = named ?? { run: serve, help: HELP };
  if (args[0] === 'help' || args.includes('--help') || args.includes('-h')) console.info(help);
  else if (args.includes('--version')) console.info(MANIFEST.version);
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
