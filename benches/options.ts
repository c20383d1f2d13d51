/** The command line of `npm run bench`. */

import { invalid } from '../ts/base/errors.js';
import type { FlagValueType } from '../ts/options/arguments.js';
import { convert, count, describeFlags, flag, form, parseArguments, SWITCH, text } from '../ts/options/arguments.js';
import type { Device } from './networks.js';
import type { Options } from './suite.js';

export interface CommandLine extends Options {
  only: RegExp;
  device?: Device;
  jsonFile?: string;
  plotFile?: string;
  help?: boolean;
}

export const PATTERN: FlagValueType<RegExp> = {
  placeholder: 'REGEX',
  wanted: 'a regular expression',
  parse(source) {
    try {
      return new RegExp(source, 'i');
    } catch {
      return undefined;
    }
  },
};

export const POSITIVE: FlagValueType<number> = {
  placeholder: 'N',
  wanted: 'a number above 0',
  parse: (written) => (Number(written) > 0 && Number.isFinite(Number(written)) ? Number(written) : undefined),
};

/** The seeds that `seeded` takes. */
export const SEED = count('N', 1, 2 ** 31 - 2);

const BUCKETS = convert(form('N,N,...', /^(\d+(?:, ?\d+)*)$/), ([list]) => list);

export function setter<State extends object>() {
  return <Key extends keyof State>(key: Key) =>
    (state: State, value: State[Key]) =>
      Object.assign(state, { [key]: value });
}

const set = setter<CommandLine>();

const FLAGS = [
  flag('only', PATTERN, 'The suites to run, by name. `aims` is those in the summary. Default: all', set('only')),
  flag('seconds', POSITIVE, 'The length of each turn. Default: 2', set('seconds')),
  flag('rounds', count('N', 1), 'Turns for each contender. Default: 3', set('rounds')),
  flag(
    'peers',
    PATTERN,
    'Which of Django, PyTriton, MLServer, LitServe and Infinity to install and run, or none.',
    set('peers'),
  ),
  flag('triton', text('COMMAND'), 'A real tritonserver for the triton suite, in place of an estimate.', set('triton')),
  flag('llama-server', text('PATH'), "llama.cpp's own server, for the generation suite.", set('llamaServer')),
  flag('quantization', text('TYPE'), "The generation suite's weights, such as Q8_0.", set('quantization')),
  flag(
    'pad-buckets',
    BUCKETS,
    'Adds a row with these `nereid.pad_buckets` to the padding suite; may be repeated.',
    (state: CommandLine, buckets) => state.padBuckets.push(buckets),
  ),
  flag('json', text('FILE'), 'Writes every figure of every turn.', set('jsonFile')),
  flag('plot', text('FILE'), "Writes the sweep suite's latency against throughput, as SVG.", set('plotFile')),
  flag('gpu', SWITCH, 'Other suites instead: resnet50, bert_base and ingest on GPU 0.', (state: CommandLine) =>
    set('device')(state, 'cuda'),
  ),
  flag('rehearse', SWITCH, 'The steps of --gpu, scaled down, on the CPU.', (state: CommandLine) =>
    set('device')(state, 'cpu'),
  ),
  flag('help', SWITCH, undefined, set('help')),
];

export const USAGE = `Usage: npm run bench -- [FLAGS]\n\n${describeFlags(FLAGS)}`;

export function parseCommandLine(args: readonly string[]): CommandLine {
  const state: CommandLine = { only: /./, peers: /./, seconds: 2, rounds: 3, padBuckets: [] };
  const [stray] = parseArguments(args, FLAGS, state);
  if (stray !== undefined) throw invalid(`unexpected argument '${stray}'; to pick suites write --only=${stray}`);
  return state;
}
