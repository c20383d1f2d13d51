/** Config messages as plain objects, with protobuf's defaults and the source location of each field. */

import type { Location } from '../base/diagnostic.js';
import type * as Generated from './schema.generated.js';
import { ENUMS, MESSAGES } from './schema.generated.js';

export type * from './schema.generated.js';

/** A protobuf message of the config, with its fields by name. */
export type ConfigMessage = Record<string, unknown>;

/** An `input` or `output` entry of a model's config. */
export type TensorConfig = Generated.ModelInput | Generated.ModelOutput;

/** The message types that `create` can make, by name. */
interface MessageTypesByName {
  ModelConfig: Generated.ModelConfig;
  ModelInput: Generated.ModelInput;
  ModelOutput: Generated.ModelOutput;
  ModelDynamicBatching: Generated.ModelDynamicBatching;
  ModelQueuePolicy: Generated.ModelQueuePolicy;
  ModelInstanceGroup: Generated.ModelInstanceGroup;
  ModelOptimizationPolicy: Generated.ModelOptimizationPolicy;
}

export function defaultValue(type: string): unknown {
  if (type in MESSAGES) return defaultMessage(type);
  if (type in ENUMS) return Object.keys(ENUMS[type] ?? {})[0];
  return { string: '', bool: false, int64: 0n, uint64: 0n }[type] ?? 0;
}

export function defaultMessage(type: string): ConfigMessage {
  const present = (MESSAGES[type] ?? []).filter((field) => !field.optional);
  return Object.fromEntries(present.map((f) => [f.name, f.key ? new Map() : f.repeated ? [] : defaultValue(f.type)]));
}

export function create<Name extends keyof MessageTypesByName>(
  type: Name,
  fields: Partial<MessageTypesByName[Name]> = {},
): MessageTypesByName[Name] {
  return { ...defaultMessage(type), ...fields } as unknown as MessageTypesByName[Name];
}

/** The key of a message's source locations. As a symbol, it survives `{ ...message }` and stays out of JSON. */
const LOCATIONS = Symbol('locations');

type WithSourceLocations = { [LOCATIONS]?: Map<string, Location> };

/** The index of a list's item, or the key of a map's entry. */
type IndexOrMapKey = string | number | bigint;

function locationKey(field = '', item?: IndexOrMapKey): string {
  return item === undefined ? field : `${field}[${item}]`;
}

/** Records where a message, one of its fields, or an item of that field was written. */
export function setPlace(message: object, location: Location, field?: string, item?: IndexOrMapKey): void {
  const located = message as WithSourceLocations;
  located[LOCATIONS] ??= new Map();
  located[LOCATIONS].set(locationKey(field, item), location);
}

/** All the source locations of a message. Passing each key to `setPlace` as `field` restores them on a copy. */
export function placesOf(message: object): ReadonlyMap<string, Location> | undefined {
  return (message as WithSourceLocations)[LOCATIONS];
}

/** Where an item, field or message was written. Without a location of its own, it gets that of what encloses it. */
export function at<T extends object>(message: T, field?: keyof T & string, item?: IndexOrMapKey): Location | undefined {
  const locations = (message as WithSourceLocations)[LOCATIONS];
  return locations?.get(locationKey(field, item)) ?? locations?.get(locationKey(field)) ?? locations?.get('');
}

/** The field name under which the locations of a map's values are kept. The map's own name has those of its keys. */
export function mapValuesField(field: string): string {
  return `${field}.value`;
}

/** Where the value of a map's entry was written. */
export function atValue<T extends object>(
  message: T,
  field: keyof T & string,
  key: IndexOrMapKey,
): Location | undefined {
  return (
    (message as WithSourceLocations)[LOCATIONS]?.get(locationKey(mapValuesField(field), key)) ?? at(message, field, key)
  );
}

/** Whether the config's text sets the field, even to its default value. */
export function isWritten<T extends object>(message: T, field: keyof T & string): boolean {
  return (message as WithSourceLocations)[LOCATIONS]?.has(locationKey(field)) ?? false;
}
