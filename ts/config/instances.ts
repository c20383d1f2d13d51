/** Validates `instance_group`, fills in its defaults, and expands it to a list of instances. */

import type { DiagnosticCollector } from '../base/diagnostic.js';
import { at, create, type ModelConfig, type ModelInstanceGroup } from './schema.js';

/** The largest `count` of a group. A larger one is surely a typo, and would load the model until memory ran out. */
const MAX_COUNT = 1024;

/** Where one instance of a model is to run. */
export interface InstancePlacement {
  /** The ordinal of the instance's GPU. Unset for `KIND_CPU` and `KIND_MODEL`. */
  gpu?: number;
  /** Whether the model chooses its own devices (`KIND_MODEL`). */
  placesItself: boolean;
  /** The TensorRT optimization profiles that the instance may use. */
  profiles: number[];
  group: ModelInstanceGroup;
}

function groupName(config: ModelConfig, group: ModelInstanceGroup, index: number): string {
  return group.name || `${config.name}_${index}`;
}

/** Reports the mistakes in `instance_group`. `gpus` has the ordinals of the GPUs that the server may use. */
export function validateInstanceGroups(
  config: ModelConfig,
  gpus: readonly number[],
  report: DiagnosticCollector,
): void {
  config.instance_group.forEach((group, index) => {
    const fail = (field: keyof ModelInstanceGroup, problem: string, fix?: string) => {
      const subject = `instance group ${groupName(config, group, index)} of model ${config.name}`;
      report.error('invalid-instance-group', at(group, field), `${subject} ${problem}`, fix);
    };
    const unusable = group.gpus.find((gpu) => !gpus.includes(gpu));
    if (group.count > MAX_COUNT) fail('count', `has a count above ${MAX_COUNT}`);
    if ((group.kind === 'KIND_CPU' || group.kind === 'KIND_MODEL') && group.gpus.length > 0) {
      fail('gpus', `has kind ${group.kind} but specifies one or more GPUs`, 'remove `gpus`, or write `kind: KIND_GPU`');
    } else if (group.kind === 'KIND_GPU' && gpus.length === 0) {
      const fix =
        'write `kind: KIND_CPU`, or check that `nvidia-smi` works here and that a container was given `--gpus`';
      fail('kind', 'has kind KIND_GPU but no GPUs are available', fix);
    } else if (group.kind === 'KIND_GPU' && unusable !== undefined) {
      fail('gpus', `specifies invalid or unsupported gpu id ${unusable}`, `the usable GPUs are ${gpus.join(', ')}`);
    }
    if (group.profile.length > 0 && config.backend !== 'tensorrt') {
      fail('profile', 'specifies profile field which is only supported for TensorRT models');
    } else if (!group.profile.every((profile) => /^\d{1,9}$/.test(profile))) {
      fail('profile', 'specifies a profile that is not a non-negative integer');
    }
  });
}

/** The groups with every default filled in. `KIND_AUTO` takes a GPU only if `prefersGpu`. */
export function completeInstanceGroups(
  config: ModelConfig,
  gpus: readonly number[],
  prefersGpu: boolean,
): ModelInstanceGroup[] {
  const written = config.instance_group;
  if (config.ensemble_scheduling) return [];
  return (written.length > 0 ? written : [create('ModelInstanceGroup', { name: config.name })]).map((group, index) => {
    const canUseGpu = prefersGpu && gpus.length > 0 && group.gpus.every((gpu) => gpus.includes(gpu));
    const kind = group.kind !== 'KIND_AUTO' ? group.kind : canUseGpu ? 'KIND_GPU' : 'KIND_CPU';
    const defaultCount = kind === 'KIND_CPU' && ['onnxruntime', 'tensorflow'].includes(config.backend) ? 2 : 1;
    return {
      ...group,
      name: groupName(config, group, index),
      kind,
      count: group.count > 0 ? group.count : defaultCount,
      gpus: kind !== 'KIND_GPU' ? [] : group.gpus.length > 0 ? group.gpus : [...gpus],
    };
  });
}

export function listInstances(groups: readonly ModelInstanceGroup[]): InstancePlacement[] {
  return groups
    .filter(({ passive }) => !passive)
    .flatMap((group) => {
      const { kind, count, gpus, profile } = group;
      const profiles = profile.map(Number);
      const placements =
        kind === 'KIND_GPU'
          ? gpus.map((gpu) => ({ gpu, placesItself: false, profiles, group }))
          : [{ placesItself: kind === 'KIND_MODEL', profiles, group }];
      return Array.from({ length: count }, () => placements).flat();
    });
}
