/** Prints config messages in protobuf's text format, on one line and without the fields that have their defaults. */

import { ODD_SPACE } from './pasted.js';
import { MESSAGES } from './schema.generated.js';
import { type ConfigMessage, defaultValue, type TensorConfig } from './schema.js';

/** The characters that are escaped in a string, because reading the file back would change or refuse them. */
const NEEDS_ESCAPE = new RegExp(String.raw`[\0\r]|${ODD_SPACE.source}`, 'g');

export function quote(text: string): string {
  const escaped = text.replaceAll(/["\\]/g, '\\$&').replaceAll('\n', '\\n');
  return `"${escaped.replaceAll(NEEDS_ESCAPE, (character) => Array.from(Buffer.from(character), octal).join(''))}"`;
}

export function octal(byte: number): string {
  return `\\${byte.toString(8).padStart(3, '0')}`;
}

export function printTensor(side: 'input' | 'output', tensor: TensorConfig): string {
  return `${side} ${print(side === 'input' ? 'ModelInput' : 'ModelOutput', tensor)}`;
}

/** Prints a value of a schema type. Messages with map fields are not supported. */
function print(type: string, value: unknown): string {
  if (Array.isArray(value)) return `[${value.map((item) => print(type, item)).join(', ')}]`;
  const schema = MESSAGES[type];
  if (!schema) return type === 'string' ? quote(value as string) : String(value);
  const fields = schema.flatMap((field) => {
    const fieldValue = (value as ConfigMessage)[field.name];
    // An empty list is printed if it is the message's only field, as in `reshape { shape: [] }`.
    const isDefault = Array.isArray(fieldValue)
      ? fieldValue.length === 0 && schema.length > 1
      : fieldValue === defaultValue(field.type);
    if (fieldValue === undefined || isDefault) return [];
    return `${field.name}${field.type in MESSAGES ? '' : ':'} ${print(field.type, fieldValue)}`;
  });
  return `{ ${fields.join(' ')} }`;
}
