/** Values for an input of which only the name and type are known. */

import type { DataType } from './types.js';

/**
 * A value that most models accept: 1 is a valid token id, length and mask.
 * Token types get 0, since some have no other.
 */
export function plainElement(name: string, datatype: DataType): number | boolean | string {
  if (datatype === 'BOOL') return true;
  if (datatype === 'BYTES') return '1';
  return /token_?type|segment_?id/i.test(name) ? 0 : 1;
}

/** The number of elements in a shape, counting each variable size as 1. */
export function elementCount(shape: readonly number[]): number {
  return shape.reduce((product, size) => product * Math.abs(size), 1);
}
