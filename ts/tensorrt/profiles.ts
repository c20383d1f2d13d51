/** An engine is built for ranges of shapes. The config gives the batch axis and the fixed ones; parameters the rest. */

import { at, type ModelConfig } from '../config/schema.js';
import type { Signature } from '../config/signature.js';
import type { Report } from '../diagnostic.js';
import type { ProfileEntry } from '../native/addon.js';
import { suggest } from '../suggest.js';
import type { TensorRtOptions } from './options.js';

/** For an axis that nothing bounds. It suits text, which most such axes are. */
const FREE_AXIS = { min: 1, opt: 128, max: 512 };

export function planProfiles(
  config: ModelConfig,
  signature: Signature,
  given: TensorRtOptions['shapes'],
  report: Report,
): ProfileEntry[] {
  const names = config.input.map(({ name }) => name);
  const lists = Object.values(given).flatMap((shapes) => [...(shapes ?? [])]);
  const fail = (problem: string, fix: string) =>
    report.error('invalid-profile', at(config, 'parameters'), problem, fix);
  for (const [name] of lists.filter(([input]) => !names.includes(input)))
    fail(`a profile names no input '${name}'`, suggest(name, names));

  const { max_batch_size: limit, dynamic_batching: batching } = config;
  const batchAxis = { min: 1, opt: Math.max(0, ...(batching?.preferred_batch_size ?? [])) || limit, max: limit };
  const profiles = Array.from(
    { length: Math.max(1, ...lists.map(([, shapes]) => shapes.length)) },
    (_, profile) => profile,
  );
  return profiles.flatMap((profile) =>
    config.input.flatMap(({ name, dims, reshape }): ProfileEntry[] => {
      const stated = (which: keyof typeof given) =>
        given[which]?.get(name)?.[profile] ?? given[which]?.get(name)?.at(-1);
      const declared = signature.inputs.find((input) => input.name === name)?.dims ?? [];
      if (!declared.includes(-1) && !stated('max')) return [];
      // The batch axis, then the config's. Where the file fixes a size, that stands.
      const written = [...(limit > 0 ? [-1] : []), ...(reshape?.shape ?? dims).map(Number)];
      const sizes = declared.map((size, axis) => (size === -1 ? (written[axis] ?? -1) : size));
      const isBatch = (axis: number) => axis === 0 && limit > 0;
      const fill = (which: keyof typeof given) =>
        sizes.map((size, axis) => (size !== -1 ? size : (isBatch(axis) ? batchAxis : FREE_AXIS)[which]));

      const max = stated('max') ?? fill('max');
      const min = stated('min') ?? fill('min');
      const opt =
        stated('opt') ?? fill('opt').map((size, axis) => Math.min(Math.max(size, min[axis] ?? 0), max[axis] ?? 0));
      const show = (shape: number[]) => `${name}:${shape.join('x')}`;
      if (!stated('max') && sizes.some((size, axis) => size === -1 && !isBatch(axis))) {
        const problem = `input '${name}' of model '${config.name}' has an axis of any size, so the engine takes ${min.join('x')} to ${max.join('x')}`;
        report.notice(
          'assumed-range',
          at(config, 'input'),
          problem,
          `to change that, set parameters such as trt_profile_max_shapes: "${show(max)}", and _min_ and _opt_ likewise`,
        );
      }
      const isRising = (size: number, axis: number) =>
        (min[axis] ?? Number.NaN) <= size && size <= (max[axis] ?? Number.NaN);
      if (min.length !== opt.length || max.length !== opt.length || !opt.every(isRising)) {
        fail(
          `the profile of input '${name}' has min ${show(min)}, opt ${show(opt)} and max ${show(max)}`,
          'give each all the axes, with the batch first, and min ≤ opt ≤ max',
        );
      }
      return [{ profile, input: name, min, opt, max }];
    }),
  );
}
