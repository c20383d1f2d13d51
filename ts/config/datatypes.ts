import type { DataType } from './schema.js';

/** The protocol's name for a config's data type, such as `FP32` for `TYPE_FP32`. */
export function wireType(type: DataType): string {
  return type === 'TYPE_STRING' ? 'BYTES' : type.slice('TYPE_'.length);
}

export function configType(wire: string): DataType {
  return (wire === 'BYTES' ? 'TYPE_STRING' : `TYPE_${wire}`) as DataType;
}

/** The bytes of a tensor of zeros, or undefined if it would take 2 GiB or more. An empty string is four zero bytes. */
export function zeros(type: DataType, dims: readonly number[]): Uint8Array | undefined {
  const elementSize = type === 'TYPE_STRING' ? 4 : Number(/\d+$/.exec(type)?.[0] ?? 8) / 8;
  const size = dims.reduce((product, dim) => product * dim, elementSize);
  return size < 2 ** 31 ? new Uint8Array(size) : undefined;
}
