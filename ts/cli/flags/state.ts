/** What the flags of `nereid serve` are parsed into. */

import type { LogSettings } from '../../base/logger.js';
import { type Flag, type FlagValueType, flag } from '../../options/arguments.js';
import type { ListenOptions } from '../../options/listen.js';
import type { ServerOptions } from '../../options/options.js';

/** The finished options of `nereid serve`: those of the server, its ports, its log and its shutdown. */
export interface ServeOptions {
  server: ServerOptions;
  listen: ListenOptions;
  log: Partial<LogSettings>;
  listensFirst?: boolean;
  exitDelayMs: number;
  exitTimeoutMs: number;
  /** Warnings about the flags, to be logged once the logger exists. */
  notices: string[];
}

/** A `ServeOptions` while it is being parsed, with the values that can be interpreted only after the last flag. */
export interface PartlyParsedServeOptions extends ServeOptions {
  strictModelConfig?: boolean;
  /** The ports that `--allow-http` and its like leave on. */
  allowed: { http: boolean; grpc: boolean; metrics: boolean };
  /** The TLS flags of each port. `cert`, `key` and `ca` are paths. */
  tls: Record<'http' | 'grpc', { enabled?: boolean; mutual?: boolean; cert?: string; key?: string; ca?: string }>;
  /** The flags that were given but have no effect. */
  ignored: Set<string>;
}

/** Returns a function that makes flags, each of which sets one key of the object that `part` selects. */
export function setterFor<Part extends object>(part: (state: PartlyParsedServeOptions) => Part) {
  return <Key extends keyof Part>(
    name: string,
    key: Key,
    type: FlagValueType<Part[Key]>,
    help?: string,
  ): Flag<PartlyParsedServeOptions> =>
    flag(name, type, help, (state: PartlyParsedServeOptions, value) => Object.assign(part(state), { [key]: value }));
}

/** Marks a flag that tritonserver has too, so that any unambiguous prefix stands for it. */
export function fromTriton(known: Flag<PartlyParsedServeOptions>): Flag<PartlyParsedServeOptions> {
  return { ...known, takesPrefix: true };
}
