import { BOOLEAN, fields, listOf, type Rule } from '../base/rules.js';

/** Which of Triton's metrics there are. Nereid's own are always there. */
export interface MetricsOptions {
  /** These three are true by default. */
  gpu?: boolean;
  cpu?: boolean;
  counterLatencies?: boolean;
  summaryLatencies?: boolean;
  summaryQuantiles?: readonly number[];
  histogramLatencies?: boolean;
}

export const METRICS_DEFAULTS: Required<MetricsOptions> = {
  gpu: true,
  cpu: true,
  counterLatencies: true,
  summaryLatencies: false,
  summaryQuantiles: [0.5, 0.9, 0.95, 0.99, 0.999],
  histogramLatencies: false,
};

export const METRICS_RULE = fields('the metrics options', {
  gpu: BOOLEAN,
  cpu: BOOLEAN,
  counterLatencies: BOOLEAN,
  summaryLatencies: BOOLEAN,
  summaryQuantiles: listOf('numbers from 0 to 1', ['', (q) => typeof q === 'number' && q >= 0 && q <= 1]),
  histogramLatencies: BOOLEAN,
} satisfies Record<keyof MetricsOptions, Rule>);
