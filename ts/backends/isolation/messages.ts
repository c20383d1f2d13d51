/** The messages about a load between the server and an isolated model's worker process. */

import { deserialize, serialize } from 'node:v8';
import type { Diagnostic, Location } from '../../base/diagnostic.js';
import { type ModelConfig, placesOf, setPlace } from '../../config/schema.js';
import type { GpuInfo } from '../../native/addon.js';
import type { ServerOptions } from '../../options/options.js';
import type { OpenedModel, OpenModelRequest } from '../backend.js';

/** What the server tells a worker process to open. */
export interface WorkerOpenRequest {
  /** The server's working directory, which relative paths start from. */
  directory: string;
  /** The server's options that a load reads. */
  options: ServerOptions;
  gpus: readonly GpuInfo[];
  /** The model's config before its instances were placed. */
  written: ModelConfig;
  isAccelerated: boolean;
  request: Omit<OpenModelRequest, 'members' | 'definition'>;
  /** The fingerprint of the version's folder at load. Set only if the files are neither copied nor recorded. */
  fingerprint: string | undefined;
}

/** What a worker process reports once its model has opened. */
export type WorkerOpenResult = Pick<OpenedModel, 'config' | 'builtFrom' | 'declared'> & { diagnostics: Diagnostic[] };

/** Why a worker failed to open its model. It has only a `message` if the worker died. */
export interface WorkerOpenFailure {
  message: string;
  diagnostics?: Diagnostic[];
}

type ConfigSourceLocations = Map<object, ReadonlyMap<string, Location>>;

/** Serializes a message. Unlike JSON, this keeps a config's maps, 64-bit integers and source locations. */
export function pack(value: WorkerOpenRequest | WorkerOpenResult): string {
  const places: ConfigSourceLocations = new Map();
  const visit = (part: unknown): void => {
    if (typeof part !== 'object' || part === null) return;
    const own = placesOf(part);
    if (own) places.set(part, own);
    for (const child of part instanceof Map ? part.values() : Object.values(part)) visit(child);
  };
  visit(value);
  return serialize([value, places]).toString('base64');
}

export function unpack<T extends WorkerOpenRequest | WorkerOpenResult>(text: string): T {
  const [value, places]: [T, ConfigSourceLocations] = deserialize(Buffer.from(text, 'base64'));
  for (const [message, own] of places) for (const [key, place] of own) setPlace(message, place, key);
  return value;
}
