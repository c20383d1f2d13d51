/** A model and the requests to send it, in a form that passes between processes. */

export const ARRAYS = { FP32: Float32Array, FP16: Uint16Array, INT64: BigInt64Array };

export interface Sample {
  datatype: keyof typeof ARRAYS;
  shape: number[];
  data: Float32Array | Uint16Array | BigInt64Array;
}

export type Request = Record<string, Sample>;

export interface Workload {
  /** The models to call. Request `n` goes to model `n`, and both lists repeat. */
  models: string[];
  output: string;
  callers: number;
  /** The requests to send, which all have the same number of rows. */
  requests: Request[];
  /** The right output for each request. */
  answers: Float32Array[];
  /** The largest `relativeError` that passes. */
  tolerance: number;
  /** Whether the callers pad their inputs, so that a reply is longer than its expected answer. */
  isPadded?: boolean;
}

/** Gives an integer from 0 to below `limit`. */
export type Random = (limit: number) => number;

export function cycle<T>(items: readonly T[], index: number): T {
  return items[index % items.length] as T;
}

export function rowsPerRequest({ requests }: Workload): number {
  return Object.values(cycle(requests, 0))[0]?.shape[0] ?? 1;
}

/** Regroups a workload's rows into requests of `size` rows. The rows must all have one shape. */
export function inBatches(workload: Workload, size: number): Workload {
  const groups = <T>(items: readonly T[]) =>
    Array.from({ length: Math.ceil(items.length / size) }, (_, group) =>
      Array.from({ length: size }, (_, row) => cycle(items, group * size + row)),
    );
  const join = (rows: Sample['data'][]) => Buffer.concat(rows.map((data) => bytesOf({ data })));
  const stack = (rows: Request[]): Request =>
    Object.fromEntries(
      Object.entries(cycle(rows, 0)).map(([name, { datatype, shape }]) => {
        const data = fromBytes(datatype, join(rows.map((row) => (row[name] as Sample).data)));
        return [name, { datatype, shape: [size, ...shape.slice(1)], data }];
      }),
    );
  return {
    ...workload,
    requests: groups(workload.requests).map(stack),
    answers: groups(workload.answers).map((rows) => fromBytes('FP32', join(rows)) as Float32Array),
  };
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

export function bytesOf({ data }: Pick<Sample, 'data'>): Uint8Array {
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
