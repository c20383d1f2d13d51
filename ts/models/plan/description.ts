/** What the engine holds of each loaded version for the front ends, on whichever thread they run. */

import type { Engine } from '../../native/engine.js';
import type { TensorMetadata } from '../../protocol/types.js';

export interface ModelDescription {
  version: string;
  platform: string;
  inputs: TensorMetadata[];
  outputs: TensorMetadata[];
  /** Already JSON, since its 64-bit integers would not survive parsing. */
  config: string;
}

/** Of the named version or else the highest, with the versions that were asked about. */
export function describeModel(
  engine: Engine,
  name: string,
  version?: string,
): ModelDescription & { versions: string[] } {
  const all = engine.models.describe(name, version).map((text): ModelDescription => JSON.parse(text));
  return { ...(all.at(-1) as ModelDescription), versions: all.map((model) => model.version) };
}
