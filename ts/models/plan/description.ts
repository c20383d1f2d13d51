/** The metadata and config of each loaded version. The engine stores them, so that every HTTP thread can read them. */

import type { Engine } from '../../native/engine.js';
import type { TensorMetadata } from '../../protocol/types.js';
import type { ChatSettings } from './chat.js';

export interface ModelMetadataAndConfig {
  version: string;
  platform: string;
  inputs: TensorMetadata[];
  outputs: TensorMetadata[];
  optionalInputs: string[];
  maxBatchSize: number;
  /** Whether a request may have more rows than `maxBatchSize`. */
  splits: boolean;
  /** Set for a model that takes a prompt. */
  chat?: ChatSettings | undefined;
  /** The config as JSON text. It stays text, since its 64-bit integers would not survive parsing. */
  config: string;
}

const MAX_PARSED = 64;

/** Recent descriptions by their JSON, since a request for embeddings needs its model's. Callers must not change them. */
const PARSED = new Map<string, ModelMetadataAndConfig>();

function parse(text: string): ModelMetadataAndConfig {
  const known = PARSED.get(text);
  if (known) return known;
  if (PARSED.size === MAX_PARSED) PARSED.clear();
  const description = JSON.parse(text);
  PARSED.set(text, description);
  return description;
}

/**
 * Describes one version of a model, by default the highest. `versions` lists them all, or only `version` if that is
 * given.
 */
export function describeModel(
  engine: Engine,
  name: string,
  version?: string,
): ModelMetadataAndConfig & { versions: string[] } {
  const all = engine.models.describe(name, version).map(parse);
  return { ...(all.at(-1) as ModelMetadataAndConfig), versions: all.map((model) => model.version) };
}
