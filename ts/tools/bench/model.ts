/** What a benchmark needs to know of a model, from its metadata and, where the server shows them, its configs. */

import { findImageInputs } from '../../protocol/sample-values.js';
import type { TensorMetadata } from '../../protocol/types.js';
import type { BenchTarget, PartialModelConfigJson } from './target.js';

/** One input of the model under test. */
export interface ModelInputInfo extends TensorMetadata {
  isOptional: boolean;
  /** Set for a shape tensor, whose values are sizes and which has no batch axis. */
  isShape: boolean;
  /** Set for a BYTES input that takes an image file. */
  isImage?: boolean;
}

/** The model that is being benchmarked. */
export interface BenchModelInfo {
  name: string;
  version: string | undefined;
  platform: string;
  inputs: ModelInputInfo[];
  outputs: TensorMetadata[];
  config: PartialModelConfigJson | undefined;
  /** Whether the first axis of the inputs counts rows. */
  hasBatchAxis: boolean;
  /** Whether the model is decoupled. For an ensemble, this and the two members below cover its steps' models too. */
  isDecoupled: boolean;
  isCached: boolean;
  /** The type of the model's sequence ids. Undefined unless it is stateful. */
  sequenceIds: 'number' | 'string' | undefined;
}

export async function openBenchModel(
  target: BenchTarget,
  name: string,
  version: string | undefined,
): Promise<BenchModelInfo> {
  // Other servers leave out what they do not know.
  const { platform, inputs: declared, outputs } = await target.open(name, version);
  const config = await target.config(name, version);
  const images = await findImageInputs(config, (member) => target.config(member));
  const inputs = (declared ?? []).map((input) => {
    const written = config?.input?.find((other) => other.name === input.name);
    return {
      ...input,
      isOptional: Boolean(written?.optional),
      isShape: Boolean(written?.is_shape_tensor),
      isImage: images.includes(input.name),
    };
  });
  const configs = await withMembers(target, config, new Set([name]));
  const stateful = configs.flatMap(({ sequence_batching }) => sequence_batching ?? []);
  const controls = stateful.flatMap(({ control_input = [] }) => control_input.flatMap(({ control = [] }) => control));
  const hasTextIds = controls.some(({ data_type }) => data_type === 'TYPE_STRING');
  const leadsWithFreeAxis = ({ shape }: TensorMetadata) => shape.length > 1 && shape[0] === -1;
  return {
    name,
    version,
    platform: platform || config?.backend || '',
    inputs,
    outputs: outputs ?? [],
    config,
    hasBatchAxis: Boolean(config?.max_batch_size) || (inputs.length > 0 && inputs.every(leadsWithFreeAxis)),
    isDecoupled: configs.some((it) => it.model_transaction_policy?.decoupled),
    isCached: configs.some((it) => it.response_cache?.enable),
    sequenceIds: stateful.length === 0 ? undefined : hasTextIds ? 'string' : 'number',
  };
}

async function withMembers(
  target: BenchTarget,
  config: PartialModelConfigJson | undefined,
  seen: Set<string>,
): Promise<PartialModelConfigJson[]> {
  const configs = config ? [config] : [];
  for (const { model_name } of config?.ensemble_scheduling?.step ?? []) {
    if (seen.has(model_name)) continue;
    configs.push(...(await withMembers(target, await target.config(model_name), seen.add(model_name))));
  }
  return configs;
}
