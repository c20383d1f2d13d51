/** Prometheus's text format. A client library would add `_total` to Triton's names, and cannot take ready-made buckets. */

export type Labels = Readonly<Record<string, string>>;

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
  readonly #families = new Map<string, string[]>();

  counter(name: string, help: string, labels: Labels, value: number | undefined): void {
    if (value !== undefined) this.#family(name, 'counter', help).push(sample(name, labels, value));
  }

  gauge(name: string, help: string, labels: Labels, value: number | undefined): void {
    if (value !== undefined) this.#family(name, 'gauge', help).push(sample(name, labels, value));
  }

  histogram(name: string, help: string, labels: Labels, { bounds, counts, count, sum }: HistogramData): void {
    const lines = this.#family(name, 'histogram', help);
    let below = 0;
    bounds.forEach((bound, index) => {
      below += counts[index] ?? 0;
      lines.push(sample(`${name}_bucket`, { ...labels, le: decimal(bound) }, below));
    });
    lines.push(sample(`${name}_bucket`, { ...labels, le: '+Inf' }, count));
    lines.push(sample(`${name}_sum`, labels, sum), sample(`${name}_count`, labels, count));
  }

  summary(name: string, help: string, labels: Labels, quantiles: [number, number][], count: number, sum: number): void {
    this.#family(name, 'summary', help).push(
      ...quantiles.map(([quantile, value]) => sample(name, { ...labels, quantile: decimal(quantile) }, value)),
      sample(`${name}_sum`, labels, sum),
      sample(`${name}_count`, labels, count),
    );
  }

  toString(): string {
    return [...this.#families.values()].flat().join('');
  }

  #family(name: string, type: string, help: string): string[] {
    const lines = this.#families.get(name) ?? [`# HELP ${name} ${help}\n# TYPE ${name} ${type}\n`];
    this.#families.set(name, lines);
    return lines;
  }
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

function sample(name: string, labels: Labels, value: number): string {
  const quote = (text: string) => `"${text.replaceAll(/["\\]/g, '\\$&').replaceAll('\n', '\\n')}"`;
  const pairs = Object.entries(labels).map(([key, text]) => `${key}=${quote(text)}`);
  return `${name}${pairs.length > 0 ? `{${pairs}}` : ''} ${decimal(value)}\n`;
}

/** Formats a number without an exponent, which perf_analyzer could not read. */
function decimal(value: number): string {
  const text = String(value);
  return text.includes('e-') ? value.toFixed(12) : text;
}
