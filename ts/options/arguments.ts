/** GNU long options, as tritonserver reads them: `--flag=value`, `--flag value`, and for its own flags any unambiguous prefix. */

import { parseBoolean } from '../base/boolean.js';
import { invalid } from '../base/errors.js';
import { nearest } from '../base/suggest.js';

/** The type of a flag's value: how its text is parsed, and how help and errors describe it. */
export interface FlagValueType<T> {
  /** Stands for the value in `--help`, such as `PATH`. Empty for a flag that takes no value. */
  placeholder: string;
  /** What a valid value is, for errors, such as `true or false`. */
  wanted: string;
  /** Set to keep an invalid value out of the error message. */
  isSecret?: boolean;
  /** Returns undefined if the text is not a valid value. */
  parse(text: string): T | undefined;
}

/** A command-line flag, which writes its value into a `State`. */
export interface Flag<State> {
  name: string;
  type: FlagValueType<unknown>;
  /** The flag's line in `--help`. A flag with none is accepted but not listed. */
  help?: string | undefined;
  /**
   * Whether a prefix may stand for the name.
   * Never for Nereid's own flags, or adding one could break a command line.
   */
  takesPrefix?: boolean;
  apply(state: State, value: unknown): void;
}

export function flag<State, T>(
  name: string,
  type: FlagValueType<T>,
  help: string | undefined,
  apply: (state: State, value: T) => unknown,
): Flag<State> {
  return { name, type, help, apply: (state, value) => apply(state, value as T) };
}

export const SWITCH: FlagValueType<true> = {
  placeholder: '',
  wanted: 'no value',
  parse: (text) => (text ? undefined : true),
};
export const BOOL: FlagValueType<boolean> = { placeholder: 'BOOL', wanted: 'true or false', parse: parseBoolean };

export function text(placeholder: string): FlagValueType<string> {
  return { placeholder, wanted: 'a value', parse: (value) => value || undefined };
}

export function count(placeholder: string, min = 0, max = Number.MAX_SAFE_INTEGER): FlagValueType<number> {
  const parse = (value: string) =>
    /^\d+$/.test(value) && Number(value) >= min && Number(value) <= max ? Number(value) : undefined;
  return {
    placeholder,
    wanted: `a whole number ${max === Number.MAX_SAFE_INTEGER ? `of ${min} or more` : `from ${min} to ${max}`}`,
    parse,
  };
}

export function choice<T extends string>(...options: T[]): FlagValueType<T> {
  const parse = (value: string) => options.find((option) => option.toLowerCase() === value.toLowerCase());
  return { placeholder: options.join('|'), wanted: `one of ${options.join(', ')}`, parse };
}

/** A value that must match `pattern`. It is parsed into the pattern's capture groups. */
export function form(placeholder: string, pattern: RegExp): FlagValueType<string[]> {
  return { placeholder, wanted: `the form ${placeholder}`, parse: (value) => pattern.exec(value)?.slice(1) };
}

/** Like `type`, but each value is passed through `change`, which may reject it by returning undefined. */
export function convert<T, U>(type: FlagValueType<T>, change: (value: T) => U | undefined): FlagValueType<U> {
  const parse = (written: string) => {
    const value = type.parse(written);
    return value === undefined ? undefined : change(value);
  };
  return { ...type, parse };
}

/** Applies the flags in order, so that a repeated flag's last value wins. Returns the arguments that are not flags. */
export function parseArguments<State>(args: readonly string[], flags: readonly Flag<State>[], state: State): string[] {
  const positional: string[] = [];
  const rest = [...args];
  for (let arg = rest.shift(); arg !== undefined; arg = rest.shift()) {
    if (!arg.startsWith('-')) {
      positional.push(arg);
      continue;
    }
    const [, given = '', attached] = /^-{1,2}([^=]*)(?:=(.*))?$/s.exec(arg) ?? [];
    const { name, type, apply } = findFlag(given, flags);
    const written = attached ?? (type === SWITCH ? '' : rest[0]?.startsWith('--') ? undefined : rest.shift());
    if (written === undefined)
      throw invalid(`--${name} needs a value: ${type.wanted === 'a value' ? type.placeholder : type.wanted}`);
    const value = type.parse(written);
    if (value === undefined)
      throw invalid(`--${name} takes ${type.wanted}${type.isSecret ? '' : `, got '${written}'`}`);
    apply(state, value);
  }
  return positional;
}

function findFlag<State>(given: string, flags: readonly Flag<State>[]): Flag<State> {
  const matches = flags.filter(({ name, takesPrefix }) => (takesPrefix ? name.startsWith(given) : name === given));
  const found = matches.find(({ name }) => name === given) ?? (matches.length === 1 ? matches[0] : undefined);
  if (found) return found;
  if (given && matches.length > 1)
    throw invalid(`--${given} could be any of ${matches.map(({ name }) => `--${name}`).join(', ')}`);
  const meant = nearest(
    given,
    flags.map(({ name }) => name),
  );
  throw invalid(`unknown flag --${given}; ${meant ? `did you mean --${meant}?` : 'see --help'}`);
}

export function describeFlags<State>(flags: readonly Flag<State>[]): string {
  const listed = flags.filter(({ help }) => help);
  return listed
    .map(({ name, type, help }) => `  --${name}${type.placeholder && `=${type.placeholder}`}\n        ${help}`)
    .join('\n');
}
