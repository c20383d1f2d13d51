/**
 * A config as Triton's config route prints it: protobuf's JSON, with defaults present and 64-bit integers as numbers.
 */

import type { FieldSchema } from './field-schema.js';
import { MESSAGES } from './schema.generated.js';
import type { ConfigMessage, ModelConfig } from './schema.js';

/** The messages whose 64-bit integers Triton leaves as strings. */
const QUOTED_INTEGERS = new Set([
  'ModelOptimizationPolicyCudaGraphSpecShape',
  'ModelInstanceGroupSecondaryDevice',
  'ModelSequenceBatchingInitialState',
]);

export function configToJson(config: ModelConfig): string {
  return printMessage('ModelConfig', config as unknown as ConfigMessage);
}

function printMessage(type: string, message: ConfigMessage): string {
  const present = (MESSAGES[type] ?? []).filter(({ name }) => message[name] !== undefined);
  return `{${present.map((field) => `"${field.name}":${print(field, message[field.name], type)}`)}}`;
}

function print(field: FieldSchema, value: unknown, parentType: string): string {
  if (Array.isArray(value)) return `[${value.map((item) => print(field, item, parentType))}]`;
  if (value instanceof Map) {
    return `{${[...value].map(([key, item]) => `${JSON.stringify(String(key))}:${print(field, item, parentType)}`)}}`;
  }
  if (field.type in MESSAGES) return printMessage(field.type, value as ConfigMessage);
  if (typeof value === 'bigint') return QUOTED_INTEGERS.has(parentType) ? `"${value}"` : String(value);
  return JSON.stringify(typeof value === 'number' && !Number.isFinite(value) ? String(value) : value);
}
