/** A model and the requests to send it, in a form that passes between processes. */

export const ARRAYS = { FP32: Float32Array, FP16: Uint16Array, INT64: BigInt64Array };

export interface Sample {
  datatype: keyof typeof ARRAYS;
  shape: number[];
  data: Float32Array | Uint16Array | BigInt64Array;
}

/** One row of each input. */
export type Request = Record<string, Sample>;

export interface Workload {
  title: string;
  repository: string;
  model: string;
  output: string;
  /** The size of the bare runtime's batches, and the limit on Nereid's. */
  batchSize: number;
  callers: number;
  requests: Request[];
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

function halfToNumber(bits: number): number {
  const [sign, exponent, fraction] = [bits >> 15 ? -1 : 1, (bits >> 10) & 31, (bits & 1023) / 1024];
  if (exponent === 31) return fraction ? Number.NaN : sign * Number.POSITIVE_INFINITY;
  return sign * (exponent === 0 ? fraction * 2 ** -14 : (1 + fraction) * 2 ** (exponent - 15));
}

/** ‖actual − expected‖ / ‖expected‖. It is NaN, which passes no bound, if the lengths differ. */
export function relativeError(actual: readonly number[], expected: readonly number[]): number {
  if (actual.length !== expected.length) return Number.NaN;
  const norm = (values: readonly number[]) => Math.sqrt(values.reduce((sum, value) => sum + value * value, 0));
  return norm(actual.map((value, index) => value - (expected[index] as number))) / norm(expected);
}
