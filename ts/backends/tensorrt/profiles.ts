/**
 * Plans an engine's optimization profiles, which are ranges of input shapes. The config gives the batch axis and the
 * fixed axes, and parameters give the rest.
 */

import type { DiagnosticCollector } from '../../base/diagnostic.js';
import { suggest } from '../../base/suggest.js';
import { planHidden } from '../../config/hidden-tensors.js';
import { at, type ModelConfig } from '../../config/schema.js';
import type { engineBuild, Signature } from '../../native/addon.js';
import type { TensorRtOptions } from './options.js';

type ProfileEntry = engineBuild.ProfileEntry;
type ShapeRange = Pick<ProfileEntry, 'min' | 'opt' | 'max'>;
type ErrorReporter = (problem: string, fix: string) => undefined;

/** An input as the engine gets it. */
interface EngineInputShape {
  name: string;
  /** The sizes that the config fixes, and -1 for the others. */
  sizes: number[];
  hasBatchAxis: boolean;
}

/** The default range of an axis that nothing bounds. It suits text, which most such axes are. */
const FREE_AXIS = { min: 1, opt: 128, max: 512 };

/** The config's inputs, and those that the server supplies: a sequence's controls and state, and batch inputs. */
function listInputs(config: ModelConfig, signature: Signature, report: DiagnosticCollector): EngineInputShape[] {
  const hasBatchAxis = config.max_batch_size > 0;
  const inRows = (name: string, dims: number[]) => ({ name, sizes: hasBatchAxis ? [-1, ...dims] : dims, hasBatchAxis });
  // The length of a ragged input or a batch input is not the number of rows.
  const flat = (name: string) => ({ name, sizes: [], hasBatchAxis: false });
  const batchInputs = config.batch_input.flatMap(({ target_name }) => target_name);
  return [
    ...config.input.map(({ name, dims, reshape, allow_ragged_batch }) =>
      allow_ragged_batch && hasBatchAxis ? flat(name) : inRows(name, (reshape?.shape ?? dims).map(Number)),
    ),
    ...planHidden(config, signature, report).inputs.map(({ name, dims }) =>
      batchInputs.includes(name) ? flat(name) : inRows(name, dims),
    ),
  ];
}

export function planProfiles(
  config: ModelConfig,
  signature: Signature,
  given: TensorRtOptions['shapes'],
  report: DiagnosticCollector,
): ProfileEntry[] {
  const inputs = listInputs(config, signature, report);
  const names = inputs.map(({ name }) => name);
  const lists = Object.values(given).flatMap((shapes) => [...(shapes ?? [])]);
  const fail: ErrorReporter = (problem, fix) => report.error('invalid-profile', at(config, 'parameters'), problem, fix);
  for (const [name] of lists.filter(([input]) => !names.includes(input)))
    fail(`a profile names no input '${name}'`, suggest(name, names));
  const count = Math.max(1, ...lists.map(([, shapes]) => shapes.length));
  for (const group of config.instance_group.filter(({ profile }) => profile.some((index) => Number(index) >= count))) {
    report.error(
      'invalid-profile',
      at(group, 'profile'),
      `the engine will have ${count} profiles, counting from 0`,
      'remove `profile`',
    );
  }

  const entries = Array.from({ length: count }, (_, profile) =>
    inputs.flatMap((input): ProfileEntry[] => {
      const stated = (which: keyof ShapeRange) =>
        given[which]?.get(input.name)?.[profile] ?? given[which]?.get(input.name)?.at(-1);
      const min = stated('min');
      const opt = stated('opt');
      const max = stated('max');
      const declared = signature.inputs.find(({ name }) => name === input.name)?.dims ?? [];
      // For an input of fixed shape, only a shape tensor's values can be meant.
      const range = declared.includes(-1)
        ? planRange(config, input, declared, { min, opt, max }, report, fail)
        : max && { min: min ?? max, opt: opt ?? max, max };
      return range ? [{ profile, input: input.name, ...range }] : [];
    }),
  ).flat();

  for (const { name } of config.max_batch_size > 0 ? signature.inputs.filter(({ dims }) => dims?.[0] === -1) : []) {
    const rows = entries.filter(({ input }) => input === name).map(({ max }) => max[0] ?? 0);
    if (rows.length > 0 && Math.max(...rows) < config.max_batch_size) {
      fail(
        `max_batch_size is ${config.max_batch_size}, but trt_profile_max_shapes gives input '${name}' at most ${Math.max(...rows)} rows`,
        'make them agree',
      );
    }
  }
  return entries;
}

function planRange(
  config: ModelConfig,
  { name, sizes: written, hasBatchAxis }: EngineInputShape,
  declared: number[],
  stated: Partial<ShapeRange>,
  report: DiagnosticCollector,
  fail: ErrorReporter,
): ShapeRange | undefined {
  const show = (shape: number[]) => `${name}:${shape.join('x')}`;
  const fits = (shape: number[]) =>
    shape.length === declared.length &&
    shape.every((size, axis) => size >= 0 && (declared[axis] === -1 || declared[axis] === size));
  const misfit = Object.values(stated).find((shape) => shape && !fits(shape));
  if (misfit)
    return fail(
      `the profile ${show(misfit)} does not fit the model's [${declared}]`,
      'give all the axes, with the batch first, and change only those of -1',
    );

  const { max_batch_size: limit, dynamic_batching: batching } = config;
  const batchAxis = { min: 1, opt: Math.max(0, ...(batching?.preferred_batch_size ?? [])) || limit, max: limit };
  const isBatch = (axis: number) => axis === 0 && hasBatchAxis;
  const sizes = declared.map((size, axis) => (size === -1 ? (written[axis] ?? -1) : size));
  /** Returns a stated shape, or else the default clamped between the shapes that must lie below and above it. */
  const choose = (which: keyof ShapeRange, below: (number[] | undefined)[], above: (number[] | undefined)[]) =>
    stated[which] ??
    sizes.map((size, axis) => {
      const usual = size !== -1 ? size : (isBatch(axis) ? batchAxis : FREE_AXIS)[which];
      return Math.min(
        Math.max(usual, ...below.map((shape) => shape?.[axis] ?? 0)),
        ...above.map((shape) => shape?.[axis] ?? Number.POSITIVE_INFINITY),
      );
    });
  const max = choose('max', [stated.min, stated.opt], []);
  const min = choose('min', [], [stated.opt, max]);
  const opt = choose('opt', [min], [max]);

  if (opt.some((size, axis) => size < (min[axis] ?? 0) || size > (max[axis] ?? 0))) {
    return fail(
      `the profile has min ${show(min)}, opt ${show(opt)} and max ${show(max)}`,
      'on each axis, make min ≤ opt ≤ max',
    );
  }
  if (!stated.max && sizes.some((size, axis) => size === -1 && !isBatch(axis))) {
    const problem = `input '${name}' of model '${config.name}' has an axis of any size, so the engine takes ${min.join('x')} to ${max.join('x')}`;
    const fix = `to change that, set parameters such as trt_profile_max_shapes: "${show(max)}", and _min_ and _opt_ likewise`;
    report.notice('assumed-range', at(config, 'input'), problem, fix);
  }
  return { min, opt, max };
}
