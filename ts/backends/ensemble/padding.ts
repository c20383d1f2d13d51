/** Finds the outputs of an ensemble's text models whose values for padding nobody reads, so that it need not be run. */

import type { ResolvedMemberStep } from '../backend.js';

/** The ensemble tensors that `step` writes a value to for each token. */
export function perTokenTensors({ written, member }: ResolvedMemberStep): string[] {
  return member.tokens?.outputs.flatMap((output) => written.output_map.get(output) ?? []) ?? [];
}

/** Those of `step`'s per-token tensors whose readers all skip the tokens that its own mask leaves out. */
export function maskedTensors(step: ResolvedMemberStep, steps: ResolvedMemberStep[]): string[] {
  const mask = step.written.input_map.get(step.member.tokens?.mask ?? '');
  if (mask === undefined) return [];
  const tokenizer = steps.find(
    ({ written, member }) => member.config.backend === 'tokenizer' && written.output_map.get('attention_mask') === mask,
  );
  const skipsMasked = ({ written, member: { paddingInput } }: ResolvedMemberStep) => {
    const own = paddingInput && written.input_map.get(paddingInput);
    if (!own) return false;
    return paddingInput === 'attention_mask' ? own === mask : own === tokenizer?.written.output_map.get(paddingInput);
  };
  const readers = (tensor: string) => steps.filter(({ written }) => [...written.input_map.values()].includes(tensor));
  return perTokenTensors(step).filter((tensor) => readers(tensor).every(skipsMasked));
}
