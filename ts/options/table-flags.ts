/** The flags, help lines and environment variables that an option table defines. */

import { invalid } from '../base/errors.js';
import { forMember } from './syntax.js';
import type { AnyOptionTable, FlagSyntax, HelpSection } from './table.js';

/** A flag that changes an object of `Options`. */
export interface FlagFromOptionTable<Options> {
  name: string;
  /** The path of the option that it sets, such as `grpc.maxInputSize`. */
  option: string;
  section: HelpSection;
  syntax: FlagSyntax<Options>;
  /** The whole line for `--help`, with the default. */
  help?: string | undefined;
  takesPrefix: boolean;
  variable?: string | undefined;
}

/** The flags of `table` and of the tables nested in it, in the order of their entries. */
export function flagsOf<Options>(
  table: Record<keyof Options, unknown> & AnyOptionTable,
): FlagFromOptionTable<Options>[] {
  return Object.entries(table as AnyOptionTable).flatMap(([member, option]) => {
    const flags = flagsOf<unknown>(option.table ?? {}).map((flag) => ({ ...flag, option: `${member}.${flag.option}` }));
    if (option.section) {
      const { section, syntax, variable, fromTriton: takesPrefix = false } = option;
      const { flag: name = kebabCase(member), defaultHelp = showDefault(option.default) } = option;
      const defaults = [variable, defaultHelp].filter(Boolean).join(', or ');
      const help = option.help && (defaults ? `${option.help} Default: ${defaults}` : option.help);
      flags.push({ name, option: member, section, syntax, help, takesPrefix, variable });
      for (const [alias, aliasSyntax] of Object.entries(option.aliases ?? {}))
        flags.push({ name: alias, option: member, section, syntax: aliasSyntax, takesPrefix });
    }
    return flags.map((flag) => ({ ...flag, syntax: forMember<Options>(member, flag.syntax) }));
  });
}

/** The option that each flag of `tables` sets, by the flag's name. */
export function optionsByFlag(...tables: AnyOptionTable[]): Record<string, string> {
  return Object.fromEntries(tables.flatMap(flagsOf<unknown>).map(({ name, option }) => [name, option]));
}

/** The options that the flags' environment variables set. An empty variable counts as unset. */
export function readVariables<Options>(
  flags: readonly FlagFromOptionTable<Options>[],
  env: NodeJS.ProcessEnv,
  ignored: Set<string>,
): Options | undefined {
  let options: Options | undefined;
  for (const { name, syntax, variable } of flags) {
    const written = variable && env[variable];
    if (!written) continue;
    const { parse, wanted, isSecret } = syntax.type;
    const value = parse(written);
    if (value === undefined) throw invalid(`${variable} takes ${wanted}${isSecret ? '' : `, got '${written}'`}`);
    options = syntax.update(options, value, { name, ignored });
  }
  return options;
}

function kebabCase(name: string): string {
  return name.replaceAll(/[A-Z]/g, (letter) => `-${letter.toLowerCase()}`);
}

function showDefault(value: unknown): string {
  return value === undefined || typeof value === 'object' ? '' : String(value);
}
