import { readChoice, readCount, step } from './step.js';

export const pooling = step(
  (context) => {
    const settings = {
      mode: readChoice(context, 'mode', ['mean', 'cls', 'last', 'max']) ?? 'mean',
      normalize: context.parameters.boolean('normalize') ?? false,
      truncateDim: readCount(context, 'truncate_dim'),
    };
    return async ({ source, types }) => context.engine.runtimes.open('pooling', source, { types, settings });
  },
  { paddingInput: 'attention_mask' },
);
