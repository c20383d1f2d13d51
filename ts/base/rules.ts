/** Run-time validation of what JavaScript callers pass, which no compiler has checked. */

import { invalid } from './errors.js';
import { suggest } from './suggest.js';

/** Validates one value. `wanted` describes a valid value for the error message, and `accepts` tests for one. */
export type ValidationRule = [wanted: string, accepts: (value: unknown) => boolean];

export const STRING: ValidationRule = ['a string', (value) => typeof value === 'string'];
export const BOOLEAN: ValidationRule = ['true or false', (value) => typeof value === 'boolean'];
export const NUMBER: ValidationRule = ['a number of 0 or more', (value) => typeof value === 'number' && value >= 0];
export const PEM: ValidationRule = [
  "a PEM file's contents",
  (value) => typeof value === 'string' || value instanceof Uint8Array,
];

/** The environment variables that hold API keys. */
export const KEY_VARIABLES = { inference: 'NEREID_API_KEYS', control: 'NEREID_CONTROL_KEYS' } as const;
export const KEY_FORM = 'printable ASCII with no space or comma';

export function isKey(value: unknown): boolean {
  return typeof value === 'string' && /^[!-+\--~]+$/.test(value);
}

export function integer(min: number, max = Number.MAX_SAFE_INTEGER): ValidationRule {
  const wanted = max === Number.MAX_SAFE_INTEGER ? `an integer of ${min} or more` : `an integer from ${min} to ${max}`;
  return [wanted, (value) => Number.isInteger(value) && (value as number) >= min && (value as number) <= max];
}

export function isRecord(value: unknown): value is Record<string, unknown> {
  return typeof value === 'object' && value !== null && !Array.isArray(value);
}

export function oneOf(...options: readonly string[]): ValidationRule {
  return [`one of ${options.join(', ')}`, (value) => options.includes(value as string)];
}

export function listOf(wanted: string, [, accepts]: ValidationRule): ValidationRule {
  return [wanted, (value) => Array.isArray(value) && value.every((item) => accepts(item))];
}

/** A rule for an object of nested options. It throws its own error, which names the key at fault. */
export function fields(
  what: string,
  rules: Readonly<Record<string, ValidationRule>>,
  required: readonly string[] = [],
): ValidationRule {
  const accepts = (value: unknown) => {
    checkOptions(value, rules, what);
    const missing = required.find((key) => (value as Record<string, unknown>)[key] === undefined);
    if (missing) throw invalid(`'${missing}' is missing from ${what}`);
    return true;
  };
  return ['an object', accepts];
}

/** Copies `options` without its undefined members, so that spreading it over defaults keeps those. */
export function given<T extends object>(options: T | undefined): { [Key in keyof T]?: Exclude<T[Key], undefined> } {
  return Object.fromEntries(Object.entries(options ?? {}).filter(([, value]) => value !== undefined)) as never;
}

export function recordOf(wanted: string, key: RegExp, [, accepts]: ValidationRule): ValidationRule {
  return [
    wanted,
    (value) => isRecord(value) && Object.entries(value).every(([name, item]) => key.test(name) && accepts(item)),
  ];
}

/** Throws if an option breaks its rule. Unknown keys are errors too, or a misspelt option would silently do nothing. */
export function checkOptions(options: unknown, rules: Readonly<Record<string, ValidationRule>>, what: string): void {
  if (!isRecord(options)) throw invalid(`${what} must be an object`);
  for (const key in options) {
    const rule = Object.hasOwn(rules, key) ? rules[key] : undefined;
    const value = options[key];
    if (!rule) throw invalid(`unknown key '${key}' in ${what}; ${suggest(key, Object.keys(rules))}`);
    if (value === undefined || rule[1](value)) continue;
    throw invalid(`'${key}' in ${what} takes ${rule[0]}, got ${show(value)}`);
  }
}

/**
 * Formats a value for an error message, shortened.
 * Node's `inspect` will not do, since the client runs in browsers too.
 */
export function show(value: unknown, depth = 2): string {
  const some = <T>(items: T[], each: (item: T) => string) =>
    depth === 0 ? '...' : items.slice(0, 8).map(each).join(', ') + (items.length > 8 ? ', ...' : '');
  if (typeof value === 'string') return `'${value.slice(0, 80)}${value.length > 80 ? '...' : ''}'`;
  if (typeof value === 'bigint') return `${value}n`;
  if (typeof value === 'function') return 'a function';
  if (Array.isArray(value)) return `[${some(value, (item) => show(item, depth - 1))}]`;
  if (!isRecord(value)) return String(value);
  const kind = Object.prototype.toString.call(value).slice('[object '.length, -1);
  if (kind !== 'Object') return `an instance of ${kind}`;
  return `{ ${some(Object.entries(value), ([key, item]) => `${key}: ${show(item, depth - 1)}`)} }`;
}
