/** The trace extension: its settings, for the server and by model, and where the traces go. */

import { accessSync, constants } from 'node:fs';
import { dirname } from 'node:path';
import { invalid, messageOf, NereidError } from '../../base/errors.js';
import type { Logger } from '../../base/logger.js';
import { given, isRecord, show } from '../../base/rules.js';
import { suggest } from '../../base/suggest.js';
import type { TraceRecord } from '../../native/addon.js';
import type { Engine } from '../../native/engine.js';
import { TRACE_RULES, type TraceOptions } from '../../options/trace.js';
import { TraceExporter } from './exporter.js';
import { fileSink } from './file.js';
import { isOtelDisabled, otlpSink } from './otlp.js';

type TraceSettings = Required<Pick<TraceOptions, 'level' | 'rate' | 'count' | 'logFrequency'>>;

/** The protocol's names for the settings that can be changed. It sends every value as a string. */
const KEYS = { trace_level: 'level', trace_rate: 'rate', trace_count: 'count', log_frequency: 'logFrequency' } as const;
const FIXED = new Map([
  ['trace_file', 'trace file location'],
  ['trace_mode', 'trace mode'],
]);

const FILE_DELAY_MS = 200;

export class TraceManager {
  readonly #engine: Engine;
  readonly #logger: Logger;
  readonly #mode: NonNullable<TraceOptions['mode']>;
  readonly #isDisabled: boolean;
  readonly #file: string;
  readonly #atStart: TraceSettings;
  readonly #exporter: TraceExporter;
  #server: TraceSettings;
  readonly #models = new Map<string, Partial<TraceSettings>>();

  constructor(engine: Engine, options: TraceOptions, logger: Logger) {
    const { mode = 'triton', file = '', level = ['OFF'], rate = 1000, count = -1, logFrequency = 0 } = given(options);
    this.#engine = engine;
    this.#logger = logger;
    this.#mode = mode;
    this.#isDisabled = mode === 'opentelemetry' && isOtelDisabled();
    if (this.#isDisabled) logger.info('no request is traced, since OTEL_SDK_DISABLED is true');
    this.#file = file;
    this.#atStart = { level, rate, count, logFrequency };
    this.#server = { ...this.#atStart };
    this.#check(this.#server);
    this.#exporter =
      mode === 'triton'
        ? new TraceExporter(
            fileSink(file, () => this.#server.logFrequency),
            FILE_DELAY_MS,
            logger,
          )
        : new TraceExporter(otlpSink(options, logger), options.delayMs ?? 5000, logger);
    this.#apply();
  }

  /** Applies all the changes or none, and returns every setting. An empty `model` means the server; null clears one. */
  change(model: string, changes: unknown): Record<string, string | readonly string[]> {
    if (!isRecord(changes)) throw invalid(`the trace settings must be an object, got ${show(changes)}`);
    const read = Object.fromEntries(Object.entries(changes).map(readSetting));
    if (model && read.logFrequency !== undefined)
      throw new NereidError('UNSUPPORTED', 'log_frequency can be set only for the whole server');
    const own = given<Partial<TraceSettings>>({ ...(model ? this.#models.get(model) : this.#server), ...read });
    const scope = { ...(model ? this.#server : this.#atStart), ...own };
    if (Object.keys(read).length > 0) {
      this.#check(scope);
      if (model) this.#models.set(model, own);
      else this.#server = scope;
      this.#apply();
    }
    const toFile = this.#mode === 'triton' && { log_frequency: String(scope.logFrequency), trace_file: this.#file };
    const { level, rate, count } = scope;
    return {
      trace_level: level,
      trace_rate: String(rate),
      trace_count: String(count),
      ...toFile,
      trace_mode: this.#mode,
    };
  }

  record(trace: TraceRecord): void {
    const own = this.#models.get(trace.spans[0]?.modelName ?? '');
    const counter = own?.count === undefined ? this.#server : (own as TraceSettings);
    // A request that carries a `traceparent` does not count against `trace_count`.
    if (!trace.traceparent && counter.count === 0) return;
    if (!trace.traceparent && counter.count > 0 && --counter.count === 0) this.#apply();
    this.#exporter.add(trace);
  }

  close(): Promise<void> {
    return this.#exporter.close();
  }

  #check({ level }: TraceSettings): void {
    if (level.includes('TENSORS')) this.#logger.warn('trace level TENSORS records timestamps alone in this release');
    if (level.includes('OFF') || this.#mode !== 'triton') return;
    const fix = 'start with --trace-config=triton,file=PATH or --trace-config=mode=opentelemetry';
    if (!this.#file) throw invalid(`trace file name is not given; ${fix}`);
    try {
      accessSync(dirname(this.#file), constants.W_OK);
    } catch (error) {
      throw invalid(`the trace file cannot be written: ${messageOf(error)}`);
    }
  }

  #apply(): void {
    const rate = (scope: TraceSettings) =>
      this.#isDisabled || scope.level.includes('OFF') ? undefined : scope.count === 0 ? 0 : scope.rate;
    const byModel = [...this.#models].map(([name, own]): [string, number | undefined] => [
      name,
      rate({ ...this.#server, ...own }),
    ]);
    this.#engine.monitoring.setTraceSampling(rate(this.#server), byModel, this.#mode === 'opentelemetry');
  }
}

function readSetting([key, value]: [string, unknown]): [keyof TraceSettings, unknown] {
  if (FIXED.has(key))
    throw new NereidError('UNSUPPORTED', `${FIXED.get(key)} can not be updated through network protocol`);
  if (!Object.hasOwn(KEYS, key))
    throw invalid(`unknown trace setting ${show(key)}; ${suggest(key, Object.keys(KEYS))}`);
  const name = KEYS[key as keyof typeof KEYS];
  const items = [value ?? []].flat();
  if (items.length === 0) return [name, undefined];
  const parsed = name === 'level' ? items : /^-?\d+$/.test(String(items)) ? Number(items) : value;
  const [wanted, accepts] = TRACE_RULES[name];
  if (!accepts(parsed)) throw invalid(`'${key}' takes ${wanted}, got ${show(value)}`);
  return [name, parsed];
}
