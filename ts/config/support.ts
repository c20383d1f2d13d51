/** Reports the config fields that this release refuses or ignores, so that none is dropped silently. */

import type { DiagnosticCollector, Location } from '../base/diagnostic.js';
import { at, type ModelConfig } from './schema.js';

type UnsupportedField = [present: unknown, location: Location | undefined, what: string];

export function checkSupport(config: ModelConfig, report: DiagnosticCollector): void {
  const { optimization, instance_group: groups, name } = config;
  // Ignoring these would change the model's answers, or skip a safeguard.
  const refused: UnsupportedField[] = [
    [config.model_repository_agents?.agents.length, at(config, 'model_repository_agents'), 'a repository agent'],
  ];
  const ignored: UnsupportedField[] = [
    ...groups.flatMap((group): UnsupportedField[] => [
      [group.host_policy, at(group, 'host_policy'), 'host_policy'],
      [group.secondary_devices.length, at(group, 'secondary_devices'), 'secondary_devices'],
      [group.passive, at(group, 'passive'), `the passive group`],
    ]),
  ];
  if (optimization) {
    const field = (key: keyof typeof optimization, present: unknown): UnsupportedField => [
      present,
      at(optimization, key),
      `optimization.${key}`,
    ];
    const accelerates = optimization.execution_accelerators?.gpu_execution_accelerator.some(
      ({ name }) => name === 'tensorrt',
    );
    const hasGraphs = ['tensorrt_plan', 'pytorch_libtorch'].includes(config.platform) || accelerates;
    const ignoresGraphOptions = !['onnxruntime', 'tensorflow'].includes(config.backend);
    ignored.push(
      field('cuda', optimization.cuda?.graphs && !hasGraphs),
      field('priority', optimization.priority !== 'PRIORITY_DEFAULT'),
      field('gather_kernel_buffer_threshold', optimization.gather_kernel_buffer_threshold),
      field('eager_batching', optimization.eager_batching),
      field('input_pinned_memory', optimization.input_pinned_memory?.enable === false),
      field('output_pinned_memory', optimization.output_pinned_memory?.enable === false),
      field('graph', ignoresGraphOptions && optimization.graph),
      field(
        'execution_accelerators',
        ignoresGraphOptions && !(accelerates && config.backend === 'tensorrt') && optimization.execution_accelerators,
      ),
    );
  }
  for (const [present, location, what] of refused) {
    if (present)
      report.error('unsupported', location, `model '${name}' uses ${what}, which this release does not support`);
  }
  for (const [present, location, what] of ignored) {
    if (present) report.notice('ignored', location, `${what} of model '${name}' has no effect in this release`);
  }
}
