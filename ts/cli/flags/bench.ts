/** The flags of `nereid bench`. */

import { choice, convert, count, type Flag, type FlagValueType, flag, form, text } from '../../options/arguments.js';

/** The parsed flags of `nereid bench`. */
export interface BenchFlags {
  url?: string;
  format?: 'binary' | 'json';
  version?: number;
  concurrency?: number[];
  rate?: number[];
  seconds: number;
  timeoutSeconds: number;
  budgetMs?: number;
  batchSize?: number;
  sequenceLength?: number;
  text: string;
  json?: string;
  html?: string;
  headers: Record<string, string>;
  inputData: string[];
  shapes: Map<string, number[]>;
}

export const DEFAULT_CONCURRENCY = [1, 2, 4, 8, 16, 32, 64];
const DEFAULTS = { seconds: 2, timeoutSeconds: 60, text: 'The quick brown fox jumps over the lazy dog.' };
const MAX_LEVELS = 100;

export function initialBenchState(): BenchFlags {
  return { ...DEFAULTS, headers: {}, inputData: [], shapes: new Map() };
}

/** A number above 0, which may be followed by its unit. */
export function amount(placeholder: string, unit: string, max: number): FlagValueType<number> {
  const parse = (written: string) => {
    const value = Number(new RegExp(`^(\\d*\\.?\\d+)(${unit})?$`).exec(written)?.[1]);
    return value > 0 && value <= max ? value : undefined;
  };
  return { placeholder, wanted: `a number of ${placeholder.toLowerCase()} above 0 and up to ${max}`, parse };
}

/** Load levels, written as a list or as perf_analyzer's range. */
function levels(level: FlagValueType<number>): FlagValueType<number[]> {
  const parse = (written: string) => {
    const isRange = /^[^:]+(:[^:]+){1,2}$/.test(written);
    const values = written.split(isRange ? ':' : ',').map((part) => level.parse(part.trim()));
    if (!values.every((value) => value !== undefined)) return undefined;
    if (!isRange) return [...new Set(values)].sort((a, b) => a - b);
    const [start = 0, end = 0, step = 1] = values;
    const length = Math.floor((end - start) / step + 1e-9) + 1;
    if (length < 1 || length > MAX_LEVELS) return undefined;
    return Array.from({ length }, (_, index) => Number((start + index * step).toPrecision(12)));
  };
  const wanted = `a list such as 1,4,16 or a range START:END:STEP of up to ${MAX_LEVELS} levels, each ${level.wanted}`;
  return { placeholder: 'N,N,...|START:END:STEP', wanted, parse };
}

function set<Key extends keyof BenchFlags>(name: string, key: Key, type: FlagValueType<BenchFlags[Key]>, help: string) {
  return flag(name, type, help, (state: BenchFlags, value) => Object.assign(state, { [key]: value }));
}

export const SHAPE = convert(
  form('[INPUT:]SIZE,SIZE,...', /^(?:(.+):)?(\d+(?:[,x]\d+)*)$/),
  ([name = '', sizes = '']) => ({
    name,
    sizes: sizes.split(/[,x]/).map(Number),
  }),
);

export const BENCH_FLAGS: Record<string, Flag<BenchFlags>[]> = {
  Load: [
    set(
      'concurrency',
      'concurrency',
      levels(count('N', 1, 10_000)),
      `Callers that each wait for their answer. Default: ${DEFAULT_CONCURRENCY}`,
    ),
    set(
      'rate',
      'rate',
      levels(amount('REQUESTS', '/s', 1e6)),
      'Send this many requests a second instead, and count latency from the planned send time.',
    ),
    set(
      'duration',
      'seconds',
      amount('SECONDS', 's', 86_400),
      `Of each step, after a warm-up of a fifth as long. Default: ${DEFAULTS.seconds}`,
    ),
    set(
      'timeout',
      'timeoutSeconds',
      amount('SECONDS', 's', 86_400),
      `How long after a step's end its requests count as failed. Default: ${DEFAULTS.timeoutSeconds}`,
    ),
    set(
      'latency-budget',
      'budgetMs',
      amount('MILLISECONDS', 'ms', 1e7),
      'Find the batch and instance settings with the most throughput at this p99.',
    ),
    set('model-version', 'version', count('N'), 'Default: the highest that is loaded'),
  ],
  Inputs: [
    flag(
      'input-data',
      text('FILE|random|zero'),
      "v2 requests or perf_analyzer's JSON, sent in turn; may be repeated. Default: random",
      ({ inputData }: BenchFlags, source) => inputData.push(source),
    ),
    flag(
      'shape',
      SHAPE,
      "An input's sizes, or with no name those of every input that they fit; may be repeated.",
      ({ shapes }: BenchFlags, { name, sizes }) => shapes.set(name, sizes),
    ),
    set('batch-size', 'batchSize', count('N', 1, 1e6), 'Rows in each request. Default: 1'),
    set(
      'string-data',
      'text',
      text('TEXT'),
      'Each element of a BYTES input, but for images. Default: a short sentence',
    ),
    set(
      'sequence-length',
      'sequenceLength',
      count('N', 1, 1e6),
      "Steps in each sequence of a stateful model. Default: the file's, or 20",
    ),
  ],
  'A running server': [
    set('url', 'url', text('URL'), "Any v2 server's HTTP port, or Nereid's as ws://HOST:PORT."),
    flag(
      'header',
      form('NAME:VALUE', /^([\w-]+):\s*([ -~]*)$/),
      'Sent with each request; may be repeated.',
      ({ headers }: BenchFlags, [name = '', value]) => Object.assign(headers, { [name.toLowerCase()]: value }),
    ),
    set('tensor-format', 'format', choice('binary', 'json'), 'Default: binary, if the server has that extension'),
  ],
  Reports: [
    set('json', 'json', text('FILE'), 'Write every figure.'),
    set('html', 'html', text('FILE'), 'Write one page with tables and plots.'),
  ],
};
