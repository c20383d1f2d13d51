/** `npm run bench`. docs/performance.md has the method. */

import { mkdtemp, rm } from 'node:fs/promises';
import { availableParallelism, cpus, tmpdir } from 'node:os';
import { join } from 'node:path';
import { count, describeFlags, flag, parseArguments, SWITCH } from '../ts/cli/arguments.js';
import { invalid, messageOf } from '../ts/errors.js';
import type { Timing } from './compare.js';
import { type Device, findGpu } from './networks.js';
import { benchOnnx } from './onnx.js';
import { benchTorchScript } from './torchscript.js';

interface State extends Timing {
  device?: Device;
  help?: boolean;
}

const set = (change: Partial<State>) => (state: State) => Object.assign(state, change);

const FLAGS = [
  flag(
    'gpu',
    SWITCH,
    'TorchScript ResNet-50 and BERT-base on GPU 0, instead of ONNX on the CPU.',
    set({ device: 'cuda' }),
  ),
  flag('rehearse', SWITCH, 'The steps of --gpu, scaled down, on the CPU.', set({ device: 'cpu' })),
  flag('seconds', count('N', 1), 'The length of each turn. Default: 3', (state: State, seconds) =>
    set({ seconds })(state),
  ),
  flag('rounds', count('N', 1), 'Turns for each contender. Default: 3', (state: State, rounds) =>
    set({ rounds })(state),
  ),
  flag('help', SWITCH, undefined, set({ help: true })),
];

async function main(args: string[]): Promise<void> {
  const state: State = { seconds: 3, rounds: 3 };
  const [stray] = parseArguments(args, FLAGS, state);
  if (stray !== undefined) throw invalid(`unexpected argument '${stray}'; see --help`);
  if (state.help) return console.info(`Usage: npm run bench -- [FLAGS]\n\n${describeFlags(FLAGS)}`);

  console.info(`${availableParallelism()} cores of ${cpus()[0]?.model}, Node ${process.version}`);
  if (state.device === 'cuda') {
    const gpu = await findGpu();
    if ('problem' in gpu) throw invalid(`--gpu needs a GPU and Python's torch, but ${gpu.problem}`);
    console.info(gpu.name);
  }
  console.info(`medians of ${state.rounds} turns of ${state.seconds} s`);
  const scratch = await mkdtemp(join(tmpdir(), 'nereid-bench-'));
  const running = state.device ? benchTorchScript(scratch, state.device, state) : benchOnnx(scratch, state);
  await running.finally(() => rm(scratch, { recursive: true, force: true }));
}

await main(process.argv.slice(2)).catch((error: unknown) => {
  console.error(`error: ${messageOf(error)}`);
  process.exitCode = 1;
});
