/** Decides whether an ensemble gives a long list the same answer in parts as it would whole. */

import type { ModelConfig } from '../../config/schema.js';
import type { ResolvedMemberStep } from '../backend.js';

/** Whether every step treats each row by itself, and no row's answer shows which part it was in. */
export function treatsRowsApart(config: ModelConfig, steps: ResolvedMemberStep[]): boolean {
  const isOutput = (tensor: string) => config.output.some(({ name }) => name === tensor);
  const isReadByOwnCode = (tensor: string) =>
    steps.some(({ written, member }) => !member.hasBuiltInStep && [...written.input_map.values()].includes(tensor));
  // A tokenizer pads to its part's longest text, and `text_index` counts from its part's first.
  const showsItsPart = ({ written, member }: ResolvedMemberStep) =>
    member.config.backend === 'tokenizer' &&
    [...written.output_map].some(
      ([name, tensor]) =>
        (name !== 'token_count' && isOutput(tensor)) || (name === 'text_index' && isReadByOwnCode(tensor)),
    );
  return steps.every((step) => step.member.treatsRowsApart && !showsItsPart(step));
}
