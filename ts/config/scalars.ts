/** One written value to one protobuf scalar or enum. */

import type { Report } from '../diagnostic.js';
import { suggest } from '../suggest.js';
import type { Token } from './lexer.js';
import { ENUMS } from './schema.generated.js';

const INTEGER_RANGES: Record<string, [bigint, bigint]> = {
  int32: [-(2n ** 31n), 2n ** 31n - 1n],
  uint32: [0n, 2n ** 32n - 1n],
  int64: [-(2n ** 63n), 2n ** 63n - 1n],
  uint64: [0n, 2n ** 64n - 1n],
};

/** Names from other frameworks, which spelling alone would match wrongly. */
const OTHER_NAMES = new Map([
  ['FLOAT', 'TYPE_FP32'],
  ['FLOAT32', 'TYPE_FP32'],
  ['FLOAT16', 'TYPE_FP16'],
  ['HALF', 'TYPE_FP16'],
  ['FLOAT64', 'TYPE_FP64'],
  ['DOUBLE', 'TYPE_FP64'],
  ['BYTES', 'TYPE_STRING'],
  ['LONG', 'TYPE_INT64'],
]);

/** Gives undefined after reporting a value that is not of the type. */
export function readScalar(token: Token, type: string, field: string, report: Report): unknown {
  const { kind, text, at } = token;
  if (kind === 'placeholder') {
    return report.error(
      'unfilled-placeholder',
      at,
      `\`${field}\` still holds the placeholder ${text}`,
      'put a value in its place',
    );
  }
  const mismatch = (wanted: string, fix?: string) =>
    report.error(
      'invalid-value',
      at,
      `\`${field}\` takes ${wanted}, got ${kind === 'string' ? `"${text}"` : `\`${text}\``}`,
      fix,
    );
  if (type === 'string') return kind === 'string' ? text : mismatch('a string', `write "${text}" in quotes`);
  if (kind === 'string') return mismatch(type in ENUMS ? 'a name' : `a value of type ${type}`, 'remove the quotes');
  if (type === 'bool')
    return /^(true|True|t|1)$/.test(text) || (/^(false|False|f|0)$/.test(text) ? false : mismatch('true or false'));

  const names = ENUMS[type];
  if (names) {
    const name = Object.keys(names).find((known) => known === text || String(names[known]) === text);
    return (
      name ?? report.error('unknown-value', at, `unknown value \`${text}\` for \`${field}\``, suggestName(text, names))
    );
  }
  const range = INTEGER_RANGES[type];
  if (!range) return readFloat(text) ?? mismatch('a number');
  const value = readInteger(text);
  if (value === undefined) return mismatch('an integer');
  if (value < range[0] || value > range[1]) return mismatch(`an integer from ${range[0]} to ${range[1]}`);
  return type.endsWith('64') ? value : Number(value);
}

function suggestName(text: string, values: Record<string, number>): string {
  const names = Object.keys(values);
  const bare = text.toUpperCase().replace(/^TYPE_/, '');
  const meant = names.find((name) => name === OTHER_NAMES.get(bare) || name.endsWith(`_${bare}`));
  return suggest(meant ?? text, names);
}

function readInteger(text: string): bigint | undefined {
  const [, sign, digits] = /^(-?)(0[xX][\da-fA-F]+|0[0-7]*|[1-9]\d*)$/.exec(text) ?? [];
  if (digits === undefined) return undefined;
  return BigInt(digits.replace(/^0(?=\d)/, '0o')) * (sign ? -1n : 1n);
}

function readFloat(text: string): number | undefined {
  if (/^-?inf(inity)?$/i.test(text)) return text.startsWith('-') ? -Infinity : Infinity;
  if (/^-?nan$/i.test(text)) return Number.NaN;
  return /^-?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?f?$/i.test(text) ? Number.parseFloat(text) : undefined;
}
