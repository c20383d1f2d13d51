/** The metadata and config of each loaded version. The engine stores them, so that every HTTP thread can read them. */

import type { Engine } from '../../native/engine.js';
import type { TensorMetadata } from '../../protocol/types.js';

export interface ModelDescription {
  version: string;
  platform: string;
  inputs: TensorMetadata[];
  outputs: TensorMetadata[];
  optionalInputs: string[];
  maxBatchSize: number;
  /** Whether a request may have more rows than `maxBatchSize`. */
  splits: boolean;
  /** The config as JSON text. It stays text, since its 64-bit integers would not survive parsing. */
  config: string;
}

/**
 * Describes one version of a model, by default the highest. `versions` lists them all, or only `version` if that is
 * given.
 */
export function describeModel(
  engine: Engine,
  name: string,
  version?: string,
): ModelDescription & { versions: string[] } {
  const all = engine.models.describe(name, version).map((text): ModelDescription => JSON.parse(text));
  return { ...(all.at(-1) as ModelDescription), versions: all.map((model) => model.version) };
}
