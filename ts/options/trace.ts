import { integer, listOf, oneOf, recordOf, STRING } from '../base/rules.js';
import { choice, convert, count, type FlagValueType, text } from './arguments.js';
import {
  choiceOption,
  configKeysOf,
  type FlagSyntaxByKey,
  integerOption,
  keyAndValue,
  merging,
  single,
  stringOption,
} from './syntax.js';
import { type OptionTable, rulesOf } from './table.js';

export const TRACE_LEVELS = ['OFF', 'TIMESTAMPS', 'TENSORS'] as const;
export const TRACE_MODES = ['triton', 'opentelemetry'] as const;

/** Which requests are traced, and where the traces go. */
export interface TraceOptions {
  /** Where traces go: `triton`, the default, writes them to `file`, and `opentelemetry` sends spans to `url`. */
  mode?: (typeof TRACE_MODES)[number];
  /** What a trace records, such as `['TIMESTAMPS']`. `['OFF']`, the default, traces nothing. */
  level?: readonly (typeof TRACE_LEVELS)[number][];
  /** One request in this many is traced; 1000 by default. With 0, only those that their callers trace. */
  rate?: number;
  /** How many traces to take; -1, the default, is no limit. */
  count?: number;
  /** The file that `triton` mode writes traces to. */
  file?: string;
  /** Above 0, traces go to `FILE.0`, `FILE.1` and so on, this many in each. */
  logFrequency?: number;
  /** An OTLP/HTTP endpoint. By default what the `OTEL_EXPORTER_OTLP_*` variables say, or the collector on this host. */
  url?: string;
  /** OpenTelemetry resource attributes, such as `service.name`. */
  resource?: Readonly<Record<string, string>>;
  /** The longest that a trace waits to be exported in a batch with others. 5000 by default. */
  delayMs?: number;
}

type TraceLevel = (typeof TRACE_LEVELS)[number];

const TRACE_COUNT: FlagValueType<number> = {
  placeholder: 'N',
  wanted: 'a whole number, or -1',
  parse: (value) => (value === '-1' ? -1 : count('').parse(value)),
};

function isLevelList(value: unknown): boolean {
  const [, accepts] = listOf('', oneOf(...TRACE_LEVELS));
  const levels = accepts(value) ? (value as string[]) : [];
  return levels.length > 0 && (!levels.includes('OFF') || levels.every((level) => level === 'OFF'));
}

/** Levels add up, but `OFF` replaces the others and is replaced by them. */
function addLevel(levels: readonly TraceLevel[] | undefined, level: TraceLevel): readonly TraceLevel[] {
  if (level === 'OFF') return [level];
  return [...(levels ?? []).filter((other) => other !== 'OFF' && other !== level), level];
}

export const TRACE_OPTIONS = {
  level: {
    rule: ["a list of 'TIMESTAMPS', 'TENSORS' or both, or ['OFF']", isLevelList],
    syntax: merging(choice(...TRACE_LEVELS), addLevel),
    configKey: 'level',
  },
  rate: { ...integerOption('N', 0, 2 ** 32 - 1), configKey: 'rate' },
  count: { rule: integer(-1), syntax: single(TRACE_COUNT), configKey: 'count' },
  file: { ...stringOption('PATH'), configKey: 'triton,file' },
  logFrequency: { ...integerOption('N'), configKey: 'triton,log-frequency' },
  mode: { ...choiceOption(TRACE_MODES), configKey: 'mode' },
  url: {
    rule: [
      'an http or https URL',
      (value) => typeof value === 'string' && /^https?:\/\//.test(value) && URL.canParse(value),
    ],
    syntax: single(convert(text('URL'), (url) => (url.includes('://') ? url : `http://${url}`))),
    configKey: 'opentelemetry,url',
  },
  delayMs: { ...integerOption('MS', 0, 2 ** 31 - 1), configKey: 'opentelemetry,bsp_schedule_delay' },
  resource: {
    rule: recordOf('strings by name', /./, STRING),
    syntax: merging(keyAndValue(), (resource, [key = '', value = '']) => ({ ...resource, [key]: value })),
    configKey: 'opentelemetry,resource',
  },
} satisfies OptionTable<TraceOptions>;

export const TRACE_RULES = rulesOf(TRACE_OPTIONS);

function withoutEffect(key: string) {
  return merging<TraceOptions, number>(count('N'), (options, _, { ignored }) => {
    ignored.add(`${key} of --trace-config`);
    return options;
  });
}

/** The keys of `--trace-config`. */
export const TRACE_CONFIG_KEYS: FlagSyntaxByKey<TraceOptions> = {
  ...configKeysOf<TraceOptions>(TRACE_OPTIONS),
  'opentelemetry,bsp_max_queue_size': withoutEffect('bsp_max_queue_size'),
  'opentelemetry,bsp_max_export_batch_size': withoutEffect('bsp_max_export_batch_size'),
};

const KEYS_WITH_A_FLAG = ['level', 'rate', 'count', 'triton,file', 'triton,log-frequency'];

/** The flags such as `--trace-rate`, which older releases of Triton had in place of `--trace-config`. */
export const TRACE_ALIASES = Object.fromEntries(
  Object.entries(TRACE_CONFIG_KEYS)
    .filter(([key]) => KEYS_WITH_A_FLAG.includes(key))
    .map(([key, syntax]) => [`trace-${key.replace('triton,', '')}`, syntax]),
);
