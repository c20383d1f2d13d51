/** Plans how the scheduler pads requests, so that requests of different lengths can share a batch. */

import type { PaddingSettings } from '../../backends/padding-settings.js';
import type { DiagnosticCollector } from '../../base/diagnostic.js';
import { suggest } from '../../base/suggest.js';
import { at, type ModelConfig, type TensorConfig } from '../../config/schema.js';
import type { TensorPlan } from '../../native/addon.js';

/** Lengths from 16 upwards, with `count` evenly spaced lengths between each power of two and the next. */
const spaced = (count: number) =>
  Array.from({ length: 24 * count }, (_, step) => (16 + (16 * (step % count)) / count) * 2 ** Math.floor(step / count));

/**
 * The default length buckets: fine on a CPU, which pays for each padded element, and coarse on a GPU, for larger
 * batches.
 */
const DEFAULT_BOUNDS = { cpu: [8, 10, 12, 14, ...spaced(8)], gpu: spaced(2) };

export function planBounds({ instance_group }: ModelConfig, padding: PaddingSettings | undefined): number[] {
  if (!padding) return [];
  return padding.bounds ?? DEFAULT_BOUNDS[instance_group.every(({ kind }) => kind === 'KIND_CPU') ? 'cpu' : 'gpu'];
}

type PaddingByTensor = Map<string, Partial<TensorPlan>>;

/** Checks `nereid.pad` and `nereid.trim`, and returns the padding fields of each tensor's plan, by tensor name. */
export function planPadding(
  config: ModelConfig,
  padding: PaddingSettings | undefined,
  report: DiagnosticCollector,
): Record<'inputs' | 'outputs', PaddingByTensor> {
  const inputs: PaddingByTensor = new Map();
  const outputs: PaddingByTensor = new Map();
  if (!padding) return { inputs, outputs };
  const fail = (key: string, problem: string, fix?: string) =>
    report.error(
      'invalid-parameter',
      at(config, 'parameters', key),
      `${key} of model '${config.name}' ${problem}`,
      fix,
    );
  const find = <T extends TensorConfig>(key: string, tensors: T[], name: string) =>
    tensors.find((it) => it.name === name) ??
    fail(
      key,
      `names no such tensor as '${name}'`,
      suggest(
        name,
        tensors.map((it) => it.name),
      ),
    );
  const variableAxes = ({ dims }: TensorConfig) => dims.flatMap((size, index) => (size === -1n ? [index + 1] : []));

  if (padding.values.size === 0) fail('nereid.pad', 'is missing', 'give each input that is padded its value');
  else if (config.max_batch_size === 0 || config.sequence_batching)
    fail('nereid.pad', 'needs a max_batch_size, and no sequence_batching');
  for (const [name, value] of report.failed ? [] : padding.values) {
    const input = find('nereid.pad', config.input, name);
    if (!input) continue;
    const [lengthAxis, ...others] = variableAxes(input);
    if (!lengthAxis || others.length > 0 || input.reshape || input.allow_ragged_batch)
      fail(
        'nereid.pad',
        `cannot pad '${name}'`,
        'it needs exactly one -1 in its dims, no reshape, and not to be ragged',
      );
    inputs.set(name, {
      lengthAxes: [lengthAxis ?? 0],
      padding: input.data_type === 'TYPE_STRING' ? JSON.stringify(value) : value,
    });
  }
  for (const [name, axis] of report.failed ? [] : padding.axes) {
    const output = find('nereid.trim', config.output, name);
    if (!output || axis === 'none') continue;
    if (!variableAxes(output).includes(Number(axis)) || output.reshape)
      fail(
        'nereid.trim',
        `cannot cut axis ${axis} of '${name}'`,
        'name an axis that is -1, counting the batch axis as 0',
      );
    outputs.set(name, { lengthAxes: [...new Set([...(outputs.get(name)?.lengthAxes ?? []), Number(axis)])] });
  }
  // Every variable output axis needs a rule, or a caller would get extra values that depend on the rest of the batch.
  for (const output of report.failed ? [] : config.output) {
    const kept = padding.axes.filter(([name, axis]) => name === output.name && axis === 'none').length;
    const axis = variableAxes(output).filter((free) => !outputs.get(output.name)?.lengthAxes?.includes(free))[kept];
    if (!axis) continue;
    const fix = `add "${output.name}=${axis}", or "${output.name}=none" if its size does not follow the input's length`;
    fail('nereid.trim', `does not say how to cut back '${output.name}'`, fix);
  }
  return { inputs, outputs };
}
