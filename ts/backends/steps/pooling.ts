import { readChoice, readCount, step } from './step.js';

export const pooling = step((context) => {
  const options = {
    mode: readChoice(context, 'mode', ['mean', 'cls', 'last', 'max']) ?? 'mean',
    normalize: context.parameters.boolean('normalize') ?? false,
    truncateDim: readCount(context, 'truncate_dim'),
  };
  return async ({ source, types }) => context.engine.runtimes.openPooling(source, types, options);
});
