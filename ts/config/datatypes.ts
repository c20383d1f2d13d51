import type { DataType } from './schema.js';

/** The protocol's name for a config's type. */
export function wireType(type: DataType): string {
  return type === 'TYPE_STRING' ? 'BYTES' : type.slice('TYPE_'.length);
}

export function configType(wire: string): DataType {
  return (wire === 'BYTES' ? 'TYPE_STRING' : `TYPE_${wire}`) as DataType;
}

/** Undefined from 2 GiB on. An empty string is its length alone: four zero bytes. */
export function zeros(type: DataType, dims: readonly number[]): Uint8Array | undefined {
  const elementSize = type === 'TYPE_STRING' ? 4 : Number(/\d+$/.exec(type)?.[0] ?? 8) / 8;
  const size = dims.reduce((product, dim) => product * dim, elementSize);
  return size < 2 ** 31 ? new Uint8Array(size) : undefined;
}
