/** Converts a token to a protobuf scalar or enum value. */

import type { DiagnosticCollector } from '../base/diagnostic.js';
import { nearest, suggest } from '../base/suggest.js';
import { PLACEHOLDER, type Token } from './lexer.js';
import { quote } from './print.js';
import { ENUMS } from './schema.generated.js';

const INTEGER_RANGES: Record<string, [bigint, bigint]> = {
  int32: [-(2n ** 31n), 2n ** 31n - 1n],
  uint32: [0n, 2n ** 32n - 1n],
  int64: [-(2n ** 63n), 2n ** 63n - 1n],
  uint64: [0n, 2n ** 64n - 1n],
};

/** Other frameworks' names for data types, for which similar spelling would suggest the wrong type. */
const OTHER_NAMES = new Map([
  ['FLOAT', 'TYPE_FP32'],
  ['FLOAT32', 'TYPE_FP32'],
  ['FLOAT16', 'TYPE_FP16'],
  ['HALF', 'TYPE_FP16'],
  ['FLOAT64', 'TYPE_FP64'],
  ['DOUBLE', 'TYPE_FP64'],
  ['BYTES', 'TYPE_STRING'],
  ['STR', 'TYPE_STRING'],
  ['BOOLEAN', 'TYPE_BOOL'],
  ['BFLOAT16', 'TYPE_BF16'],
  ['INT', 'TYPE_INT32'],
  ['LONG', 'TYPE_INT64'],
]);

/**
 * Reads a token as a value of `type`. A token of another type is reported, and read as its likely meaning if it has
 * one.
 */
export function readScalar(token: Token, type: string, field: string, report: DiagnosticCollector): unknown {
  const { kind, text, at } = token;
  const unfilled = (placeholder: string) =>
    [
      'unfilled-placeholder',
      at,
      `\`${field}\` still holds the placeholder ${placeholder}`,
      'put a value in its place',
    ] as const;
  if (kind === 'placeholder') return report.error(...unfilled(text));
  const mismatch = (wanted: string, meant?: string) =>
    report.error(
      'invalid-value',
      at,
      `\`${field}\` takes ${wanted}, got ${kind === 'string' ? quote(text) : `\`${text}\``}`,
      meant && `did you mean \`${meant}\`?`,
    );
  if (type === 'string') {
    const [placeholder] = PLACEHOLDER.exec(text) ?? [];
    // Only a warning, since some models take an unfilled parameter for one that is not set.
    if (placeholder?.startsWith('$')) report.warning(...unfilled(placeholder));
    if (kind !== 'string') mismatch('a string in quotes', quote(text));
    return text;
  }

  const value = readUnquoted(text, type);
  if (value !== undefined && kind === 'word') return value;
  const meant = value === undefined ? guessUnquoted(text, type) : text;
  const names = ENUMS[type];
  if (names && kind === 'word') {
    const fix = suggest(meant ?? text, Object.keys(names));
    report.error('unknown-value', at, `unknown value \`${text}\` for \`${field}\``, fix);
  } else {
    mismatch(`${describeType(type)}${kind === 'string' ? ', without quotes' : ''}`, meant);
  }
  return meant === undefined ? undefined : readUnquoted(meant, type);
}

function describeType(type: string): string {
  const range = INTEGER_RANGES[type];
  if (range) return `an integer from ${range[0]} to ${range[1]}`;
  return type === 'bool' ? 'true or false' : type in ENUMS ? 'a name' : 'a number';
}

function readUnquoted(text: string, type: string): unknown {
  if (type === 'bool') return /^(true|True|t|1)$/.test(text) || (/^(false|False|f|0)$/.test(text) ? false : undefined);
  const names = ENUMS[type];
  const range = INTEGER_RANGES[type];
  if (names) return Object.keys(names).find((known) => known === text || String(names[known]) === text);
  if (!range) return readFloat(text);
  const value = readInteger(text);
  if (value === undefined || value < range[0] || value > range[1]) return undefined;
  return type.endsWith('64') ? value : Number(value);
}

function guessUnquoted(text: string, type: string): string | undefined {
  if (type === 'bool')
    return /^(true|yes|on)$/i.test(text) ? 'true' : /^(false|no|off)$/i.test(text) ? 'false' : undefined;
  // Python's frameworks print a variable dimension as `None`.
  if (type === 'int64' && text === 'None') return '-1';
  if (type in INTEGER_RANGES) return /^(-?[1-9]\d*|0)\.0*$/.exec(text)?.[1];
  const names = Object.keys(ENUMS[type] ?? {});
  const bare = text.toUpperCase().replace(/^TYPE_/, '');
  return names.find((name) => name === OTHER_NAMES.get(bare) || name.endsWith(`_${bare}`)) ?? nearest(text, names);
}

function readInteger(text: string): bigint | undefined {
  const [, sign, digits] = /^(-?)(0[xX][\da-fA-F]+|0[0-7]*|[1-9]\d*)$/.exec(text) ?? [];
  if (digits === undefined) return undefined;
  return BigInt(digits.replace(/^0(?=\d)/, '0o')) * (sign ? -1n : 1n);
}

function readFloat(text: string): number | undefined {
  if (/^-?inf(inity)?$/i.test(text)) return text.startsWith('-') ? -Infinity : Infinity;
  if (/^-?nan$/i.test(text)) return Number.NaN;
  return /^-?(\d+(\.\d*)?|\.\d+)(e[-+]?\d+)?f?$/i.test(text) ? Number.parseFloat(text) : undefined;
}
