/** Messages in the text format, each on one line, with only the fields that say something. */

import { ODD_SPACE } from './pasted.js';
import { MESSAGES } from './schema.generated.js';
import { defaultValue, type Message, type ModelTensor } from './schema.js';

/** What reading a file would change or refuse. */
const FRAGILE = new RegExp(String.raw`[\0\r]|${ODD_SPACE.source}`, 'g');

export function quote(text: string): string {
  const escaped = text.replaceAll(/["\\]/g, '\\$&').replaceAll('\n', '\\n');
  return `"${escaped.replaceAll(FRAGILE, (character) => Array.from(Buffer.from(character), octal).join(''))}"`;
}

export function octal(byte: number): string {
  return `\\${byte.toString(8).padStart(3, '0')}`;
}

export function printTensor(side: 'input' | 'output', tensor: ModelTensor): string {
  return `${side} ${print(side === 'input' ? 'ModelInput' : 'ModelOutput', tensor)}`;
}

/** For messages without maps. */
function print(type: string, value: unknown): string {
  if (Array.isArray(value)) return `[${value.map((item) => print(type, item)).join(', ')}]`;
  const schema = MESSAGES[type];
  if (!schema) return type === 'string' ? quote(value as string) : String(value);
  const fields = schema.flatMap((field) => {
    const held = (value as Message)[field.name];
    // An empty list is what a block of one field is there to say.
    const isDefault = Array.isArray(held) ? held.length === 0 && schema.length > 1 : held === defaultValue(field.type);
    if (held === undefined || isDefault) return [];
    return `${field.name}${field.type in MESSAGES ? '' : ':'} ${print(field.type, held)}`;
  });
  return `{ ${fields.join(' ')} }`;
}
