import { fields, integer, listOf, oneOf, type Rule, recordOf, STRING } from '../base/rules.js';

export const TRACE_LEVELS = ['OFF', 'TIMESTAMPS', 'TENSORS'] as const;
export const TRACE_MODES = ['triton', 'opentelemetry'] as const;

export interface TraceOptions {
  /** `triton`, the default, writes `file`. `opentelemetry` sends spans to `url`. */
  mode?: (typeof TRACE_MODES)[number];
  /** `['OFF']` by default. */
  level?: readonly (typeof TRACE_LEVELS)[number][];
  /** One request in this many is traced; 1000 by default. With 0, only those that their callers trace. */
  rate?: number;
  /** How many traces to take; -1, the default, is no limit. */
  count?: number;
  file?: string;
  /** Above 0, traces go to `FILE.0`, `FILE.1` and so on, this many in each. */
  logFrequency?: number;
  /** An OTLP/HTTP endpoint. By default what the `OTEL_EXPORTER_OTLP_*` variables say, or the collector on this host. */
  url?: string;
  /** Attributes such as `service.name`. */
  resource?: Readonly<Record<string, string>>;
  /** The longest that a trace waits for others to be sent with. 5000 by default. */
  delayMs?: number;
}

export const TRACE_RULES: Record<keyof TraceOptions, Rule> = {
  mode: oneOf(...TRACE_MODES),
  level: [
    'TIMESTAMPS, TENSORS or both, or OFF alone',
    (value) => {
      const levels = listOf('', oneOf(...TRACE_LEVELS))[1](value) ? (value as string[]) : [];
      return levels.length > 0 && (!levels.includes('OFF') || levels.every((level) => level === 'OFF'));
    },
  ],
  rate: integer(0, 2 ** 32 - 1),
  count: integer(-1),
  file: STRING,
  logFrequency: integer(0),
  url: [
    'an http or https URL',
    (value) => typeof value === 'string' && /^https?:\/\//.test(value) && URL.canParse(value),
  ],
  resource: recordOf('strings by name', /./, STRING),
  delayMs: integer(0, 2 ** 31 - 1),
};

export const TRACE_RULE = fields('the trace options', TRACE_RULES);
