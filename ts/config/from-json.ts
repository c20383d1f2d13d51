/**
 * Parses a config in protobuf's JSON, as the load API takes it. It is converted to text, so that one parser checks
 * both.
 */

import type { DiagnosticCollector } from '../base/diagnostic.js';
import { messageOf } from '../base/errors.js';
import { parseLossless } from '../base/json.js';
import { isRecord } from '../base/rules.js';
import type { FieldSchema } from './field-schema.js';
import { parseConfig } from './parse.js';
import { octal } from './print.js';
import { ENUMS, MESSAGES } from './schema.generated.js';
import type { ModelConfig } from './schema.js';

/** What diagnostics show as the file name of a JSON config. */
const SOURCE = "the load request's config";

export function parseJsonConfig(json: string, report: DiagnosticCollector, maxDepth?: number): ModelConfig | undefined {
  let text: string;
  try {
    const value = parseLossless(json.replace(/^\uFEFF/, ''));
    if (!isRecord(value)) throw new Error('it must be an object');
    text = printFields('ModelConfig', value);
  } catch (error) {
    const fix = 'write it as GET /v2/models/NAME/config does, and not as config.pbtxt';
    return report.error('syntax', { file: SOURCE }, `the config is not valid JSON: ${messageOf(error)}`, fix);
  }
  return parseConfig(text, () => ({ file: SOURCE }), report, maxDepth);
}

export function printFields(type: string, message: Record<string, unknown>): string {
  const print = ([key, value]: [string, unknown]) => {
    const name = key.replaceAll(/[A-Z]/g, (letter) => `_${letter.toLowerCase()}`);
    const field = MESSAGES[type]?.find((known) => known.name === name);
    // An unknown field is passed on, so that the parser reports it and suggests the nearest known name.
    if (!field) return `${/^[A-Za-z_]\w*$/.test(key) ? key : `_${key.replaceAll(/\W/g, '_')}`}: 0`;
    return `${name}: ${field.key && isRecord(value) ? printMap(field, value) : printValue(field.type, value)}`;
  };
  return Object.entries(message)
    .filter(([, value]) => value !== null)
    .map(print)
    .join('\n');
}

function printMap({ key = '', type }: FieldSchema, map: Record<string, unknown>): string {
  return `[${Object.entries(map).map(([k, value]) => `{ key: ${printValue(key, k)} value: ${printValue(type, value)} }`)}]`;
}

function printValue(type: string, value: unknown): string {
  if (Array.isArray(value)) return `[${value.map((item) => printValue(type, item))}]`;
  if (isRecord(value)) return `{ ${printFields(type, value)} }`;
  if (typeof value !== 'string') return String(value);
  const isBare = type !== 'string' && /^-?[\w.]+$/.test(value);
  if (isBare) return type in ENUMS ? value.toUpperCase() : value;
  return `"${[...Buffer.from(value)].map(escapeByte).join('')}"`;
}

function escapeByte(byte: number): string {
  const isPlain = byte >= 0x20 && byte < 0x7f && !'"\\'.includes(String.fromCharCode(byte));
  return isPlain ? String.fromCharCode(byte) : octal(byte);
}
