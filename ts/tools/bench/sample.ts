/** Values for an input of which only the name and type are known. */

import type { DataType } from '../../protocol/types.js';

/** 1 is a valid token id, length and mask. Some models have only one token type, which is 0. */
export function plainElement(name: string, datatype: DataType): number | boolean | string {
  if (datatype === 'BOOL') return true;
  if (datatype === 'BYTES') return '1';
  return /token_?type|segment_?id/i.test(name) ? 0 : 1;
}

/** With 1 for each size that is free. */
export function elementCount(shape: readonly number[]): number {
  return shape.reduce((product, size) => product * Math.abs(size), 1);
}
