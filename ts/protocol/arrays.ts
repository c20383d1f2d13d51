import type { DataType } from './types.js';

export type NonBytesDataType = Exclude<DataType, 'BYTES'>;

/** The typed array for each data type. Where types share an array, the first is the default for that array. */
export const ARRAYS = {
  UINT8: Uint8Array,
  UINT16: Uint16Array,
  UINT32: Uint32Array,
  UINT64: BigUint64Array,
  INT8: Int8Array,
  INT16: Int16Array,
  INT32: Int32Array,
  INT64: BigInt64Array,
  FP32: Float32Array,
  FP64: Float64Array,
  BOOL: Uint8Array,
  FP16: Uint16Array,
  BF16: Uint16Array,
} satisfies Record<NonBytesDataType, unknown>;

/**
 * The data types that each typed array can hold.
 * It is keyed by class name, since an array may come from another realm.
 */
export const TYPES_OF_ARRAY = new Map<string, string[]>([
  ['Uint8ClampedArray', ['UINT8']],
  ['Float16Array', ['FP16']],
]);
for (const [type, { name }] of Object.entries(ARRAYS))
  TYPES_OF_ARRAY.set(name, [...(TYPES_OF_ARRAY.get(name) ?? []), type]);
