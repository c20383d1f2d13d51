/** Prometheus's text format. A client library would add `_total` to Triton's names, and cannot take ready-made buckets. */

declare const formatted: unique symbol;

/** A series' labels as they stand between its braces. A model has some 75 series, so its labels are escaped once. */
export type FormattedLabels = string & { readonly [formatted]: true };

export const NO_LABELS = '' as FormattedLabels;

/** Receives the text in pieces. Each goes at the end of its section, and the sections follow each other by number. */
export type TextSink = (section: number, text: string) => void;

/** How many characters of a family are gathered before they go to the sink. */
const PIECE_LENGTH = 8192;

/** The lines of one metric, which the format keeps together. */
interface MetricFamilyText {
  section: number;
  /** The text that has not gone to the sink yet. */
  text: string;
}

/** The data of a histogram. */
export interface HistogramData {
  /** The buckets' upper bounds, in rising order. */
  bounds: readonly number[];
  /** The number of values in each bucket. The counts are not cumulative. */
  counts: readonly number[];
  count: number;
  sum: number;
}

/** Builds the text of one scrape, in Prometheus's exposition format. */
export class ExpositionBuilder {
  readonly #families = new Map<string, MetricFamilyText>();
  readonly #sink: TextSink;

  constructor(sink: TextSink) {
    this.#sink = sink;
  }

  counter(name: string, help: string, labels: FormattedLabels, value: number | undefined): void {
    if (value !== undefined) this.#add(name, 'counter', help, sample(name, labels, value));
  }

  gauge(name: string, help: string, labels: FormattedLabels, value: number | undefined): void {
    if (value !== undefined) this.#add(name, 'gauge', help, sample(name, labels, value));
  }

  histogram(name: string, help: string, labels: FormattedLabels, { bounds, counts, count, sum }: HistogramData): void {
    const bucket = `${name}_bucket{${labels}${labels && ','}le="`;
    let lines = '';
    let below = 0;
    bounds.forEach((bound, index) => {
      below += counts[index] ?? 0;
      lines += `${bucket}${decimal(bound)}"} ${below}\n`;
    });
    this.#add(name, 'histogram', help, `${lines}${bucket}+Inf"} ${count}\n${totals(name, labels, count, sum)}`);
  }

  summary(
    name: string,
    help: string,
    labels: FormattedLabels,
    quantiles: [number, number][],
    count: number,
    sum: number,
  ): void {
    const lines = quantiles.map(([at, value]) => sample(name, withLabel(labels, 'quantile', decimal(at)), value));
    this.#add(name, 'summary', help, lines.join('') + totals(name, labels, count, sum));
  }

  /** Gives the sink the rest of the text. */
  end(): void {
    for (const { section, text } of this.#families.values()) this.#sink(section, text);
  }

  #add(name: string, type: string, help: string, lines: string): void {
    let family = this.#families.get(name);
    if (!family) {
      family = { section: this.#families.size, text: `# HELP ${name} ${help}\n# TYPE ${name} ${type}\n` };
      this.#families.set(name, family);
    }
    family.text += lines;
    if (family.text.length < PIECE_LENGTH) return;
    this.#sink(family.section, family.text);
    family.text = '';
  }
}

export function formatLabels(labels: Readonly<Record<string, string>>): FormattedLabels {
  const quote = (text: string) => `"${text.replaceAll(/["\\]/g, '\\$&').replaceAll('\n', '\\n')}"`;
  return Object.entries(labels)
    .map(([key, text]) => `${key}=${quote(text)}`)
    .join() as FormattedLabels;
}

/** Adds a label whose value needs no escapes. */
export function withLabel(labels: FormattedLabels, key: string, value: string): FormattedLabels {
  return `${labels}${labels && ','}${key}="${value}"` as FormattedLabels;
}

/** Sorts `values` into buckets. Each comes with the number of times that it occurred. */
export function distribute(bounds: readonly number[], values: Iterable<[value: number, times: number]>): HistogramData {
  const total = { bounds, counts: bounds.map(() => 0), count: 0, sum: 0 };
  for (const [value, times] of values) observe(total, value, times);
  return total;
}

export function observe(into: HistogramData, value: number, times = 1): void {
  const bucket = into.bounds.findIndex((bound) => value <= bound);
  if (bucket !== -1) into.counts = into.counts.with(bucket, (into.counts[bucket] ?? 0) + times);
  into.count += times;
  into.sum += value * times;
}

function sample(name: string, labels: FormattedLabels, value: number): string {
  return `${name}${labels && `{${labels}}`} ${decimal(value)}\n`;
}

function totals(name: string, labels: FormattedLabels, count: number, sum: number): string {
  return sample(`${name}_sum`, labels, sum) + sample(`${name}_count`, labels, count);
}

/** Formats a number without an exponent, which perf_analyzer could not read. */
function decimal(value: number): string {
  const text = String(value);
  return text.includes('e-') ? value.toFixed(12) : text;
}
