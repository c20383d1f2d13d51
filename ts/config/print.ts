/** Prints config messages in protobuf's text format, on one line and without the fields that have their defaults. */

import type { FieldSchema } from './field-schema.js';
import { ODD_SPACE } from './pasted.js';
import { MESSAGES } from './schema.generated.js';
import { type ConfigMessage, defaultValue, isWritten, type ModelConfig, type TensorConfig } from './schema.js';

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

/** Prints a whole config, with a line for each field or item. Its name is left out, since its folder gives that. */
export function printConfig(config: ModelConfig): string {
  const { name: _, ...message } = config;
  const lines = (MESSAGES.ModelConfig ?? []).flatMap((field) => {
    const value = (message as ConfigMessage)[field.name];
    if (field.name === 'max_batch_size' && isWritten(config, field.name)) return `${field.name}: ${value}`;
    if (field.name === 'ensemble_scheduling' && value) {
      const inner = printLines(field.type, value as ConfigMessage);
      return [`${field.name} {`, ...inner.map((line) => `  ${line}`), '}'];
    }
    return printLines('ModelConfig', { [field.name]: value });
  });
  return `${lines.join('\n')}\n`;
}

function printLines(type: string, message: ConfigMessage): string[] {
  return (MESSAGES[type] ?? []).flatMap((field) =>
    [message[field.name]].flat().flatMap((item) => printField(field, item)),
  );
}

/** Prints a field, or each entry of a map. It gives nothing for a field that has its default. */
function printField({ name, type, key, optional }: FieldSchema, value: unknown, keepsEmpty = false): string[] {
  const separator = type in MESSAGES ? '' : ':';
  if (value instanceof Map)
    return [...value].map(
      ([k, item]) => `${name} { key: ${print(key ?? '', k)} value${separator} ${print(type, item)} }`,
    );
  const isDefault = Array.isArray(value)
    ? value.length === 0 && !keepsEmpty
    : !optional && value === defaultValue(type);
  return value === undefined || isDefault ? [] : [`${name}${separator} ${print(type, value)}`];
}

function print(type: string, value: unknown): string {
  if (Array.isArray(value)) return `[${value.map((item) => print(type, item)).join(', ')}]`;
  const schema = MESSAGES[type];
  if (!schema) return type === 'string' ? quote(value as string) : String(value);
  // An empty list is printed if it is the message's only field, as in `reshape { shape: [] }`.
  const fields = schema.flatMap((field) =>
    printField(field, (value as ConfigMessage)[field.name], schema.length === 1),
  );
  return `{ ${fields.join(' ')} }`;
}
