/** Checks on what JavaScript callers pass, which no compiler has seen. */

import { inspect } from 'node:util';
import { invalid } from './errors.js';
import { suggest } from './suggest.js';

export type Rule = [wanted: string, accepts: (value: unknown) => boolean];

export const STRING: Rule = ['a string', (value) => typeof value === 'string'];
export const BOOLEAN: Rule = ['true or false', (value) => typeof value === 'boolean'];
export const NUMBER: Rule = ['a number of 0 or more', (value) => typeof value === 'number' && value >= 0];

export function integer(min: number, max = Number.MAX_SAFE_INTEGER): Rule {
  const wanted = max === Number.MAX_SAFE_INTEGER ? `an integer of ${min} or more` : `an integer from ${min} to ${max}`;
  return [wanted, (value) => Number.isInteger(value) && (value as number) >= min && (value as number) <= max];
}

export function isRecord(value: unknown): value is Record<string, unknown> {
  return typeof value === 'object' && value !== null && !Array.isArray(value);
}

export function recordOf(wanted: string, key: RegExp, [, accepts]: Rule): Rule {
  return [
    wanted,
    (value) => isRecord(value) && Object.entries(value).every(([name, item]) => key.test(name) && accepts(item)),
  ];
}

/** Refuses unknown keys too, since a misspelt option would otherwise do nothing in silence. */
export function checkOptions(options: unknown, rules: Readonly<Record<string, Rule>>, what: string): void {
  if (!isRecord(options)) throw invalid(`${what} must be an object`);
  for (const key in options) {
    const [rule, value] = [Object.hasOwn(rules, key) ? rules[key] : undefined, options[key]];
    if (!rule) throw invalid(`unknown key '${key}' in ${what}; ${suggest(key, Object.keys(rules))}`);
    if (value === undefined || rule[1](value)) continue;
    throw invalid(
      `'${key}' in ${what} takes ${rule[0]}, got ${inspect(value, { maxArrayLength: 8, maxStringLength: 80, depth: 1 })}`,
    );
  }
}
