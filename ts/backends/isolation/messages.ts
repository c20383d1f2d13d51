/** What the server and an isolated model's worker tell each other of its load. */

import { deserialize, serialize } from 'node:v8';
import type { Diagnostic, Location } from '../../base/diagnostic.js';
import { type ModelConfig, placesOf, setPlace } from '../../config/schema.js';
import type { Gpu } from '../../native/addon.js';
import type { ServerOptions } from '../../options/options.js';
import type { Opened, OpenRequest } from '../backend.js';

export interface Order {
  /** What relative paths start from. */
  directory: string;
  /** Only those that a load reads. */
  options: ServerOptions;
  gpus: readonly Gpu[];
  /** Before its instances were placed. */
  written: ModelConfig;
  isAccelerated: boolean;
  request: Omit<OpenRequest, 'members' | 'definition'>;
  /** Of the version's folder, at the load, for a model that is read in place with no protection. */
  fingerprint: string | undefined;
}

export type WorkerReport = Pick<Opened, 'config' | 'builtFrom' | 'declared'> & { diagnostics: Diagnostic[] };

/** JSON. It has only a `message` if the worker died. */
export interface WorkerProblem {
  message: string;
  diagnostics?: Diagnostic[];
}

type Places = Map<object, ReadonlyMap<string, Location>>;

/** Keeps a config's maps and 64-bit integers, and where its fields were written. */
export function pack(value: Order | WorkerReport): string {
  const places: Places = new Map();
  const visit = (part: unknown): void => {
    if (typeof part !== 'object' || part === null) return;
    const own = placesOf(part);
    if (own) places.set(part, own);
    for (const child of part instanceof Map ? part.values() : Object.values(part)) visit(child);
  };
  visit(value);
  return serialize([value, places]).toString('base64');
}

export function unpack<T extends Order | WorkerReport>(text: string): T {
  const [value, places]: [T, Places] = deserialize(Buffer.from(text, 'base64'));
  for (const [message, own] of places) for (const [key, place] of own) setPlace(message, place, key);
  return value;
}
