/** A model and the requests to send it, in a form that passes between processes. */

/** A BYTES tensor is held in its binary wire format, in which each element follows its length. */
export const ARRAYS = { FP32: Float32Array, FP16: Uint16Array, INT64: BigInt64Array, BYTES: Uint8Array };

export interface Sample {
  datatype: keyof typeof ARRAYS;
  shape: number[];
  data: Float32Array | Uint16Array | BigInt64Array | Uint8Array;
}

export type Request = Record<string, Sample>;

export interface Workload {
  /** The models to call. Request `n` goes to model `n`, and both lists repeat. */
  models: string[];
  output: string;
  callers: number;
  requests: Request[];
  /** The right output for each request. */
  answers: Float32Array[];
  /** The largest `relativeError` that passes. */
  tolerance: number;
  /** Whether the callers pad their inputs, so that a reply is longer than its expected answer. */
  isPadded?: boolean;
  /**
   * Whether a turn sends every request equally often, however long that takes, so that all contenders do the same work
   * when requests differ in cost. Such a turn has no latencies.
   */
  inWholePasses?: boolean;
}

/** Gives an integer from 0 to below `limit`. */
export type Random = (limit: number) => number;

export function cycle<T>(items: readonly T[], index: number): T {
  return items[index % items.length] as T;
}

export function rowsOf(request: Request): number {
  return Object.values(request)[0]?.shape[0] ?? 1;
}

/** Splits `items` into groups of `size`. The last may be smaller. */
export function chunks<T>(items: readonly T[], size: number): T[][] {
  return Array.from({ length: Math.ceil(items.length / size) }, (_, at) => items.slice(at * size, (at + 1) * size));
}

export function joinFloats(parts: readonly Float32Array[]): Float32Array {
  return fromBytes('FP32', Buffer.concat(parts.map((data) => bytesOf({ data })))) as Float32Array;
}

/** Regroups a workload of single rows into requests of up to `size` rows. Only rows of one shape share a request. */
export function inBatches(workload: Workload, size: number): Workload {
  const byShape = new Map<string, number[]>();
  for (const [index, request] of workload.requests.entries()) {
    const key = JSON.stringify(Object.values(request).map(({ shape }) => shape));
    byShape.set(key, [...(byShape.get(key) ?? []), index]);
  }
  const batches = [...byShape.values()].flatMap((indices) => chunks(indices, size));
  const stack = (rows: Request[]): Request =>
    Object.fromEntries(
      Object.entries(cycle(rows, 0)).map(([name, { datatype, shape }]) => {
        const data = fromBytes(datatype, Buffer.concat(rows.map((row) => bytesOf(row[name] as Sample))));
        return [name, { datatype, shape: [rows.length, ...shape.slice(1)], data }];
      }),
    );
  return {
    ...workload,
    requests: batches.map((batch) => stack(batch.map((index) => cycle(workload.requests, index)))),
    answers: batches.map((batch) => joinFloats(batch.map((index) => cycle(workload.answers, index)))),
  };
}

/** A BYTES tensor with one element in each row. */
export function bytesSample(elements: readonly Uint8Array[]): Sample {
  const parts = elements.flatMap((element) => [bytesOf({ data: Uint32Array.of(element.length) }), element]);
  return { datatype: 'BYTES', shape: [elements.length, 1], data: Buffer.concat(parts) };
}

/** The elements of a BYTES tensor, as text. */
export function toStrings(sample: Pick<Sample, 'data'>): string[] {
  const strings: string[] = [];
  for (let rest = Buffer.from(bytesOf(sample)); rest.length > 0; ) {
    const end = 4 + rest.readUInt32LE();
    strings.push(rest.toString('utf8', 4, end));
    rest = rest.subarray(end);
  }
  return strings;
}

/** A random number generator that gives the same sequence on every run with the same seed. */
export function seeded(seed = 1): Random {
  let state = seed;
  return (limit) => {
    state = (state * 48271) % 2147483647;
    return state % limit;
  };
}

export function pick<T>(items: readonly T[], below: Random): T {
  return cycle(items, below(items.length));
}

export function bytesOf({ data }: { data: ArrayBufferView }): Uint8Array {
  return new Uint8Array(data.buffer, data.byteOffset, data.byteLength);
}

export function fromBytes(datatype: Sample['datatype'], bytes: Uint8Array): Sample['data'] {
  return new ARRAYS[datatype](new Uint8Array(bytes).buffer);
}

export function toNumbers({ datatype, data }: Omit<Sample, 'shape'>): number[] {
  return Array.from(data as ArrayLike<number | bigint>, (value) =>
    datatype === 'FP16' ? halfToNumber(Number(value)) : Number(value),
  );
}

export function toFloats(sample: Omit<Sample, 'shape'>): Float32Array {
  return sample.data instanceof Float32Array ? sample.data : Float32Array.from(toNumbers(sample));
}

function halfToNumber(bits: number): number {
  const sign = bits >> 15 ? -1 : 1;
  const exponent = (bits >> 10) & 31;
  const fraction = (bits & 1023) / 1024;
  if (exponent === 31) return fraction ? Number.NaN : sign * Number.POSITIVE_INFINITY;
  return sign * (exponent === 0 ? fraction * 2 ** -14 : (1 + fraction) * 2 ** (exponent - 15));
}

/** ‖actual − expected‖ / ‖expected‖. It is NaN, which passes no bound, if the lengths differ. */
export function relativeError(actual: ArrayLike<number>, expected: ArrayLike<number>): number {
  if (actual.length !== expected.length) return Number.NaN;
  let error = 0;
  let size = 0;
  for (let index = 0; index < expected.length; index++) {
    const right = expected[index] as number;
    error += ((actual[index] as number) - right) ** 2;
    size += right ** 2;
  }
  return Math.sqrt(error / size);
}
