import { listOf } from '../base/rules.js';
import { convert, form } from './arguments.js';
import { BOOLEAN_OPTION, configKeysOf, single } from './syntax.js';
import { defaultsOf, type OptionTable } from './table.js';

/** Which of Triton's metrics are reported. Nereid's own always are. */
export interface MetricsOptions {
  /** Report each GPU's utilization, memory and power. True by default. */
  gpu?: boolean;
  /** Report the host's CPU utilization and memory. True by default. */
  cpu?: boolean;
  /** Report latencies as cumulative counters. True by default. */
  counterLatencies?: boolean;
  /** Report latencies as summaries, with quantiles. False by default. */
  summaryLatencies?: boolean;
  /** The quantiles of the latency summaries. `[0.5, 0.9, 0.95, 0.99, 0.999]` by default. */
  summaryQuantiles?: readonly number[];
  /** Report Triton's latency histograms. False by default. */
  histogramLatencies?: boolean;
}

/** Triton's syntax gives each quantile an allowed error. Ours are exact, so that part is dropped. */
const QUANTILES = convert(form('Q:ERROR,...', /^(.+)$/), ([list = '']) => {
  const quantiles = list.split(',').map((item) => Number(/^\s*([\d.]+)(:[\d.]+)?\s*$/.exec(item)?.[1]));
  return quantiles.every((quantile) => quantile <= 1) ? quantiles : undefined;
});

export const METRICS_OPTIONS = {
  gpu: {
    ...BOOLEAN_OPTION,
    default: true,
    section: 'Metrics and traces',
    flag: 'allow-gpu-metrics',
    fromTriton: true,
    help: 'Likewise --allow-cpu-metrics.',
  },
  cpu: { ...BOOLEAN_OPTION, default: true, section: 'Metrics and traces', flag: 'allow-cpu-metrics', fromTriton: true },
  counterLatencies: { ...BOOLEAN_OPTION, default: true, configKey: 'counter_latencies' },
  summaryLatencies: { ...BOOLEAN_OPTION, default: false, configKey: 'summary_latencies' },
  summaryQuantiles: {
    rule: listOf('numbers from 0 to 1', ['', (q) => typeof q === 'number' && q >= 0 && q <= 1]),
    syntax: single(QUANTILES),
    default: [0.5, 0.9, 0.95, 0.99, 0.999],
    configKey: 'summary_quantiles',
  },
  histogramLatencies: { ...BOOLEAN_OPTION, default: false, configKey: 'histogram_latencies' },
} satisfies OptionTable<MetricsOptions>;

export const METRICS_DEFAULTS = defaultsOf<Required<MetricsOptions>>(METRICS_OPTIONS);

/** The keys of `--metrics-config`. */
export const METRICS_CONFIG_KEYS = configKeysOf<MetricsOptions>(METRICS_OPTIONS);
