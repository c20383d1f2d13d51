/** Option tables. One entry gives an option its validation, default, flag, environment variable and line of `--help`. */

import { fields, type ValidationRule } from '../base/rules.js';
import type { FlagValueType } from './arguments.js';

/** A heading of `nereid --help`. */
export type HelpSection =
  | 'Models'
  | 'Model control'
  | 'Cache and rate limiter'
  | 'Server'
  | 'Limits'
  | 'HTTP and WebSocket'
  | 'gRPC'
  | 'GPUs'
  | 'Metrics and traces'
  | 'Logging';

/** What a flag's syntax may use besides the flag's value. */
export interface FlagNameAndIgnoredSet {
  /** The flag's name, for errors. */
  name: string;
  /** Collects the settings that are accepted but have no effect, which one notice then names. */
  ignored: Set<string>;
}

/** How a flag's value is written, and how it changes an option of type `T`. `syntax.ts` has the common ones. */
export interface FlagSyntax<T> {
  type: FlagValueType<unknown>;
  /** Returns the option's new value. `previous` is what earlier flags set, and `value` is what `type` parsed. */
  update(previous: T | undefined, value: unknown, context: FlagNameAndIgnoredSet): T | undefined;
}

/** What every entry of an option table has. */
interface OptionEntryBase<T> {
  /** Validates the value that a library caller passes. */
  rule: ValidationRule;
  /** The value when none is given. `--help` shows it if it is a number, string or boolean. */
  default?: T;
  /** For an option that is an object of further options, the table of those. Set it with `nested`. */
  table?: AnyOptionTable;
}

/** The entry of an option that the command sets with a flag. */
interface OptionWithFlag<T> extends OptionEntryBase<T> {
  /** The heading that `--help` lists the flag under. Only options with a section have a flag. */
  section: HelpSection;
  syntax: FlagSyntax<T>;
  /** The flag's name, if it is not the option's in kebab case. */
  flag?: string;
  /** The flag's line in `--help`, without the default. A flag with none is accepted but not listed. */
  help?: string;
  /** What `--help` gives as the default, where `default` does not say it well. Empty to give none. */
  defaultHelp?: string;
  /** Set if tritonserver has this flag too. Any unambiguous prefix then stands for it, as it does there. */
  fromTriton?: boolean;
  /** More flags that set this option, by name, such as Triton's older spellings. `--help` does not list them. */
  aliases?: Readonly<Record<string, FlagSyntax<T>>>;
  /** An environment variable that the command reads as the flag's value when the flag is absent. */
  variable?: `NEREID_${string}`;
}

/** The entry of an option that has no flag of its own. */
interface OptionWithoutFlag<T> extends OptionEntryBase<T> {
  section?: undefined;
  help?: undefined;
  /** For a nested option, the key that sets it in its parent's `KEY=VALUE` flag, such as `--trace-config`. */
  configKey?: string;
  syntax?: FlagSyntax<T>;
}

/** One entry of an option table, for an option of type `T`. */
export type OptionEntry<T> = OptionWithFlag<T> | OptionWithoutFlag<T>;

/** An entry for each member of the interface `Options`. With `satisfies`, a missing, extra or mistyped one fails to compile. */
export type OptionTable<Options> = { [Key in keyof Options]-?: OptionEntry<NonNullable<Options[Key]>> };

/** The option table of any interface. */
export type AnyOptionTable = Readonly<Record<string, OptionEntry<unknown>>>;

/** The members of `Options` whose entries in `Table` have a default, none of them optional. */
export type DefaultedOptions<Options, Table> = {
  [Key in keyof Options & keyof Table as Table[Key] extends { default: unknown } ? Key : never]: NonNullable<
    Options[Key]
  >;
};

/** The table's validation rules, by option. */
export function rulesOf<Table extends AnyOptionTable>(table: Table): Record<keyof Table, ValidationRule> {
  return Object.fromEntries(Object.entries(table).map(([key, { rule }]) => [key, rule])) as Record<
    keyof Table,
    ValidationRule
  >;
}

/** The table's defaults, by option. The caller names their type, as `DefaultedOptions<Options, typeof table>`. */
export function defaultsOf<Result>(table: Record<keyof Result, { default: unknown }> & AnyOptionTable): Result {
  const entries = Object.entries<OptionEntry<unknown>>(table).filter(([, option]) => 'default' in option);
  return Object.fromEntries(entries.map(([key, option]) => [key, option.default])) as Result;
}

/** Begins the entry of an option that is an object of the options in `table`. Errors call that object `what`. */
export function nested(what: string, table: AnyOptionTable): { rule: ValidationRule; table: AnyOptionTable } {
  return { rule: fields(what, rulesOf(table)), table };
}
