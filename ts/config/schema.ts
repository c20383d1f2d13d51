/** Config messages as plain objects, with protobuf's defaults, that remember where their fields were written. */

import type { Location } from '../base/diagnostic.js';
import type * as Generated from './schema.generated.js';
import { ENUMS, MESSAGES } from './schema.generated.js';

export type * from './schema.generated.js';

export type Message = Record<string, unknown>;

export type ModelTensor = Generated.ModelInput | Generated.ModelOutput;

/** The messages that code builds by name. */
interface Buildable {
  ModelConfig: Generated.ModelConfig;
  ModelInput: Generated.ModelInput;
  ModelOutput: Generated.ModelOutput;
  ModelDynamicBatching: Generated.ModelDynamicBatching;
  ModelQueuePolicy: Generated.ModelQueuePolicy;
  ModelInstanceGroup: Generated.ModelInstanceGroup;
  ModelOptimizationPolicy: Generated.ModelOptimizationPolicy;
}

export function defaultValue(type: string): unknown {
  if (type in MESSAGES) return blank(type);
  if (type in ENUMS) return Object.keys(ENUMS[type] ?? {})[0];
  return { string: '', bool: false, int64: 0n, uint64: 0n }[type] ?? 0;
}

export function blank(type: string): Message {
  const present = (MESSAGES[type] ?? []).filter((field) => !field.optional);
  return Object.fromEntries(present.map((f) => [f.name, f.key ? new Map() : f.repeated ? [] : defaultValue(f.type)]));
}

export function create<Name extends keyof Buildable>(
  type: Name,
  fields: Partial<Buildable[Name]> = {},
): Buildable[Name] {
  return { ...blank(type), ...fields } as unknown as Buildable[Name];
}

/** A symbol, so that places follow a message through `{ ...message }` and stay out of its JSON. */
const PLACES = Symbol('places');

type Placed = { [PLACES]?: Map<string, Location> };

/** An item of a list, or an entry of a map. */
type Item = string | number | bigint;

function placeKey(field = '', item?: Item): string {
  return item === undefined ? field : `${field}[${item}]`;
}

export function setPlace(message: object, place: Location, field?: string, item?: Item): void {
  const placed = message as Placed;
  placed[PLACES] ??= new Map();
  placed[PLACES].set(placeKey(field, item), place);
}

/** By the keys that `setPlace` takes as its `field`. */
export function placesOf(message: object): ReadonlyMap<string, Location> | undefined {
  return (message as Placed)[PLACES];
}

/** Where an item, field or message was written, or else the nearest thing around it that was. */
export function at<T extends object>(message: T, field?: keyof T & string, item?: Item): Location | undefined {
  const places = (message as Placed)[PLACES];
  return places?.get(placeKey(field, item)) ?? places?.get(placeKey(field)) ?? places?.get('');
}

/** The name under which a map's values have their places. An entry's own place is its key's. */
export function valuesOf(field: string): string {
  return `${field}.value`;
}

export function atValue<T extends object>(message: T, field: keyof T & string, key: Item): Location | undefined {
  return (message as Placed)[PLACES]?.get(placeKey(valuesOf(field), key)) ?? at(message, field, key);
}

/** Whether the file has the field, even at its default value. */
export function isWritten<T extends object>(message: T, field: keyof T & string): boolean {
  return (message as Placed)[PLACES]?.has(placeKey(field)) ?? false;
}
