/** The flags and environment variables that come from the option tables of `createServer` and `listen`. */

import { isRecord } from '../../base/rules.js';
import { type Flag, flag } from '../../options/arguments.js';
import { LISTEN_OPTIONS, type ListenOptions } from '../../options/listen.js';
import { SERVER_OPTIONS, type ServerOptions } from '../../options/options.js';
import type { HelpSection } from '../../options/table.js';
import { type FlagFromOptionTable, flagsOf, readVariables } from '../../options/table-flags.js';
import type { PartlyParsedServeOptions } from './state.js';

const TABLE_FLAGS: { [Target in keyof ServerAndListenOptions]: FlagFromOptionTable<ServerAndListenOptions[Target]>[] } =
  {
    listen: flagsOf<ListenOptions>(LISTEN_OPTIONS),
    server: flagsOf<ServerOptions>(SERVER_OPTIONS),
  };

/** The objects of options that table flags write to. */
type ServerAndListenOptions = Pick<PartlyParsedServeOptions, 'listen' | 'server'>;

/** The flags that the table of `target` lists under `section`. */
export function optionFlags<Target extends keyof ServerAndListenOptions>(
  target: Target,
  section: HelpSection,
): Flag<PartlyParsedServeOptions>[] {
  return TABLE_FLAGS[target]
    .filter((known) => known.section === section)
    .map(({ name, syntax, help, takesPrefix }) => {
      const apply = (state: PartlyParsedServeOptions, value: unknown) =>
        Object.assign(state[target], syntax.update(state[target], value, { name, ignored: state.ignored }));
      return { ...flag(name, syntax.type, help, apply), takesPrefix };
    });
}

/** Fills in the options that no flag has set from their environment variables. */
export function applyVariables(state: PartlyParsedServeOptions): void {
  state.listen = withFallback(state.listen, readVariables(TABLE_FLAGS.listen, process.env, state.ignored));
  state.server = withFallback(state.server, readVariables(TABLE_FLAGS.server, process.env, state.ignored));
}

/** `value`, with whatever it lacks taken from `fallback`, in nested options too. */
function withFallback<T>(value: T | undefined, fallback: T | undefined): T {
  if (!isRecord(value) || !isRecord(fallback)) return (value ?? fallback) as T;
  const merged = Object.keys(fallback).map((key) => [key, withFallback(value[key], fallback[key])]);
  return { ...value, ...Object.fromEntries(merged) };
}
