/** Checks a model's traffic shares against its versions. */

import type { MemberModelInfo } from '../../backends/backend.js';
import type { DiagnosticCollector } from '../../base/diagnostic.js';
import { configToJson } from '../../config/json.js';
import type { ModelConfig, TensorConfig } from '../../config/schema.js';
import { readTraffic, TRAFFIC, withTraffic } from '../../config/traffic.js';
import type { TrafficShares } from '../../protocol/types.js';

/** A config as it was written, in two parts, so that an edit of the shares alone can be told from any other. */
export interface WrittenTraffic {
  shares: TrafficShares | undefined;
  /** The rest of the config, as JSON. */
  otherConfig: string;
}

export function readWrittenTraffic(config: ModelConfig, report: DiagnosticCollector): WrittenTraffic {
  return { shares: readTraffic(config, report), otherConfig: configToJson(withTraffic(config, undefined)) };
}

/**
 * Says why these versions cannot take these shares, if they cannot. A caller who names no version goes by the highest
 * one's metadata, so each version with a share must have that one's tensors.
 */
export function checkVersionsForShares(
  name: string,
  versions: ReadonlyMap<string, MemberModelInfo>,
  shares: TrafficShares,
): { problem: string; fix: string } | undefined {
  const [highest, reference] = [...versions].at(-1) ?? [];
  for (const [version, share] of Object.entries(shares)) {
    if (share === 0) continue;
    const model = versions.get(version);
    if (!model) {
      const problem = `version ${version} of model '${name}' has a traffic share, but is not loaded`;
      const fix = `it needs a folder, and a place in ${TRAFFIC} or, if the config has one, in version_policy`;
      return { problem, fix: `the versions are ${[...versions.keys()].join(', ')}; to be loaded ${fix}` };
    }
    const [own, wanted] = [model, reference ?? model].map(({ config }) => describeTensors(config)) as [
      string[],
      string[],
    ];
    const odd = own.find((tensor) => !wanted.includes(tensor));
    const missing = wanted.find((tensor) => !own.includes(tensor));
    if (!odd && !missing) continue;
    const difference = odd ? `only ${version} has ${odd}` : `only ${highest} has ${missing}`;
    return {
      problem: `versions ${version} and ${highest} of model '${name}' cannot share its traffic, since ${difference}`,
      fix: 'declare the tensors that both have in its config, or serve one under another name',
    };
  }
  return undefined;
}

function describeTensors({ input, output, max_batch_size }: ModelConfig): string[] {
  const batch = max_batch_size > 0 ? [-1n] : [];
  const describe = (side: string, { name, data_type, dims }: TensorConfig) =>
    `${side} '${name}' of ${data_type} [${[...batch, ...dims].join(', ')}]`;
  return [...input.map((it) => describe('input', it)), ...output.map((it) => describe('output', it))];
}
