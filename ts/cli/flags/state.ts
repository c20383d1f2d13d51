/** What the serve flags are read into, and the common ways in which they do so. */

import { invalid } from '../../base/errors.js';
import type { LogSettings } from '../../base/logger.js';
import { count, type Flag, flag, type ValueType } from '../../options/arguments.js';
import type { ServerOptions } from '../../options/options.js';
import type { ListenOptions } from '../../server/listen.js';

export interface ServeCommand {
  server: ServerOptions;
  listen: ListenOptions;
  log: Partial<LogSettings>;
  listensFirst?: boolean;
  exitDelayMs: number;
  exitTimeoutMs: number;
  /** For the log, once there is one. */
  notices: string[];
}

/** With what means something only once all the flags are read. */
export interface State extends ServeCommand {
  strictModelConfig?: boolean;
  allowed: { http: boolean; grpc: boolean; metrics: boolean };
  tls: Record<'http' | 'grpc', { enabled?: boolean; mutual?: boolean; cert?: string; key?: string; ca?: string }>;
  ignored: Set<string>;
}

export const BYTES = count('BYTES');

/** Makes flags that each set one key of the object that `part` finds. */
export function setterFor<Part extends object>(part: (state: State) => Part) {
  return <Key extends keyof Part>(name: string, key: Key, type: ValueType<Part[Key]>, help?: string): Flag<State> =>
    flag(name, type, help, (state: State, value) => Object.assign(part(state), { [key]: value }));
}

export const option = setterFor(({ server }) => server);

type Item<List> = List extends readonly (infer T)[] ? T : never;

/** A flag that may be repeated, and adds to a list. */
export function listOption<Key extends keyof ServerOptions>(
  name: string,
  key: Key,
  type: ValueType<Item<ServerOptions[Key]>>,
  help?: string,
): Flag<State> {
  return flag(name, type, help, ({ server }: State, item) =>
    Object.assign(server, { [key]: [...((server[key] ?? []) as unknown[]), item] }),
  );
}

/** For a flag whose value is `KEY=VALUE`: each key is read as a flag of its own would be. */
export function applyKey(
  state: State,
  owner: string,
  keys: readonly Flag<State>[],
  key: string,
  written: string,
): void {
  const found = keys.find(({ name }) => name === key);
  if (!found) throw invalid(`--${owner} has no setting '${key}'; it has ${keys.map(({ name }) => name).join(' ')}`);
  const value = found.type.parse(written);
  if (value === undefined) throw invalid(`${key} of --${owner} takes ${found.type.wanted}, got '${written}'`);
  found.apply(state, value);
}
