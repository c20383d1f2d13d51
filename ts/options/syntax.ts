/** The common kinds of option, and the ways in which a flag changes an option. Table entries are made of these. */

import { invalid } from '../base/errors.js';
import { BOOLEAN, integer, oneOf, STRING, type ValidationRule } from '../base/rules.js';
import { BOOL, choice, count, type FlagValueType, form, text } from './arguments.js';
import type { AnyOptionTable, FlagNameAndIgnoredSet, FlagSyntax } from './table.js';

/** A validation rule with the flag syntax that accepts the same values. Spread it into a table entry. */
export interface RuleAndFlagSyntax<T> {
  rule: ValidationRule;
  syntax: FlagSyntax<T>;
}

/** A flag whose value `update` combines with what earlier flags set. */
export function merging<T, Value>(
  type: FlagValueType<Value>,
  update: (previous: T | undefined, value: Value, context: FlagNameAndIgnoredSet) => T | undefined,
): FlagSyntax<T> {
  return { type, update: (previous, value, context) => update(previous, value as Value, context) };
}

/** A flag that sets the whole option. If it is repeated, the last value wins. */
export function single<T>(type: FlagValueType<T>): FlagSyntax<T> {
  return merging(type, (_, value) => value);
}

/** A flag that adds one item to a list each time it is given. */
export function repeated<Item>(type: FlagValueType<Item>): FlagSyntax<readonly Item[]> {
  return merging(type, (items, item) => [...(items ?? []), item]);
}

export const BOOLEAN_OPTION: RuleAndFlagSyntax<boolean> = { rule: BOOLEAN, syntax: single(BOOL) };

export function integerOption(placeholder: string, min = 0, max?: number): RuleAndFlagSyntax<number> {
  return { rule: integer(min, max), syntax: single(count(placeholder, min, max)) };
}

export function stringOption(placeholder: string): RuleAndFlagSyntax<string> {
  return { rule: STRING, syntax: single(text(placeholder)) };
}

export function choiceOption<T extends string>(choices: readonly T[]): RuleAndFlagSyntax<T> {
  return { rule: oneOf(...choices), syntax: single(choice(...choices)) };
}

/** A list of strings that `rule` validates. Its flag takes items between commas, and may be repeated. */
export function commaListOption(placeholder: string, rule: ValidationRule): RuleAndFlagSyntax<readonly string[]> {
  const [wanted, accepts] = rule;
  const syntax = merging<readonly string[], string>(text(placeholder), (previous = [], written, { name }) => {
    const items = [...previous, ...written.split(',').map((item) => item.trim())];
    if (!accepts(items)) throw invalid(`--${name} takes ${wanted}, got '${written}'`);
    return items;
  });
  return { rule, syntax };
}

/** A value of the form `KEY=VALUE`, parsed into those two. */
export function keyAndValue(placeholder = 'KEY=VALUE'): FlagValueType<string[]> {
  return form(placeholder, /^([^=]+)=(.*)$/s);
}

/** The keys of a flag such as `--trace-config=KEY=VALUE`, each with the syntax of its value. */
export type FlagSyntaxByKey<T> = Readonly<Record<string, FlagSyntax<T>>>;

/** Applies one `KEY=VALUE` of the flag that `context` names. */
export function applyConfigKey<T>(
  keys: FlagSyntaxByKey<T>,
  previous: T | undefined,
  [key = '', written = '']: string[],
  context: FlagNameAndIgnoredSet,
): T | undefined {
  const syntax = Object.hasOwn(keys, key) ? keys[key] : undefined;
  if (!syntax) throw invalid(`--${context.name} has no setting '${key}'; it has ${Object.keys(keys).join(' ')}`);
  const value = syntax.type.parse(written);
  if (value === undefined) throw invalid(`${key} of --${context.name} takes ${syntax.type.wanted}, got '${written}'`);
  return syntax.update(previous, value, context);
}

/** A flag that sets one of `keys` each time it is given. */
export function configFlag<T>(keys: FlagSyntaxByKey<T>, placeholder?: string): FlagSyntax<T> {
  return merging(keyAndValue(placeholder), (previous, pair, context) => applyConfigKey(keys, previous, pair, context));
}

/** The config keys of the entries of `table` that have one. Each changes an object of that table's options. */
export function configKeysOf<Options>(
  table: Record<keyof Options, unknown> & AnyOptionTable,
): FlagSyntaxByKey<Options> {
  const keys: Record<string, FlagSyntax<Options>> = {};
  for (const [member, option] of Object.entries(table as AnyOptionTable))
    if (!option.section && option.configKey && option.syntax) keys[option.configKey] = forMember(member, option.syntax);
  return keys;
}

/** Turns the syntax of one option into a syntax for the object that holds it as `member`. */
export function forMember<Options>(member: string, syntax: FlagSyntax<unknown>): FlagSyntax<Options> {
  return merging(syntax.type, (options, value, context) => {
    const updated = syntax.update(options?.[member as keyof Options], value, context);
    return updated === undefined ? options : ({ ...options, [member]: updated } as Options);
  });
}
