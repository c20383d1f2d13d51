import { parseBoolean } from '../../base/boolean.js';
import { LOG_FORMATS } from '../../base/logger.js';
import { BOOL, choice, convert, count, type Flag, flag, form, text, type ValueType } from '../../options/arguments.js';
import { TRACE_LEVELS, TRACE_MODES } from '../../options/trace.js';
import { portFlags } from './ports.js';
import { applyKey, type State, setterFor } from './state.js';

const traceOf = ({ server }: State) => Object.assign(server, { trace: server.trace ?? {} }).trace;
const traceOption = setterFor(traceOf);
const metricsOption = setterFor(({ server }) => Object.assign(server, { metrics: server.metrics ?? {} }).metrics);
const logOption = setterFor(({ log }) => log);

const SETTING = /^([^=]+)=(.*)$/s;

/** Triton's form gives each quantile an allowed error. Ours are exact. */
const QUANTILES = convert(form('Q:ERROR,...', /^(.+)$/), ([list = '']) => {
  const quantiles = list.split(',').map((item) => Number(/^\s*([\d.]+)(:[\d.]+)?\s*$/.exec(item)?.[1]));
  return quantiles.every((quantile) => quantile <= 1) ? quantiles : undefined;
});

const METRICS_KEYS = [
  metricsOption('counter_latencies', 'counterLatencies', BOOL),
  metricsOption('summary_latencies', 'summaryLatencies', BOOL),
  metricsOption('summary_quantiles', 'summaryQuantiles', QUANTILES),
  metricsOption('histogram_latencies', 'histogramLatencies', BOOL),
];

export const METRICS_FLAGS: Flag<State>[] = [
  ...portFlags('metrics'),
  metricsOption('allow-gpu-metrics', 'gpu', BOOL, 'Likewise --allow-cpu-metrics. Default: true'),
  metricsOption('allow-cpu-metrics', 'cpu', BOOL),
  flag(
    'metrics-config',
    form('KEY=VALUE', SETTING),
    `One of ${METRICS_KEYS.map(({ name }) => name).join(', ')}; may be repeated.`,
    (state: State, [key = '', value = '']) => applyKey(state, 'metrics-config', METRICS_KEYS, key, value),
  ),
];

const TRACE_COUNT: ValueType<number> = {
  placeholder: 'N',
  wanted: 'a whole number, or -1',
  parse: (value) => (value === '-1' ? -1 : count('').parse(value)),
};

/** Each of these is also a flag, `--trace-KEY`, as in older releases of Triton. */
const OLD_TRACE_KEYS = [
  flag('level', choice(...TRACE_LEVELS), undefined, (state: State, level) => {
    const earlier = (traceOf(state).level ?? []).filter((other) => other !== 'OFF' && other !== level);
    traceOf(state).level = level === 'OFF' ? [level] : [...earlier, level];
  }),
  traceOption('rate', 'rate', count('N', 0, 2 ** 32 - 1)),
  traceOption('count', 'count', TRACE_COUNT),
  traceOption('triton,file', 'file', text('PATH')),
  traceOption('triton,log-frequency', 'logFrequency', count('N')),
];

const TRACE_KEYS = [
  ...OLD_TRACE_KEYS,
  traceOption('mode', 'mode', choice(...TRACE_MODES)),
  traceOption(
    'opentelemetry,url',
    'url',
    convert(text('URL'), (url) => (url.includes('://') ? url : `http://${url}`)),
  ),
  traceOption('opentelemetry,bsp_schedule_delay', 'delayMs', count('MS', 0, 2 ** 31 - 1)),
  flag('opentelemetry,resource', form('KEY=VALUE', SETTING), undefined, (state: State, [key = '', value = '']) => {
    traceOf(state).resource = { ...traceOf(state).resource, [key]: value };
  }),
  ...['bsp_max_queue_size', 'bsp_max_export_batch_size'].map((key) =>
    flag(`opentelemetry,${key}`, count('N'), undefined, ({ ignored }: State) =>
      ignored.add(`${key} of --trace-config`),
    ),
  ),
];

export const TRACE_FLAGS: Flag<State>[] = [
  flag(
    'trace-config',
    form('[MODE,]KEY=VALUE', SETTING),
    'level=TIMESTAMPS with triton,file=PATH, or with mode=opentelemetry and opentelemetry,url=URL; also rate and count.',
    (state: State, [key = '', value = '']) => applyKey(state, 'trace-config', TRACE_KEYS, key, value),
  ),
  ...OLD_TRACE_KEYS.map((key) => ({ ...key, name: `trace-${key.name.replace('triton,', '')}` })),
];

const VERBOSITY: ValueType<number> = {
  placeholder: 'LEVEL',
  wanted: 'a number, true or false',
  parse: (value) => count('', 0, 2 ** 32 - 1).parse(value) ?? { true: 1, false: 0 }[String(parseBoolean(value))],
};

export const LOG_FLAGS: Flag<State>[] = [
  logOption('log-verbose', 'verbose', VERBOSITY, "Above 0, also log the runtimes' own messages. Default: 0"),
  logOption('log-info', 'info', BOOL, 'Likewise --log-warning and --log-error. Default: true'),
  logOption('log-warning', 'warning', BOOL),
  logOption('log-error', 'error', BOOL),
  logOption('log-format', 'format', choice(...LOG_FORMATS), 'How the time is written, or one JSON object a line.'),
  logOption('log-file', 'file', text('PATH'), 'Append to this file instead of the console.'),
];
