import { readCount, step } from './step.js';

/** The default of transformers' pipeline for question answering. */
const DEFAULT_MAX_ANSWER_TOKENS = 15;

export const answers = step(
  (context) => {
    const { engine, parameters } = context;
    const settings = {
      topK: readCount(context, 'top_k', 100) ?? 1,
      maxAnswerLen: readCount(context, 'max_answer_len', 512) ?? DEFAULT_MAX_ANSWER_TOKENS,
      alignToWords: parameters.boolean('align_to_words') ?? true,
      handleImpossibleAnswer: parameters.boolean('handle_impossible_answer') ?? false,
    };
    return async ({ source, types }) => engine.runtimes.open('answers', source, { types, settings });
  },
  { paddingInput: 'pair_mask' },
);
