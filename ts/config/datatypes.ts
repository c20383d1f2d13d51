import type { DataType } from './schema.js';

/** The protocol's name for a config's type. */
export function wireType(type: DataType): string {
  return type === 'TYPE_STRING' ? 'BYTES' : type.slice('TYPE_'.length);
}

export function configType(wire: string): DataType {
  return (wire === 'BYTES' ? 'TYPE_STRING' : `TYPE_${wire}`) as DataType;
}
