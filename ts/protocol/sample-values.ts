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

/** The parts of a config that say where its inputs go. */
export interface InputRouting {
  backend?: string;
  ensemble_scheduling?: { step?: { model_name: string; input_map?: Record<string, string> }[] };
}

/** The inputs that take an image file: that of the image step, or an ensemble's that lead to one. */
export async function findImageInputs(
  config: InputRouting | undefined,
  configOf: (model: string) => Promise<InputRouting | undefined>,
  parents: readonly string[] = [],
): Promise<string[]> {
  if (config?.backend === 'image') return ['image'];
  const found: string[] = [];
  for (const { model_name: name, input_map = {} } of config?.ensemble_scheduling?.step ?? []) {
    if (parents.includes(name)) continue;
    const inner = await findImageInputs(await configOf(name), configOf, [...parents, name]);
    found.push(...inner.flatMap((input) => input_map[input] ?? []));
  }
  return found;
}
